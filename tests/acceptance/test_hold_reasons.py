"""Each hold reason, out of a running worker."""

import json
import re
from pathlib import Path
from typing import get_args

import pytest

from harness.deployment import ORDER, Deployment
from harness.endpoints import Call, Completion, error
from tallygate.events import HoldReason

pytestmark = pytest.mark.xdist_group("hold_reasons")

USD = {"bounds": {"USD": ["0", "5000"]}}
KETTLE_MISQUOTED = [{"id": "r1", "amount": "39.00"}, {"id": "r3", "amount": "25.90"}]


def claiming(*rows, **changes):
    return lambda call: call.claim(rows or None, **changes)


# Each reason: what the request and its rows differ in, then the first script and the second.
CASES = {
    "unknown_policy": ({"policy": "refund"}, None, None),
    "not_allowed": ({"unit": "EUR"}, None, None),
    "no_source_rows": ({"rows": []}, None, None),
    "source_invalid": ({"rows": [("a", "A", "NaN")]}, None, None),
    "too_large": ({"rows": [(str(n), "A", "1") for n in range(30_000)]}, None, None),
    "model_error": ({}, lambda _: error(500), Call.claim),
    "model_refused": ({}, Call.claim, lambda _: Completion("", "refused")),
    "model_truncated": ({}, lambda c: Completion(json.dumps(c.claim()), "truncated"), Call.claim),
    "malformed_claim": ({}, lambda _: "The customer is owed $64.90.", Call.claim),
    "model_abstained": ({}, Call.claim, claiming(basis="cannot_answer")),
    "disagreement": ({}, Call.claim, claiming("r1", "r2")),
    "low_confidence": ({}, claiming(confidence="low"), Call.claim),
    "unit_mismatch": ({}, claiming(unit="EUR"), None),
    "invalid_rows": ({}, lambda call: call.claim() | {"rows": KETTLE_MISQUOTED}, None),
    "recompute_mismatch": ({}, claiming(value="64.09"), None),
    "excess_precision": ({"rows": [*ORDER[:2], ("mug", "Mug", "25.001")]}, Call.claim, None),
    "out_of_bounds": ({"rows": [*ORDER[:2], ("mug", "Mug", "5000")]}, Call.claim, None),
    "limit_breached": ({"limit": {"max": "64.90", "inclusive": False}}, Call.claim, None),
    "reconciliation_break": ({"expected": "65"}, Call.claim, None),
    "needs_review": ({"policy": "reviewed"}, Call.claim, None),
}
TESTED_BELOW = {"source_changed", "already_counted"}


@pytest.fixture(scope="module")
def running(services, tmp_path_factory):
    with Deployment(services, tmp_path_factory.mktemp("reasons")) as deployment:
        deployment.settings["policies"] |= {
            "reviewed": USD | {"review_above": {"USD": "50"}},
            "strict": USD | {"reject_on": ["reconciliation_break"]},
            "reports": USD | {"rows": "reusable"},
            "tax": USD | {"operations": ["rate", "difference"], "rates": ["19"]},
        }
        deployment.migrate().start_worker()
        yield deployment


def test_every_reason_has_a_case_here_and_a_row_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "hold-reasons.md").read_text()
    assert re.findall(r"^\| `(\w+)` \|", manual, re.MULTILINE) == list(get_args(HoldReason))
    assert CASES.keys() | TESTED_BELOW == set(get_args(HoldReason))


@pytest.mark.parametrize("reason", CASES)
def test_a_request_is_held(running, reason):
    fields, first, second = CASES[reason]
    request = running.request(**fields)
    running.script(request["question"], first, second)

    event = running.judge(request)

    assert (event["type"], event["reason"], event["attempt"]) == ("held", reason, 1)
    assert event["detail"].endswith(".")
    assert "value" not in event
    assert [r.topic() for r, e in running.records if e is event] == [f"{running.name}.holds"]
    assert bool(running.first.asked(request["question"])) == (first is not None)


def test_rows_that_change_while_the_models_answer_are_held(running):
    request = running.request()
    changed = []

    async def answer_after_the_change(call):
        await running.first.until(lambda: changed)
        return call.claim()

    running.script(request["question"], answer_after_the_change)
    running.send(request)
    running.wait_for_call(request)
    running.sql(
        "update source_rows set amount = 2.50 where document_id = $1 and row_id = 'mug'",
        request["document_id"],
    )
    changed.append(True)

    assert running.wait_for_events(1, request["request_id"])[0]["reason"] == "source_changed"


