"""A request goes in on Kafka and one event comes out."""

import asyncio
import json
import signal
import threading
from collections import Counter
from datetime import UTC, datetime, timedelta

from harness.deployment import eventually


def test_an_agreed_and_recomputed_amount_is_accepted(deployment):
    deployment.start_worker()
    request = deployment.request(metadata={"ticket": 7})

    event = deployment.judge(request)

    decided_at = datetime.fromisoformat(event.pop("decided_at"))
    assert abs(datetime.now(UTC) - decided_at) < timedelta(minutes=2)
    assert all(event.pop(key) for key in ("event_id", "pipeline_version", "request_hash"))
    assert event == {
        "schema_version": 1,
        "type": "accepted",
        "request_id": request["request_id"],
        "attempt": 1,
        "policy": "refunds",
        "document_id": request["document_id"],
        "metadata": {"ticket": 7},
        "value": "64.90",
        "unit": "USD",
        "rows": ["kettle", "mug"],
        "minus_rows": [],
        "decided_by": "gate",
    }
    [(record, _)] = deployment.records
    assert record.topic().endswith(".accepted")
    assert record.key().decode() == request["request_id"]


def test_both_models_are_asked_at_the_same_time(deployment):
    both_asked = threading.Barrier(2, timeout=30)

    async def answer_only_together(call):
        await asyncio.to_thread(both_asked.wait)
        return call.claim()

    request = deployment.request()
    deployment.script(request["question"], answer_only_together)
    deployment.start_worker()

    assert deployment.judge(request)["type"] == "accepted"


def test_a_resend_costs_no_call_and_gives_no_event(deployment):
    worker = deployment.start_worker()
    request = deployment.request(expected="64.90")
    deployment.send(request, request)
    deployment.wait_for_events(1)

    respelt = dict(reversed(request.items())) | {"metadata": {"try": 2}, "unit": "usd"}
    respelt |= {"expected": 64.9, "operation": "sum", "limit": None}
    deployment.send(request, b"\xef\xbb\xbf" + json.dumps(respelt, indent=2).encode())

    assert len(deployment.settle()) == 1
    assert [len(each.asked(request["question"])) for each in deployment.endpoints] == [1, 1]
    assert worker.metric('tallygate_records_total{outcome="duplicate"}') == 3


def test_a_known_id_with_other_content_is_refused_and_changes_nothing(deployment):
    request = deployment.request()
    deployment.send(request, request | {"question": "What is owed for r2?"})
    deployment.start_worker()
    deployment.wait_for_events(2)
    deployment.send(request | {"context": "And another thing."})

    outcomes = Counter(event.get("reason") or event["value"] for event in deployment.settle())

    assert outcomes == {"64.90": 1, "request_conflict": 2}


def test_bad_records_are_refused_with_field_and_cause_while_the_others_go_on(deployment):
    good, misspelt = deployment.requests(2)
    deployment.send(b"\xff\xfe", None, b"[" * 100_000, key=b"their-key", partition=0)
    deployment.send(misspelt | {"limt": {"max": "10"}}, good, partition=0)
    deployment.start_worker()

    deployment.wait_for_events(5)

    assert deployment.events(good["request_id"])[0]["type"] == "accepted"
    refusals = {e["offset"]: (r.key(), e) for r, e in deployment.records if e["type"] == "refused"}
    assert [(refusals[n][0], refusals[n][1]["detail"]) for n in range(4)] == [
        (b"their-key", "the record is not UTF-8 (at byte 0)"),
        (b"their-key", "the record is empty"),
        (b"their-key", "the JSON is nested too deeply"),
        (misspelt["request_id"].encode(), "limt: is not a known field; check its spelling"),
    ]
    # A refusal claims no id.
    assert deployment.judge(misspelt)["type"] == "accepted"


def slowly(seconds):
    async def answer(call):
        await asyncio.sleep(seconds)
        return call.claim()

    return answer


def test_a_busy_worker_asks_about_no_more_than_max_in_flight_at_once(deployment):
    deployment.settings["worker"]["max_in_flight"] = 20
    at_once = [0]

    async def answer(call):
        at_once.append(at_once[-1] + 1)
        await asyncio.sleep(0.1)
        at_once.append(at_once[-1] - 1)
        return call.claim()

    deployment.first.script = answer
    deployment.send(*deployment.requests(200))
    deployment.start_worker()

    deployment.wait_for_events(200)
    assert 10 < max(at_once) <= 20


def test_a_worker_killed_mid_run_and_restarted_gives_one_event_per_request(deployment):
    deployment.settings["worker"]["max_in_flight"] = 20
    deployment.first.script = slowly(0.1)
    requests = deployment.requests(300)
    deployment.send(*requests)
    worker = deployment.start_worker()

    deployment.wait_for_events(50)
    worker.stop(signal.SIGKILL)
    assert len(deployment.events()) < len(requests)
    deployment.start_worker()

    events = deployment.settle()
    assert Counter(e["request_id"] for e in events) == {r["request_id"]: 1 for r in requests}
    assert {event["value"] for event in events} == {"64.90"}


def test_sigterm_finishes_and_publishes_what_is_in_flight(deployment):
    deployment.first.script = slowly(1.5)
    worker = deployment.start_worker()
    deployment.send(*deployment.requests(10))
    eventually(lambda: len(deployment.first.calls) == 10)

    assert worker.stop() == 0

    assert [event["type"] for event in deployment.wait_for_events(10)] == ["accepted"] * 10


def test_sigterm_hands_back_what_cannot_finish(deployment):
    deployment.first.stop()
    worker = deployment.start_worker()
    deployment.send(*deployment.requests(5))
    eventually(lambda: len(deployment.sql("select from answers")) == 5)

    assert worker.stop() == 0

    assert len(deployment.sql("select from pending where worker is null")) == 5
    deployment.first.start()
    deployment.start_worker()
    assert [event["type"] for event in deployment.wait_for_events(5)] == ["accepted"] * 5
    assert len(deployment.second.calls) == 5, "the answers already paid for are used"


def test_a_slow_call_delays_only_its_own_request(deployment):
    slow, *others = deployment.requests(20)
    deployment.script(slow["question"], slowly(3600))
    deployment.start_worker()

    deployment.send(slow, *others, partition=0)

    decided = {event["request_id"] for event in deployment.wait_for_events(len(others))}
    assert decided == {request["request_id"] for request in others}


def test_the_backlog_stays_in_kafka(deployment):
    deployment.settings["worker"]["max_in_flight"] = 5
    deployment.first.script = slowly(3600)
    deployment.send(*deployment.requests(200))
    worker = deployment.start_worker()

    # Long enough for the claims to be renewed.
    eventually(lambda: deployment.sql("select from pending where ready_at > since + '11 s'"))

    assert len(deployment.sql("select from requests")) == len(deployment.first.calls) == 5
    assert worker.get("/healthz")[0] == 200


def test_a_worker_without_a_partition_still_gets_work(deployment):
    deployment.settings["worker"]["max_in_flight"] = 5
    deployment.first.script = slowly(0.1)
    workers = [deployment.start_worker() for _ in range(2)]
    eventually(lambda: all(w.logs("assigned") for w in workers))

    deployment.send(*deployment.requests(300), partition=0)

    deployment.wait_for_events(300)
    assert all(len(worker.logs("accepted")) > 30 for worker in workers)
