"""The gate, reason by reason and at each boundary."""

from decimal import Decimal
from itertools import count, pairwise
from typing import get_args

import pytest

from tallygate import Request
from tallygate.events import HoldReason
from tallygate_worker.gate import arithmetic
from tallygate_worker.gate.checks import check_rows, derive, may_be_early, permit, screen
from tallygate_worker.gate.claims import Answer
from tallygate_worker.gate.documents import Document, check_document
from tallygate_worker.gate.evidence import Evidence
from tallygate_worker.gate.policy import Policy
from tallygate_worker.gate.verdicts import Accept, Hold

ORDER = [
    ("kettle", "Kettle", "39.90", "USD"),
    ("toaster", "Toaster", "54.00", "USD"),
    ("mug", "Mug", "25.00", "USD"),
]
HUGE = "9" * 38
VAT = {"percent": "19", "rounding": "half_up", "places": 2}


def rows_of(*amounts, unit="USD"):
    return [(f"id{n}", f"Item {n}", amount, unit) for n, amount in enumerate(amounts, 1)]


def claim(value="64.90", rows="r1=39.90 r3=25.00", minus_rows="", **changes):
    def quoted(text):
        return [dict(zip(("id", "amount"), p.split("="), strict=True)) for p in text.split()]

    return {
        "rows": quoted(rows),
        "minus_rows": quoted(minus_rows),
        "value": value,
        "unit": "USD",
        "basis": "sum",
        "confidence": "high",
    } | changes


def a_request(**fields):
    base = {"request_id": "x", "policy": "p", "document_id": "d", "unit": "USD", "question": "?"}
    return Request(**base | fields)


def a_policy(**fields):
    everything = {"operations": ["sum", "difference", "rate"], "rates": ["7", "19"]}
    return Policy(**everything | {"bounds": {"USD": ["0", "5000"]}} | fields)


def verdict(first=None, second=None, *, rows=ORDER, policy=None, changed=None, spent=(), **request):
    first = first or claim()
    answers = [
        Answer(name, failure=given) if isinstance(given, Hold) else Answer(name, given)
        for name, given in (("alpha", first), ("beta", second or first))
    ]
    evidence = Evidence(check_document(rows), answers, changed, dict(spent))
    policy = None if policy == "none" else a_policy(**policy or {})
    return derive(a_request(**request), policy, evidence)


def reason(*arguments, **options):
    return getattr(verdict(*arguments, **options), "reason", "accepted")


def wide(unit="USD"):
    return {"bounds": {unit: [f"-{HUGE}", HUGE]}}


def test_agreement_that_recomputes_is_accepted_with_source_ids():
    assert verdict() == Accept("64.90", ["kettle", "mug"], [])


@pytest.mark.parametrize(
    "other",
    [
        claim("64.9"),
        claim("064.9000"),
        claim(rows="r3=25 r1=39.9"),
        claim(unit="usd"),
        claim(confidence="medium"),
    ],
)
def test_spelling_and_order_are_not_disagreement(other):
    assert verdict(claim(), other) == verdict(other, claim()) == verdict()


# Before any model call


def test_an_unknown_policy_is_held():
    assert verdict(policy="none") == Hold(
        "unknown_policy", "There is no policy p. Add it, then replay."
    )


@pytest.mark.parametrize(
    ("fields", "detail"),
    [
        ({"unit": "EUR"}, "the unit EUR; it allows USD."),
        ({"operation": "difference"}, "the operation difference; it allows sum, rate."),
        ({"operation": "rate", "rate": VAT | {"percent": "1.9"}}, "the rate 1.9; it allows 7, 19."),
    ],
)
def test_a_request_cannot_loosen_its_policy(fields, detail):
    assert verdict(policy={"operations": ["sum", "rate"]}, **fields) == Hold(
        "not_allowed", f"The policy p does not allow {detail}"
    )


def test_an_allowed_rate_may_be_spelt_another_way():
    assert permit(a_request(operation="rate", rate=VAT | {"percent": "19.00"}), a_policy()) is None


