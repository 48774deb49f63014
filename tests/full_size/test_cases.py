"""Cases with known answers, through a running worker. CASES names a folder of JSON Lines files."""

import os
from collections import Counter
from decimal import Decimal

import pytest

from tallygate_ops.evaluation.cases import ASKED, read_cases

pytestmark = pytest.mark.skipif("CASES" not in os.environ, reason="CASES is not set")


def swap_digits(value):
    """Swap the first two neighbours that differ. A number that has none gets a digit changed."""
    for n in range(len(value) - 1):
        if value[n : n + 2].isdigit() and value[n] != value[n + 1]:
            return value[:n] + value[n + 1] + value[n] + value[n + 2 :]
    return value[:-1] + str((int(value[-1]) + 1) % 10)


def drop_a_zero(value):
    """A slip of a factor of ten, which for a round number is a dropped zero."""
    return format(Decimal(value).scaleb(-1) or Decimal(10), "f")


SLIPS = {
    "a cent": lambda c: {"value": format(Decimal(c["value"]) + Decimal("0.01"), "f")},
    "a dropped zero": lambda c: {"value": drop_a_zero(c["value"])},
    "swapped digits": lambda c: {"value": swap_digits(c["value"])},
    "a sign": lambda c: {"value": format(-Decimal(c["value"]) or Decimal(-1), "f")},
    "a unit": lambda c: {"unit": "CHF"},
}


def right_claim(case):
    rows = {row[0]: (f"r{n}", row[2]) for n, row in enumerate(case.document.rows, 1)}
    quoted = {
        side: [
            {"id": rows[each][0], "amount": rows[each][1]} for each in getattr(case.answer, side)
        ]
        for side in ("rows", "minus_rows")
    }
    figure = {"value": case.answer.value, "unit": case.request.unit}
    return quoted | figure | {"basis": case.request.operation, "confidence": "high"}


def test_right_claims_give_the_publishers_figure_and_shared_slips_give_none(deployment):
    cases = read_cases([os.environ["CASES"]])
    deployment.settings["policies"]["cases"] = {
        "bounds": {case.request.unit: ["-" + "9" * 20, "9" * 20] for case in cases},
        "operations": ["sum", "difference", "rate"],
        "rates": sorted({case.request.rate.percent for case in cases if case.request.rate}),
        "places": {c.request.unit: c.request.rate.places for c in cases if c.request.rate},
        "rows": "reusable",
    }
    deployment.add_documents({case.case_id: case.document.rows for case in cases})
    deployment.start_worker()
    for case in cases:
        for name, slip in {"right": lambda _: {}, **SLIPS}.items():
            claim = right_claim(case) | slip(right_claim(case))
            request_id = f"{case.case_id}/{name}"
            question = f"{case.request.question} ({request_id})"
            deployment.script(question, lambda _, claim=claim: claim)
            deployment.send(
                case.request.model_dump(include=set(ASKED), exclude_defaults=True)
                | {"request_id": request_id, "question": question}
                | {"policy": "cases", "document_id": case.case_id}
            )

    events = {e["request_id"]: e for e in deployment.wait_for_events(len(cases) * (1 + len(SLIPS)))}

    accepted = {name: Decimal(event["value"]) for name, event in events.items() if "value" in event}
    assert cases
    assert accepted == {f"{c.case_id}/right": Decimal(c.answer.value) for c in cases}
    print(Counter(event.get("reason", "accepted") for event in events.values()))