def test_of_racing_requests_for_one_row_one_is_paid_and_the_rest_name_it(running):
    document_id = running.request()["document_id"]
    rivals = running.requests(20, rows=[], document_id=document_id)
    bystanders = running.requests(20)

    running.send(*(each for pair in zip(rivals, bystanders, strict=True) for each in pair))

    events = [running.wait_for_events(1, each["request_id"])[0] for each in rivals + bystanders]
    [winner] = [event["request_id"] for event in events[:20] if event["type"] == "accepted"]
    assert [(e["reason"], e["detail"]) for e in events if e["type"] != "accepted"] == [
        ("already_counted", f"A row pays once, and request {winner} already counted: kettle, mug.")
    ] * 19


def test_rows_pay_once_under_each_policy_unless_they_are_reusable(running):
    document_id = running.request()["document_id"]
    for fields in ({}, {"question": "And r2?"}, {"policy": "strict"}, *[{"policy": "reports"}] * 2):
        request = running.request(rows=[], document_id=document_id, **fields)
        assert running.judge(request)["type"] == "accepted"


def test_reject_on_closes_a_request_instead_of_holding_it(running):
    rejected = running.judge(running.request(policy="strict", expected="1"))
    held = running.judge(running.request(policy="strict", limit={"max": "1"}))

    assert (rejected["type"], rejected["reason"]) == ("rejected", "reconciliation_break")
    assert held["type"] == "held"
    assert not running.sql("select from holds where request_id = $1", rejected["request_id"])


def test_differences_and_rates_come_out_exact(running):
    rate = {"percent": "19", "rounding": "half_up", "places": 2}
    tax = running.judge(running.request(policy="tax", operation="rate", rate=rate))
    less = running.judge(
        running.request(policy="tax", operation="difference", question="What is r2 less r1?")
    )

    assert tax["value"] == "12.33"
    assert (less["value"], less["rows"], less["minus_rows"]) == ("14.10", ["toaster"], ["kettle"])


def test_the_largest_request_and_document_give_an_event_that_kafka_takes(running):
    rows = [(f"{n:05}".ljust(40, '"'), "Part", "0.01") for n in range(10_000)]
    longest = {"request_id": "\U0001f4b8" * 256, "document_id": "\U0001f4c4" * 256}
    request = running.request(
        rows, **longest, question="All?", context="c" * 500_000, metadata={"m": "m" * 16_376}
    )

    event = running.judge(request)

    assert (event["value"], len(event["rows"])) == ("100.00", 10_000)


def test_odd_text_and_numbers_reach_the_models_and_the_event_unharmed(running):
    request = running.request(
        question="NUL \0, '); drop table requests; -- \U0001f600 r1",
        request_id="'; --%s{schema}$1\\",
    )
    metadata = b'"metadata":{"n":0.10000000000000000001,"big":18446744073709551617,"z":"\\u0000"}'
    running.send(json.dumps(request).encode()[:-1] + b"," + metadata + b"}")

    [event] = running.wait_for_events(1, request["request_id"])

    assert event["value"] == "39.90"
    assert metadata in next(r.value() for r, e in running.records if e is event)


def test_a_request_that_overtakes_its_rows_waits_out_the_grace_period(deployment):
    deployment.settings["worker"]["grace_s"] = 60
    deployment.start_worker()
    early, half = deployment.request(rows=[]), deployment.request(ORDER[:1], row_count=3)
    deployment.send(early, half)
    deployment.wait_for_rows("select from pending where worker is null having count(*) = 2")

    deployment.add_documents({early["document_id"]: ORDER, half["document_id"]: ORDER[1:]})

    assert [event.get("value") for event in deployment.wait_for_events(2)] == ["64.90"] * 2


def test_the_grace_period_ends(deployment):
    deployment.settings["worker"]["grace_s"] = 1
    deployment.start_worker()

    assert deployment.judge(deployment.request(policy="other"))["reason"] == "unknown_policy"
    [(waited,)] = deployment.sql("select decided_at - received_at from decisions, requests")
    assert waited.total_seconds() > 0.9