def test_a_document_must_have_its_rows():
    assert reason(rows=[]) == "no_source_rows"
    assert [reason(row_count=n) for n in (2, 3, 4)] == [
        "source_invalid",
        "accepted",
        "source_invalid",
    ]


def test_only_what_may_still_arrive_waits_for_the_grace_period():
    nothing, broken = Document(), check_document(rows_of("NaN"))
    whole = check_document(ORDER)

    assert may_be_early(permit(a_request(), None), nothing)
    assert may_be_early(screen(a_request(), nothing), nothing)
    assert may_be_early(screen(a_request(row_count=4), whole), whole)
    assert not may_be_early(permit(a_request(unit="EUR"), a_policy()), nothing)
    assert not may_be_early(screen(a_request(), broken), broken)


# Either model


def test_the_earlier_reason_wins_whichever_model_has_it():
    abstention = claim("", basis="cannot_answer")
    order = ["too_large", "model_error", "model_refused", "model_truncated", "malformed_claim"]
    answers = [Hold(name, "") for name in order] + [abstention, claim()]
    for name, (earlier, later) in zip([*order, "model_abstained"], pairwise(answers), strict=True):
        assert reason(earlier, later) == reason(later, earlier) == name


# Consensus


@pytest.mark.parametrize(
    ("other", "matter"),
    [
        (claim("64.91"), "value"),
        (claim(unit="EUR"), "unit"),
        (claim(basis="difference"), "basis"),
        (claim(rows="r1=39.90 r2=25.00"), "rows"),
        (claim(minus_rows="r2=54.00"), "rows"),
        (claim(rows="r1=39.90 r3=25.00 r9=0"), "rows"),
    ],
)
def test_claims_must_agree_in_every_part(other, matter):
    for held in (verdict(claim(), other), verdict(other, claim())):
        assert held.reason == "disagreement"
        assert held.detail.startswith(f"The models differ on the {matter}: ")


def test_a_disagreement_says_what_each_model_claimed():
    assert verdict(claim(), claim("14.10", "r2=54.00", "r1=39.90", unit="eur")).detail == (
        "The models differ on the value: alpha claimed 64.90 USD from rows kettle, mug; "
        "beta claimed 14.10 EUR from rows toaster less kettle."
    )


def test_the_same_total_from_other_rows_is_a_disagreement():
    rows = rows_of("10", "10")
    assert reason(claim("10", "r1=10"), claim("10", "r2=10"), rows=rows) == "disagreement"


def test_naming_different_unknown_rows_is_a_disagreement():
    assert reason(claim("0", "r8=0"), claim("0", "r9=0")) == "disagreement"


def test_a_models_words_never_reach_a_detail():
    words = "Jane-lives-at-5-Elm"
    for held in (
        verdict(claim(), claim(unit=words)),
        verdict(claim(unit=words)),
        verdict(claim(rows=f"{words}=1")),
    ):
        assert words not in held.detail


@pytest.mark.parametrize(
    ("needed", "passing"),
    [("low", "low medium high"), ("medium", "medium high"), ("high", "high")],
)
def test_each_model_must_be_confident_enough(needed, passing):
    for given in ("low", "medium", "high"):
        expected = "accepted" if given in passing else "low_confidence"
        unsure, policy = claim(confidence=given), {"min_confidence": needed}
        assert reason(unsure, claim(), policy=policy) == expected
        assert reason(claim(), unsure, policy=policy) == expected


# Zero and identical rows


@pytest.mark.parametrize("zero", ["0", "0.00", "-0.0"])
def test_rows_of_zero_are_ignored(zero):
    rows = [*ORDER, ("gift", "Gift wrap", zero, "EUR")]
    with_it = claim(rows="r1=39.90 r3=25.00 r4=0")
    assert verdict(with_it, claim(), rows=rows) == verdict()
    assert reason(claim(rows="r1=39.90 r3=25.00 r4=5"), rows=rows) == "invalid_rows"


