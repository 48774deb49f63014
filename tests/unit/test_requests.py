"""A record is read exactly or refused, with the field and the cause."""

import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.fuzzing import damaged, with_one_value_replaced
from tallygate import InvalidRequest, Request, read_request

BASE = {"request_id": "a", "policy": "p", "document_id": "d", "unit": "USD", "question": "Owed?"}
FULL = BASE | {
    "context": "Text.",
    "operation": "rate",
    "rate": {"percent": "19", "rounding": "half_up", "places": 2},
    "scope": "all",
    "limit": {"min": "0", "max": "10.50", "inclusive": False},
    "expected": "1.90",
    "row_count": 3,
    "metadata": {"trace": [1, {"x": "y"}]},
}


def record(raw="", base=BASE, **fields):
    """`raw` is JSON text for members that `json.dumps` cannot write."""
    return (json.dumps(base | fields)[:-1] + (raw and f", {raw}") + "}").encode()


@pytest.mark.parametrize(
    ("number", "read"),
    [
        ("1234567890123456789.12", "1234567890123456789.12"),
        ("18446744073709551617", "18446744073709551617"),
        ("0.1", "0.1"),
        ("1e3", "1000"),
        ("1.5E-7", "0.00000015"),
        ("-0", "0"),
    ],
)
def test_a_json_number_never_passes_through_a_float(number, read):
    assert read_request(record(f'"expected": {number}')).expected == read


def test_metadata_is_copied_exactly():
    metadata = '{"big":18446744073709551617,"fine":0.10000000000000000001,"nul":"\\u0000"}'
    assert metadata.encode() in read_request(record(f'"metadata": {metadata}')).to_json()


@pytest.mark.parametrize(
    ("bad", "detail"),
    [
        (b"[]", "the record must be one JSON object"),
        (b"{", "not valid JSON"),
        (json.dumps(BASE).encode("utf-16"), "the record is not UTF-8"),
        (b'{"request_id": "a"}', "policy: is required; document_id: is required"),
        (record('"unit": "EUR"'), "unit: a key appears twice"),
        (record('"expected": NaN'), "NaN is not a JSON number"),
        (record('"expected": 1e400'), "expected: must be a plain decimal"),
        (record('"expected": 1e-999999999'), "expected: must be a plain decimal"),
        (record('"expected": 0e-999999999'), "expected: must be a plain decimal"),
        (record('"expected": 1e99999999999999999999999'), "exponent is too large"),
        (record(f'"expected": {"9" * 5000}'), "expected: must be a plain decimal"),
        (record(expected=True), "expected: must be a plain decimal"),
        (record(expected="1_000"), "expected: must be a plain decimal"),
        (record(expected="1e3"), "expected: must be a plain decimal"),
        (record(expected="1\n"), "expected: must be a plain decimal"),
        (record(expected="\uff11"), "expected: must be a plain decimal"),
        (record(expected="1" * 39), "at most 38 digits"),
        (record(limt=None), "limt: is not a known field"),
        (record(limit={"maximum": "1"}), "limit.maximum: is not a known field"),
        (record(limit={}), "limit: needs min, max or both"),
        (record(limit={"min": "2", "max": "1"}), "limit: min is above max"),
        (record(limit={"max": "1", "inclusive": "false"}), "limit.inclusive: "),
        (record(operation="rate"), "rate: is required"),
        (record(rate=FULL["rate"]), "rate: is allowed only"),
        (record(base=FULL, rate={"places": 2}), "rate.percent: is required"),
        (record(row_count=True), "row_count: "),
        (record(row_count=0), "row_count: "),
        (record(request_id=7), "request_id: "),
        (record(request_id="a "), "request_id: "),
        (record(request_id="a\n"), "request_id: "),
        (record(document_id="a\0b"), "document_id: "),
        (record(document_id="d" * 257), "document_id: "),
        (record(unit=""), "unit: "),
        (record(question=" "), "question: is empty"),
        (record(context="\ud800"), "context: holds a lone surrogate"),
        (record(question="q" * 20_001), "question: "),
        (record(context="c" * 500_001), "context: "),
        (record(metadata=[]), "metadata: must be an object"),
        (record(metadata={"a": "\ud800"}), "metadata: holds a lone surrogate"),
        (record(metadata={"a": "m" * 16_384}), "the limit is 16384"),
        (record(f'"metadata": {{"a": {"[" * 32}{"]" * 32}}}'), "nested more than 32 deep"),
        (record() + b" " * 1_000_000, "the limit is 1000000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_refused_with_the_field_and_the_cause(bad, detail):
    with pytest.raises(InvalidRequest) as raised:
        read_request(bad)
    assert detail in str(raised.value)


def test_a_refusal_keeps_a_readable_id_and_repeats_no_value():
    with pytest.raises(InvalidRequest) as raised:
        read_request(record(scope="Jane's address", expected="Jane's card", context=["Jane"]))
    assert raised.value.request_id == "a"
    assert "Jane" not in str(raised.value)


def test_a_program_cannot_give_an_amount_as_a_float():
    assert Request(**BASE, expected=Decimal("1E+2")).expected == "100"
    with pytest.raises(ValueError, match="a float cannot hold an amount"):
        Request(**BASE, expected=0.1)


@pytest.mark.parametrize(("given", "read"), [("usd", "USD"), ("mW", "mW"), ("usd_m", "usd_m")])
def test_only_currency_codes_ignore_case(given, read):
    assert read_request(record(unit=given)).unit == read


def content_hash(**fields):
    return read_request(record(base=FULL, **fields)).content_hash()


def test_the_content_hash_never_changes():
    """Ledgers keep hashes for ever. A new value here would turn old resends into conflicts."""
    assert (
        content_hash().hex() == "40551cd67a6eb991e20ebe47211ce377dbc5ad7c873c8a44c2daa97c67e6a7be"
    )


def test_the_content_hash_ignores_metadata_and_spelling_and_nothing_else():
    same = [
        {"metadata": {}},
        {"expected": 1.9},
        {"unit": "usd"},
        {"rate": {"places": 2, "rounding": "half_up", "percent": "19.0"}},
        {"limit": {"min": "-0.00", "max": "010.5", "inclusive": False}},
    ]
    other = [
        *({key: "other"} for key in ("request_id", "policy", "document_id", "question", "unit")),
        {"context": "Text. "},
        {"expected": "19"},
        {"expected": None},
        {"scope": "selected"},
        {"row_count": 30},
        {"limit": FULL["limit"] | {"inclusive": True}},
        {"rate": FULL["rate"] | {"places": 0}},
    ]
    assert {content_hash(**fields) for fields in same} == {content_hash()}
    assert len({content_hash(**fields) for fields in [{}, *other]}) == len(other) + 1


@settings(max_examples=400)
@given(st.one_of(with_one_value_replaced(FULL), damaged(json.dumps(FULL).encode())))
def test_any_record_is_refused_in_a_short_sentence_or_survives_a_round_trip(data):
    try:
        request = read_request(data)
    except InvalidRequest as error:
        assert 0 < len(str(error).encode()) < 4000
        assert str(error).isprintable()
    else:
        assert read_request(request.to_json()).content_hash() == request.content_hash()
