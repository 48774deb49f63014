"""No request, document or worker stops the others, and an operator can see what waits."""

from collections import Counter

import pytest
from aiohttp import web

from harness.commands import invoke
from harness.deployment import eventually
from harness.endpoints import Call, Completion, error
from harness.operating import Desk
from harness.troubles import SECRET, add_troubled_source, make_trouble


def outcomes(events):
    return Counter(event.get("reason", "accepted") for event in events)


def waiting(deployment):
    return {each["request_id"]: each["why"] for each in deployment.run_json("waiting")}


def throttled(_):
    return error(429, "rate_limit_exceeded", headers={"Retry-After": "60"})


def test_requests_that_are_always_throttled_wait_alone_by_name_and_can_be_rejected(deployment):
    deployment.settings["worker"]["max_in_flight"] = 4
    stuck = deployment.requests(6)
    for request in stuck:
        deployment.first.scripts[request["question"]] = throttled
    worker = deployment.start_worker()

    deployment.send(*stuck, *deployment.requests(300), partition=0)

    assert outcomes(deployment.wait_for_events(300, timeout_s=50)) == {"accepted": 300}
    why = "model alpha answers this request with HTTP 429 rate_limit_exceeded"
    assert waiting(deployment) == {request["request_id"]: why for request in stuck}
    shown = invoke(deployment, "holds", "show", "refund-1", "--replies").output
    assert "replies are shown once an attempt is decided" in shown
    assert why in deployment.run("status").stdout
    assert worker.get("/readyz")[0] == 200

    invoke(deployment, "holds", "reject", "refund-1", "--note", "It will never fit.")
    [event] = deployment.wait_for_events(1, "refund-1")
    assert (event["type"], event["reason"]) == ("rejected", "undecided")
    assert "refund-1" not in waiting(deployment)
    assert Desk(deployment).audit()[0] == []

    # The other model's answer was kept, so each try costs it nothing.
    deployment.first.scripts.clear()
    deployment.sql("update pending set ready_at = now()")
    assert deployment.wait_for_events(1, "refund-2")[0]["type"] == "accepted"
    assert len(deployment.second.asked(stuck[1]["question"])) == 1


def test_a_waiting_replay_is_rejected_only_by_its_attempt(deployment):
    worker = deployment.start_worker()
    deployment.judge(deployment.request(expected="1"))
    worker.stop()
    invoke(deployment, "holds", "replay", "refund-1")
    assert waiting(deployment) == {"refund-1": "no worker is running"}

    reject = "holds", "reject", "refund-1", "--note", "No."
    assert "--attempt 2" in invoke(deployment, *reject, status=1).output
    invoke(deployment, *reject, "--attempt", "1", status=1)
    invoke(deployment, *reject, "--attempt", "2", "--operator", "ann")

    assert "was rejected by ann" in invoke(deployment, "holds", "show", "refund-1").output
    assert Desk(deployment).audit()[0] == []


def test_an_answer_that_comes_after_an_erasure_is_not_kept(deployment):
    released = deployment.first.hold_answers()
    worker = deployment.start_worker()
    deployment.send(request := deployment.request())
    deployment.wait_for_rows("select from calls")
    invoke(deployment, "holds", "reject", request["request_id"], "--note", "Withdrawn.")
    invoke(deployment, "erase", "--document", request["document_id"])

    released.append(True)
    eventually(lambda: worker.metric("tallygate_in_flight") == 0)

    assert not deployment.sql("select from calls union all select from answers")
    assert [event["type"] for event in deployment.wait_for_events(1)] == ["rejected"]


@pytest.mark.parametrize("trouble", ["raises", "hangs"])
def test_documents_that_break_the_query_are_held_and_the_rest_go_on(deployment, trouble):
    add_troubled_source(deployment)
    requests = deployment.requests(410)
    make_trouble(deployment, trouble, [request["document_id"] for request in requests[::41]])
    deployment.send(*requests)
    worker = deployment.start_worker()

    events = deployment.wait_for_events(410)

    assert outcomes(events) == {"accepted": 400, "source_invalid": 10}
    assert SECRET not in worker.log_path.read_text() + str(events)