MUGS = [
    ("a", "Mug", "25.00", "USD"),
    ("b", "Bowl", "25.00", "USD"),
    ("c", "Mug", "25.0", "usd"),
    ("d", "Mug", "25", "USD"),
    ("e", "Mug", "26", "USD"),
    ("f", "Mug", "25", "EUR"),
]


def test_identical_rows_count_as_the_earliest():
    assert verdict(claim("25", "r4=25"), claim("25", "r3=25"), rows=MUGS).rows == ["a"]
    assert verdict(claim("50", "r4=25 r3=25"), claim("50", "r1=25 r4=25"), rows=MUGS).rows == [
        "a",
        "c",
    ]
    assert verdict(claim("26", "r5=26"), rows=MUGS).rows == ["e"]
    assert reason(claim("25", "r1=25"), claim("25", "r2=25"), rows=MUGS) == "disagreement"
    assert reason(claim("25", "r6=25"), rows=MUGS) == "unit_mismatch"


def test_identical_rows_on_both_sides_stay_two_rows():
    both = claim("0", "r4=25", "r3=25", basis="difference")
    assert verdict(both, rows=MUGS, operation="difference") == Accept("0.00", ["a"], ["c"])


def test_a_later_request_for_an_identical_row_is_already_counted():
    for paid in "acd":
        held = verdict(claim("25", "r3=25"), rows=MUGS, spent={paid: "earlier"})
        assert (held.reason, "request earlier" in held.detail) == ("already_counted", True)
    assert reason(claim("25", "r3=25"), rows=MUGS, spent=dict.fromkeys("bef", "x")) == "accepted"


def test_naming_one_row_twice_is_not_naming_its_twin():
    twice, twins = claim("50", "r1=25 r1=25"), claim("50", "r1=25 r3=25")
    assert reason(twice, twins, rows=MUGS) == reason(twins, twice, rows=MUGS) == "invalid_rows"
    assert reason(claim("50", "r2=25 r2=25"), rows=MUGS) == "invalid_rows"


# Recompute


def test_any_change_to_the_rows_is_held():
    assert reason(changed=Document()) == "source_changed"
    assert reason(claim(), claim("1"), changed=Document()) == "disagreement"


def test_units_are_exact_and_never_converted():
    assert verdict(claim(unit="EUR")).detail == (
        "Both models answered in EUR, but the request is in USD. Units are never converted."
    )
    mixed = [*ORDER[:2], ("mug", "Mug", "25.00", "EUR")]
    assert verdict(rows=mixed) == Hold(
        "unit_mismatch", "Row mug is in EUR, but the request is in USD. Units are never converted."
    )
    less = claim("14.90", "r1=39.90", "r3=25.00", basis="difference")
    assert reason(less, rows=mixed, operation="difference") == "unit_mismatch"
    assert reason(claim("39.90", "r1=39.90"), rows=mixed) == "accepted"

    megawatts = {"rows": rows_of("5", unit="MW"), "unit": "MW", "policy": wide("MW")}
    assert reason(claim("5", "r1=5", unit="MW"), **megawatts) == "accepted"
    assert reason(claim("5", "r1=5", unit="mW"), **megawatts) == "unit_mismatch"


@pytest.mark.parametrize(
    ("wrong", "detail"),
    [
        (claim(rows="r1=39.90 r4=25.00"), "alpha named r4, which is not in the document."),
        (claim(rows="r0=39.90 r3=25.00"), "alpha named r0, which is not in the document."),
        (claim(rows="kettle=39.90"), "alpha named a row, which is not in the document."),
        (claim("79.80", "r1=39.90 r1=39.90"), "alpha counted row kettle more than once."),
        (claim("0", "r1=39.90", "r1=39.90"), "alpha counted row kettle more than once."),
        (claim(rows="r1=39.00 r3=25.90"), "alpha quoted row kettle as 39.00, not 39.90."),
        (claim("0", "", "r2=45.00"), "alpha quoted row toaster as 45.00, not 54.00."),
        (claim("14.90", "r1=39.90", "r3=25.00"), "Rows were subtracted, but a sum has none."),
    ],
)
def test_rows_must_be_real_distinct_and_quoted_exactly(wrong, detail):
    assert verdict(wrong) == Hold("invalid_rows", detail)


