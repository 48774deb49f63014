"""Answers are cached and logged, and a pipeline's version follows what shapes them."""

import json
from itertools import count

from harness.deployment import ORDER
from harness.endpoints import Completion, error


def calls_for(deployment, **fields):
    """How many calls each model got for a new request that repeats a question."""
    for endpoint in deployment.endpoints:
        endpoint.calls.clear()
    event = deployment.judge(deployment.request(**fields))
    calls = [sum(not call.is_canary for call in each.calls) for each in deployment.endpoints]
    return event.get("reason", "accepted"), calls


def test_a_model_is_asked_once_for_what_it_has_been_shown_before(deployment):
    deployment.script("Prose?", lambda _: "Sixty-four.", lambda _: Completion("{", "truncated"))
    deployment.first.scripts["Broken?"] = lambda _: error(400)
    worker = deployment.start_worker()

    assert calls_for(deployment, question="Café  r1?") == ("accepted", [1, 1])
    assert calls_for(deployment, question=" Cafe\u0301\nr1?") == ("accepted", [0, 0])
    assert calls_for(deployment, question="café r1?") == ("accepted", [1, 1])
    assert calls_for(deployment, question="Café r1?", rows=ORDER[::-1]) == ("accepted", [1, 1])
    assert calls_for(deployment, question="Café r1?", expected="1") == (
        "reconciliation_break",
        [0, 0],
    )
    assert calls_for(deployment, question="Prose?") == ("model_truncated", [3, 1])
    assert calls_for(deployment, question="Prose?") == ("model_truncated", [0, 0])
    assert calls_for(deployment, question="Broken?")[0] == "model_error"
    del deployment.first.scripts["Broken?"]
    assert calls_for(deployment, question="Broken?") == ("accepted", [1, 0])
    assert worker.metric("tallygate_model_cache_hits_total") == 7

    deployment.sql("update answers set expires_at = now()")
    assert calls_for(deployment, question="Café r1?") == ("accepted", [1, 1])
    assert calls_for(deployment, question="Café r1?") == ("accepted", [0, 0])


def test_the_first_answer_to_be_cached_is_the_one_that_counts(deployment):
    requests = deployment.requests(8, question="The same question about r1?")
    numbers = count(1)

    async def never_the_same(call):
        await deployment.first.until(lambda: len(deployment.first.calls) == len(requests))
        return call.claim(value=str(next(numbers)))

    deployment.first.script = never_the_same
    deployment.send(*requests)
    deployment.start_worker()

    assert len({event["detail"] for event in deployment.wait_for_events(len(requests))}) == 1


def test_every_call_is_in_the_ledger_and_a_new_fingerprint_is_noticed(deployment):
    deployment.settings["models"][0]["prices"] = {"input": "2", "output": "10"}
    replies = iter([error(503, "overloaded"), Completion("Let me think."), None])
    deployment.first.script = lambda call: (
        reply
        if (reply := next(replies)) is not None
        else Completion(json.dumps(call.claim()), fingerprint="fp-2")
    )
    worker = deployment.start_worker()

    assert deployment.judge(deployment.request())["type"] == "accepted"

    [(attempt, calls)] = deployment.sql("select attempt, calls from calls where model = 'alpha'")
    failed, malformed, claimed = json.loads(calls)
    assert attempt == 1
    assert (failed["status"], failed["outcome"]) == (503, "transient")
    assert "Let me think." in malformed["reply"]
    assert malformed["result"].startswith("the reply must be one JSON object")
    assert failed["call_id"] == malformed["call_id"] != claimed["call_id"]
    assert claimed["call_id"] == deployment.first.calls[2].headers["x-client-request-id"]
    assert (claimed["result"], claimed["fingerprint"]) == ("claim", "fp-2")
    assert (claimed["input_tokens"], claimed["output_tokens"]) == (100, 20)
    assert claimed["latency_ms"] >= 0
    [change] = worker.logs("model identity changed")
    assert (change["fingerprint"], change["was"]) == ("fp-2", ["scripted", "fp-1"])
    assert worker.metric('tallygate_model_identity_changes_total{model="alpha"}') == 1
    assert worker.metric('tallygate_model_cost_total{model="alpha"}') == 2 * 400 / 1e6
