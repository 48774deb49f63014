"""The gate against an oracle that shares none of its code and counts in fractions."""

import math
import random
from collections import Counter
from fractions import Fraction

from tallygate import Request
from tallygate_worker.gate.checks import derive
from tallygate_worker.gate.claims import Answer
from tallygate_worker.gate.documents import check_document
from tallygate_worker.gate.evidence import Evidence
from tallygate_worker.gate.policy import Policy

PLACES = {"USD": 2, "JPY": 0, "KWD": 3, "kWh": None}
LEVELS = ["low", "medium", "high"]
HALF = Fraction(1, 2)
ROUNDERS = {
    "floor": math.floor,
    "ceiling": math.ceil,
    "down": math.trunc,
    "up": lambda x: math.ceil(x) if x > 0 else math.floor(x),
    "half_even": round,
    "half_up": lambda x: math.floor(x + HALF) if x > 0 else math.ceil(x - HALF),
    "half_down": lambda x: math.ceil(x - HALF) if x > 0 else math.floor(x + HALF),
}


def text(value):
    places = next(n for n in range(200) if (value * 10**n).denominator == 1)
    digits = str(abs(int(value * 10**places))).rjust(places + 1, "0")
    return "-" * (value < 0) + (f"{digits[:-places]}.{digits[-places:]}" if places else digits)


def compute(request, plus, minus):
    value = sum(map(Fraction, plus)) - sum(map(Fraction, minus))
    if rate := request.get("rate"):
        scale = 10 ** rate["places"]
        share = value * Fraction(rate["percent"]) / 100
        return Fraction(ROUNDERS[rate["rounding"]](share * scale), scale)
    return Fraction(value)


def oracle(request, policy, rows, claims, spent):
    """The hold's reason, or the value and the row ids."""
    labelled = {f"r{n}": row for n, row in enumerate(rows, 1)}

    def kind(row):
        return row[1], Fraction(row[2]), row[3]

    def kinds(quotes):
        named = [labelled.get(quote["id"], (None, quote["id"], 1, None)) for quote in quotes]
        return Counter(kind(row) for row in named if Fraction(row[2]))

    def gist(claim):
        parts = kinds(claim["rows"]), kinds(claim["minus_rows"])
        return Fraction(claim["value"]), claim["unit"], claim["basis"], parts

    if any(claim["basis"] == "cannot_answer" for claim in claims):
        return "model_abstained"
    if gist(claims[0]) != gist(claims[1]):
        return "disagreement"
    if min(LEVELS.index(c["confidence"]) for c in claims) < LEVELS.index(policy["min_confidence"]):
        return "low_confidence"
    claimed, unit, basis, (to_add, to_subtract) = gist(claims[0])
    if {unit, *(each[2] for each in to_add + to_subtract if each[2])} != {request["unit"]}:
        return "unit_mismatch"
    for claim in claims:
        quotes = claim["rows"] + claim["minus_rows"]
        if any(
            q["id"] not in labelled or Fraction(q["amount"]) != Fraction(labelled[q["id"]][2])
            for q in quotes
        ):
            return "invalid_rows"
        if max(Counter(q["id"] for q in quotes if Fraction(q["amount"])).values(), default=1) > 1:
            return "invalid_rows"

    plus, minus, left_out = [], [], []
    for row in (row for row in rows if Fraction(row[2])):
        wanted, side = (to_add, plus) if to_add[kind(row)] else (to_subtract, minus)
        (side if wanted[kind(row)] else left_out).append(row)
        wanted[kind(row)] = max(0, wanted[kind(row)] - 1)
    if (minus and request["operation"] != "difference") or (left_out and request["scope"] == "all"):
        return "invalid_rows"
    value = compute(request, [row[2] for row in plus], [row[2] for row in minus])
    if basis != request["operation"] or value != claimed:
        return "recompute_mismatch"

    if PLACES[unit] is not None and (value * 10 ** PLACES[unit]).denominator > 1:
        return "excess_precision"
    low, high = map(Fraction, policy["bounds"][unit])
    if value < low or value > high:
        return "out_of_bounds"
    limit = request.get("limit", {})
    margins = [
        sign * (Fraction(limit[k]) - value) for k, sign in (("min", -1), ("max", 1)) if k in limit
    ]
    if any(margin < 0 or (margin == 0 and not limit["inclusive"]) for margin in margins):
        return "limit_breached"
    if Fraction(request.get("expected", value)) != value:
        return "reconciliation_break"
    paid = {kind(row) for row in rows if row[0] in spent}
    if policy["rows"] == "once" and any(kind(row) in paid for row in plus + minus):
        return "already_counted"
    if abs(value) > Fraction(policy["review_above"].get(unit, abs(value))):
        return "needs_review"
    return value, [row[0] for row in plus], [row[0] for row in minus]