def test_one_model_misquoting_is_enough():
    assert verdict(claim(), claim(rows="r1=39.90 r3=52.00")).detail.startswith("beta quoted")


def test_rows_after_an_unknown_one_still_count_towards_agreement():
    assert reason(claim(rows="r9=1 r1=39.90"), claim(rows="r9=1 r3=25.00")) == "disagreement"


def test_scope_all_needs_every_row_that_is_not_zero():
    assert verdict(scope="all") == Hold(
        "invalid_rows", "The scope is all, but these rows were left out: toaster."
    )
    assert reason(claim("3", "r1=1 r3=2"), rows=rows_of("1", "0", "2"), scope="all") == "accepted"
    split = claim("10.90", minus_rows="r2=54.00", basis="difference")
    assert reason(split, scope="all", operation="difference") == "accepted"


def test_a_long_list_of_rows_is_cut_short():
    assert verdict(claim("0", ""), rows=rows_of(*"12345"), scope="all").detail.endswith("id5.")
    assert verdict(claim("0", ""), claim()).detail.count("from rows none;") == 1
    assert verdict(claim("1", "r1=1"), rows=rows_of(*"1234567"), scope="all").detail.endswith(
        "id2, id3, id4, id5, id6 and 1 more."
    )


def test_the_same_wrong_sum_from_both_models_is_held():
    assert verdict(claim("64.09")) == Hold(
        "recompute_mismatch",
        "Both models claimed 64.09, but the rows that they chose give 64.90 USD.",
    )


def test_the_basis_must_be_the_operation():
    assert reason(claim(basis="rate")) == "recompute_mismatch"


def test_a_difference_subtracts_signed_rows():
    less = claim("12.50", "r1=10", "r2=-2.50", basis="difference")
    assert verdict(less, rows=rows_of("10", "-2.50"), operation="difference") == Accept(
        "12.50", ["id1"], ["id2"]
    )


@pytest.mark.parametrize(
    ("rounding", "of_26_65", "of_minus_26_65", "of_26_75"),
    [
        ("half_up", "2.67", "-2.67", "2.68"),
        ("half_even", "2.66", "-2.66", "2.68"),
        ("half_down", "2.66", "-2.66", "2.67"),
        ("up", "2.67", "-2.67", "2.68"),
        ("down", "2.66", "-2.66", "2.67"),
        ("ceiling", "2.67", "-2.66", "2.68"),
        ("floor", "2.66", "-2.67", "2.67"),
    ],
)
def test_a_rate_rounds_as_declared(rounding, of_26_65, of_minus_26_65, of_26_75):
    rate = a_request(operation="rate", rate=VAT | {"percent": "10", "rounding": rounding}).rate
    results = [str(arithmetic.total([each], [], rate)) for each in ("26.65", "-26.65", "26.75")]
    assert results == [of_26_65, of_minus_26_65, of_26_75]


def test_a_rate_is_rounded_once_not_row_by_row():
    tax = claim("0.01", "r1=0.02 r2=0.02", basis="rate")
    assert verdict(tax, rows=rows_of("0.02", "0.02"), operation="rate", rate=VAT).value == "0.01"


def test_arithmetic_is_exact_at_38_digits():
    big = "1" + "0" * 35
    exact = claim(f"{big}.01", f"r1={big} r2=0.01")
    assert verdict(exact, rows=rows_of(big, "0.01"), policy=wide()).value == f"{big}.01"
    assert reason(exact | {"value": big}, rows=rows_of(big, "0.01"), policy=wide()) == (
        "recompute_mismatch"
    )
    tiny = "0." + "0" * 36 + "1"
    rate = a_request(operation="rate", rate={"percent": HUGE, "rounding": "up", "places": 18}).rate
    assert arithmetic.total([HUGE] * 10_000 + [tiny], [], rate) > Decimal(f"{HUGE}{'0' * 39}")


