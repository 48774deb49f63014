"""Failures that one worker has alone or that nothing announces. They take a while to notice."""

import pytest

from chaos.proxy import Proxy
from harness.deployment import eventually


@pytest.mark.parametrize("service", ["kafka", "postgres"])
@pytest.mark.parametrize("how", ["silently", "with resets"])
def test_the_others_do_all_the_work_of_a_publisher_that_is_cut_off(deployment, service, how):
    with Proxy(deployment) as proxy:
        publisher = deployment.start_worker()
        publisher.wait_for_log("publishing")
        other = deployment.start_worker()
        eventually(lambda: len(other.wait_for_log("assigned")[-1]["partitions"]) == 1)

        with (
            proxy.cut_off(publisher, service)
            if how == "silently"
            else proxy.refusing(service, publisher)
        ):
            for partition in (0, 1):
                deployment.send(*deployment.requests(5), partition=partition)
            deployment.wait_for_events(10)
            assert publisher.get("/healthz")[0] == 200

        assert [event["type"] for event in deployment.settle()] == ["accepted"] * 10


def test_a_silent_connection_is_replaced_before_any_claim_lapses(deployment):
    async def slowly(call):
        await deployment.first.until(lambda: released)
        return call.claim()

    released = []
    deployment.first.script = slowly
    with Proxy(deployment) as proxy:
        worker = deployment.start_worker()
        deployment.send(request := deployment.request())
        deployment.wait_for_call(request)
        deployment.start_worker()
        for link in proxy.links("postgres", worker):
            link.silence()
        deployment.wait_for_rows("select from pending where now() > since + '20 s'")
        released.append(True)

        deployment.wait_for_events(1)
        assert len(deployment.first.asked(request["question"])) == 1


def test_records_that_a_failover_forgot_are_read_again_on_an_idle_topic(deployment):
    async def never(call):
        await deployment.first.until(lambda: False)

    deployment.settings["models"][0]["timeout_s"] = 2
    deployment.first.script = never
    deployment.start_worker()
    deployment.send(request := deployment.request())
    deployment.wait_for_call(request)

    deployment.sql(
        "with a as (delete from requests), b as (delete from pending) delete from offsets"
    )
    deployment.first.script = deployment.second.script

    assert deployment.wait_for_events(1)[0]["type"] == "accepted"