def a_case(rng):
    def sometimes(chance=0.04):
        return rng.random() < chance

    def near(value):
        return text(value + rng.choice([0, 0, 1, -1]) * Fraction(1, rng.choice([1, 100, 10**4])))

    unit = rng.choice(list(PLACES))
    size = 10 ** rng.choice([1, 2, 5, 18, 30])
    scale = 10 ** (rng.randrange(5) if PLACES[unit] is None or sometimes() else PLACES[unit])
    rows = []
    for number in range(rng.randint(1, 7)):
        amount = text(Fraction(rng.randint(-size // 4, size), scale)) if not sometimes(0.1) else "0"
        row = f"Item {rng.randrange(9)}", amount, "EUR" if sometimes(0.02) else unit
        rows.append((f"id{number}", *(rng.choice(rows)[1:] if rows and sometimes(0.25) else row)))

    operation = rng.choice(["sum", "difference", "rate"])
    request = {"request_id": "x", "policy": "p", "document_id": "d", "question": "?", "unit": unit}
    request |= {"operation": operation, "scope": "all" if sometimes(0.15) else "selected"}
    percent = rng.choice(["50", "19", "7.5", "0.25", "-5"])
    if operation == "rate":
        places = rng.randrange(4) if sometimes(0.2) else PLACES[unit] or 0
        request["rate"] = {
            "percent": percent,
            "rounding": rng.choice([*ROUNDERS]),
            "places": places,
        }

    chosen = rng.sample(range(len(rows)), rng.randint(0, len(rows)))
    split = rng.randint(0, len(chosen)) if operation == "difference" or sometimes() else len(chosen)
    value = compute(request, *([rows[n][2] for n in s] for s in (chosen[:split], chosen[split:])))

    def a_claim(rng):
        twins = list(range(len(rows)))
        one, other = rng.choice(twins), rng.choice(twins)
        if rows[one][1:] == rows[other][1:] or rng.random() < 0.04:
            twins[one], twins[other] = other, one
        quotes = [{"id": f"r{twins[n] + 1}", "amount": rows[twins[n]][2]} for n in chosen]
        claim = {"rows": quotes[:split], "minus_rows": quotes[split:], "value": text(value)}
        claim |= {"unit": unit, "basis": operation, "confidence": rng.choice(LEVELS[1:])}
        slips = [
            {"value": text(value + Fraction(1, 1000))},
            {"value": text(-value)},
            {"unit": "EUR"},
            {"basis": rng.choice(["sum", "rate", "cannot_answer"])},
            {"confidence": "low"},
            {"rows": [*quotes[:split], {"id": "r99", "amount": "0"}]},
            {"rows": quotes[:split] + quotes[:1]},
            {"rows": [quote | {"amount": "1"} for quote in quotes[:split]]},
            {"rows": quotes[1:split]},
        ]
        return claim | (rng.choice(slips) if rng.random() < 0.2 else {})

    seeds = [rng.random()] * 2 if sometimes(0.7) else [rng.random(), rng.random()]
    claims = [a_claim(random.Random(seed)) for seed in seeds]

    bounds = sorted([near(value), near(value)], key=Fraction)
    policy = {
        "bounds": {unit: bounds if sometimes(0.2) else ["-" + "9" * 38, "9" * 38]},
        "operations": [operation],
        "rates": [percent],
        "rounding": request.get("rate", {}).get("rounding"),
        "places": {unit: request["rate"]["places"]} if "rate" in request else {},
        "rows": rng.choice(["once", "reusable"]),
        "min_confidence": rng.choice(["low", "medium", "medium", "medium", "high"]),
        "review_above": {unit: near(abs(value)).lstrip("-")} if sometimes(0.2) else {},
    }
    if sometimes(0.25):
        edges = dict(
            zip(("min", "max"), sorted([near(value), near(value)], key=Fraction), strict=True)
        )
        kept = rng.sample(sorted(edges), rng.randint(1, 2))
        request["limit"] = {key: edges[key] for key in kept} | {"inclusive": sometimes(0.5)}
    if sometimes(0.2):
        request["expected"] = near(value)
    spent = {row[0]: "earlier" for row in rows if sometimes(0.08)}
    return request, policy, rows, claims, spent


def test_the_gate_and_the_oracle_give_the_same_verdicts():
    rng = random.Random(2027)
    seen = Counter()
    for _ in range(3000):
        request, policy, rows, claims, spent = case = a_case(rng)
        answers = [Answer(name, claim) for name, claim in zip("ab", claims, strict=True)]
        evidence = Evidence(check_document(rows), answers, None, spent)

        verdict = derive(Request(**request), Policy(**policy), evidence)

        said = getattr(verdict, "reason", None)
        seen[said or "accepted"] += 1
        assert (said or (Fraction(verdict.value), verdict.rows, verdict.minus_rows)) == oracle(
            *case
        ), case
    assert len(seen) == 13
    assert min(seen.values()) >= 10, seen