def test_arithmetic_raises_rather_than_rounds():
    with pytest.raises(ArithmeticError):
        arithmetic.total(["1e200", "1"], [], None)
    with pytest.raises(ArithmeticError):
        arithmetic.with_places(Decimal("1e200"), 2)


# Rules


@pytest.mark.parametrize(
    ("unit", "amount", "outcome"),
    [
        ("USD", "5", "5.00"),
        ("USD", "5.1200", "5.12"),
        ("USD", "5.125", "excess_precision"),
        ("JPY", "500.00", "500"),
        ("JPY", "500.5", "excess_precision"),
        ("KWD", "5.125", "5.125"),
        ("XAU", "5.12345", "5.12345"),
        ("kWh", "0.0000001", "0.0000001"),
        ("USD_million", "1000000", "1000000"),
    ],
)
def test_a_currency_is_padded_to_its_minor_unit_and_never_rounded(unit, amount, outcome):
    given = claim(amount, f"r1={amount}", unit=unit)
    result = verdict(given, rows=rows_of(amount, unit=unit), unit=unit, policy=wide(unit))
    assert (result.value if isinstance(result, Accept) else result.reason) == outcome


def test_zero_is_never_negative():
    rate = {"operation": "rate", "rate": VAT}
    assert verdict(claim("-0", "r1=-0.01", basis="rate"), rows=rows_of("-0.01"), **rate).value == (
        "0.00"
    )


def test_choosing_no_rows_is_an_amount_of_zero():
    assert verdict(claim("0", "")) == Accept("0.00", [], [])


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        (["64.90", "64.90"], "accepted"),
        (["64.91", "100"], "out_of_bounds"),
        (["0", "64.89"], "out_of_bounds"),
    ],
)
def test_bounds_are_inclusive(bounds, expected):
    assert reason(policy={"bounds": {"USD": bounds}}) == expected


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ({"max": "64.90"}, "accepted"),
        ({"min": "64.90"}, "accepted"),
        ({"max": "64.90", "inclusive": False}, "limit_breached"),
        ({"min": "64.90", "inclusive": False}, "limit_breached"),
        ({"min": "64.89", "max": "64.91", "inclusive": False}, "accepted"),
        ({"min": "0", "max": "64.89"}, "limit_breached"),
        ({"min": "64.91", "max": "100"}, "limit_breached"),
        ({"max": "0"}, "limit_breached"),
    ],
)
def test_limits_are_inclusive_or_exclusive(limit, expected):
    assert reason(limit=limit) == expected


def test_a_reconciliation_break_gives_the_difference():
    assert reason(expected="64.9") == "accepted"
    assert reason(expected="0") == "reconciliation_break"
    assert verdict(expected="65.00").detail == (
        "The rows give 64.90 USD, but 65.00 was expected: a difference of -0.10."
    )


def test_a_row_pays_once_and_the_hold_names_the_earlier_request():
    assert verdict(spent={"mug": "refund-1", "toaster": "refund-2"}) == Hold(
        "already_counted", "A row pays once, and request refund-1 already counted: mug."
    )
    assert reason(spent={"toaster": "refund-2"}) == "accepted"
    assert reason(spent={"mug": "refund-1"}, policy={"rows": "reusable"}) == "accepted"
    less = claim("14.90", "r1=39.90", "r3=25.00", basis="difference")
    assert reason(less, spent={"mug": "refund-1"}, operation="difference") == "already_counted"


