"""Which pending request a worker takes, and when its verdict no longer counts."""

from harness.deployment import eventually


def leave_waiting(deployment, how_many):
    """Requests that are in the ledger, with no worker. The first model has not seen them."""
    deployment.first.stop()
    deployment.send(*(requests := deployment.requests(how_many)))
    worker = deployment.start_worker()
    deployment.wait_for_rows("select from pending having count(*) = $1", how_many)
    assert worker.stop() == 0
    deployment.first.start()
    return requests


def test_live_requests_go_before_a_replay_that_has_waited_longer(deployment):
    *live, replay = leave_waiting(deployment, 4)
    deployment.sql(
        "update pending set live = false, ready_at = now() - interval '1 h' where request_id = $1",
        replay["request_id"],
    )
    deployment.settings["worker"]["max_in_flight"] = 1

    deployment.start_worker()

    deployment.wait_for_events(4)
    asked = [call.question for call in deployment.first.calls if not call.is_canary]
    assert asked[len(live) :] == [replay["question"]]


def test_another_workers_claim_is_left_alone_until_it_lapses(deployment):
    claimed, free = leave_waiting(deployment, 2)
    claim = """update pending set worker = gen_random_uuid(), ready_at = now() + $2::text::interval
               where request_id = $1"""
    deployment.sql(claim, claimed["request_id"], "1 hour")

    deployment.start_worker()

    deployment.wait_for_events(1, free["request_id"])
    assert not deployment.first.asked(claimed["question"])
    deployment.sql(claim, claimed["request_id"], "0")
    assert deployment.wait_for_events(1, claimed["request_id"])[0]["value"] == "64.90"


def test_two_workers_that_judge_one_attempt_give_one_decision(deployment):
    released = deployment.first.hold_answers()
    workers = [deployment.start_worker() for _ in range(2)]
    deployment.send(request := deployment.request())
    deployment.wait_for_call(request)

    def both_have_asked():
        deployment.sql("update pending set worker = null, ready_at = now()")  # The claim lapses.
        return len(deployment.first.asked(request["question"])) == 2

    eventually(both_have_asked)
    released.append(True)
    eventually(lambda: not any(worker.metric("tallygate_in_flight") for worker in workers))

    assert [event["type"] for event in deployment.settle()] == ["accepted"]
    assert not any(worker.metric("tallygate_internal_errors_total") for worker in workers)


def test_a_request_whose_stored_text_is_damaged_gets_no_verdict_and_stops_no_other(deployment):
    damaged, *others = leave_waiting(deployment, 3)
    deployment.sql("update requests set body = '{' where request_id = $1", damaged["request_id"])

    worker = deployment.start_worker()

    decided = {event["request_id"] for event in deployment.wait_for_events(2)}
    assert decided == {request["request_id"] for request in others}
    assert worker.metric("tallygate_internal_errors_total") >= 1
    assert [tuple(row) for row in deployment.sql("select request_id from pending")] == [
        (damaged["request_id"],)
    ]