@pytest.mark.parametrize("trouble", ["raises", "hangs"])
@pytest.mark.parametrize("worked_before", [True, False])
def test_a_query_that_fails_on_every_document_is_an_outage(deployment, trouble, worked_before):
    add_troubled_source(deployment)
    worker = deployment.start_worker()
    if worked_before:
        deployment.judge(deployment.request())
    make_trouble(deployment, trouble, ["*"])

    deployment.send(*deployment.requests(50))

    assert worker.wait_for_log("waiting")[0]["service"] == "source shop"
    eventually(
        lambda: sum("source shop is down" in why for why in waiting(deployment).values()) == 50
    )
    doctor = deployment.run("doctor", status=1).stdout
    assert "failed  source shop" in doctor
    assert SECRET not in doctor + worker.log_path.read_text() + deployment.run("status").stdout

    deployment.sql("delete from troubles")
    assert outcomes(deployment.wait_for_events(50 + worked_before)).keys() == {"accepted"}


def test_a_source_that_is_always_slow_is_still_read_in_batches(deployment):
    query = f"""select r.* from {deployment.name}.source_rows r, pg_sleep(0.5)
                where document_id = any($1) order by position"""
    deployment.settings["sources"] = {"slow": {"query": query}}
    deployment.settings["policies"]["refunds"]["source"] = "slow"
    deployment.send(*deployment.requests(600))
    deployment.start_worker()

    # Read alone, four at a time and twice each, they would take 150 s.
    assert outcomes(deployment.wait_for_events(600)) == {"accepted": 600}


@pytest.mark.parametrize(
    "reply",
    [lambda _: "", lambda _: Completion("", "refused"), lambda _: error(400, "content_filter")],
    ids=["empty", "filtered reply", "filtered prompt"],
)
def test_an_endpoint_that_never_gives_a_claim_is_down(deployment, reply):
    deployment.first.script = reply
    worker = deployment.start_worker()
    deployment.send(*deployment.requests(30))

    assert "even on a harmless task" in worker.wait_for_log("waiting")[0]["cause"]
    deployment.wait_for_rows("select from pending having count(waits_for) = 30")
    assert "failed  model alpha" in deployment.run("doctor", status=1).stdout

    deployment.first.script = Call.claim
    assert outcomes(deployment.wait_for_events(30)) == {"accepted": 30}


def test_a_worker_that_alone_cannot_reach_a_model_hands_its_requests_over(deployment):
    deployment.environment["TALLYGATE_MODELS__0__BASE_URL"] = "http://127.0.0.1:1/v1"
    cut_off = deployment.start_worker()
    deployment.send(*deployment.requests(100))
    cut_off.wait_for_log("waiting")
    del deployment.environment["TALLYGATE_MODELS__0__BASE_URL"]
    healthy = deployment.start_worker()
    eventually(lambda: len(healthy.wait_for_log("assigned")[-1]["partitions"]) == 1)

    for partition in (0, 1):
        deployment.send(*deployment.requests(400), partition=partition)

    assert outcomes(deployment.wait_for_events(900)) == {"accepted": 900}
    assert cut_off.metric("tallygate_in_flight") == 0


def test_a_key_in_a_models_address_is_never_shown(deployment):
    deployment.first.script = lambda call: web.Response(status=404, text=f"No {call.request.url}")
    deployment.settings["models"][0]["base_url"] += "?key=hunter2-hunter2"
    deployment.settings["models"][1]["base_url"] = "http://127.0.0.1:1/v1?key=hunter2-hunter2"
    worker = deployment.start_worker()
    deployment.send(deployment.request())
    worker.wait_for_log("waiting", more_than=1)

    doctor = deployment.run("doctor", status=1).stdout
    assert "runs at http://127.0.0.1:1/v1," in doctor
    assert "hunter2" not in doctor + worker.log_path.read_text() + deployment.run("status").stdout