def test_review_is_for_amounts_over_the_threshold_of_either_sign():
    assert reason(policy={"review_above": {"USD": "64.90"}}) == "accepted"
    assert reason(policy={"review_above": {"USD": "64.89"}}) == "needs_review"
    charge = claim("-70", "r1=-70")
    policy = wide() | {"review_above": {"USD": "64.90"}}
    assert reason(charge, rows=rows_of("-70"), policy=policy) == "needs_review"


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ({"rows": []}, "no rows for document d."),
        ({"row_count": 4}, "row_count is 4, but the source has 3 rows"),
        ({"first": claim(basis="cannot_answer")}, "alpha said"),
        ({"second": claim(confidence="low")}, "beta gave low confidence; the policy needs medium"),
        ({"changed": Document()}, "The rows changed"),
        ({"first": claim(basis="rate")}, "a rate, but the request asks for a sum"),
        ({"first": claim("1.001", "r1=1.001"), "rows": rows_of("1.001")}, "than the 2 decimals"),
        (
            {"policy": {"bounds": {"USD": ["1", "2"]}}},
            "64.90 USD is outside the policy's bounds, 1",
        ),
        ({"limit": {"max": "1"}}, "request's inclusive max of 1."),
        ({"limit": {"min": "99", "inclusive": False}}, "request's exclusive min of 99."),
        ({"policy": {"review_above": {"USD": "9"}}}, "review amounts over 9."),
    ],
    ids=count(),
)
def test_a_detail_gives_the_facts(case, words):
    assert words in verdict(**case).detail


def test_an_amount_whose_precision_an_operator_allows_is_not_rounded():
    rows = check_document(rows_of("1.005")).rows
    assert check_rows(a_request(), a_policy(), rows, rows, [], {})[0].value == "1.005"


def test_mending_each_fault_in_turn_meets_the_reasons_in_their_documented_order():
    rows = rows_of("6000.001")
    first = claim("1", "r1=1", unit="EUR", confidence="low")
    case = {"first": first, "second": claim("2"), "rows": rows, "changed": Document()}
    case |= {"limit": {"max": "1"}, "expected": "1", "spent": {"id1": "earlier"}}
    case |= {"policy": {"review_above": {"USD": "1"}}}
    mends = [
        {"second": None},
        {"first": (first := first | {"confidence": "high"})},
        {"changed": None},
        {"first": (first := first | {"unit": "USD"})},
        {"first": claim("1", "r1=6000.001")},
        {"first": claim("6000.001", "r1=6000.001")},
        {"first": claim("6000", "r1=6000"), "rows": rows_of("6000")},
        {"policy": case["policy"] | wide()},
        {"limit": None},
        {"expected": None},
        {"spent": {}},
        {"policy": wide()},
    ]
    met = [reason(**case)] + [reason(**(case := case | mend)) for mend in mends]

    reasons = get_args(HoldReason)
    assert met == [*reasons[reasons.index("disagreement") :], "accepted"]


@pytest.mark.parametrize(
    ("unit", "policy", "named", "allowed"),
    [
        ("USD", {}, {}, True),
        ("USD", {}, {"rounding": "half_up", "places": 2}, True),
        ("USD", {}, {"rounding": "up"}, False),
        ("USD", {}, {"places": 0}, False),
        ("JPY", {}, {"places": 2}, False),
        ("USD", {"rounding": "down"}, {"rounding": "half_up"}, False),
        (
            "USD",
            {"rounding": "down", "places": {"USD": 0}},
            {"rounding": "down", "places": 0},
            True,
        ),
        ("kWh", {}, {"rounding": "half_up", "places": 0}, False),
        ("kWh", {}, {}, False),
        ("kWh", {"places": {"kWh": 3}}, {}, True),
    ],
)
def test_the_policy_owns_the_rounding_of_a_rate(unit, policy, named, allowed):
    request = Request(
        **dict.fromkeys(("request_id", "policy", "document_id", "question"), "x"),
        unit=unit,
        operation="rate",
        rate={"percent": "2", **named},
    )
    rules = Policy(bounds={unit: ("0", "9")}, operations=["rate"], rates=["2"], **policy)
    hold = permit(request, rules)
    assert (hold and hold.reason) == (None if allowed else "not_allowed")
