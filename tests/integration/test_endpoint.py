"""The retry layer, the limits and the breaker, against a real HTTP server."""

import asyncio
import gzip
import time
from itertools import pairwise

import pytest
from aiohttp import web

from harness.endpoints import Call, Endpoint, error, reset
from tallygate_worker.health import Health
from tallygate_worker.models.asking import Asker
from tallygate_worker.models.prompt import default_prompt
from tallygate_worker.models.settings import Model

TASK = 'Operation: sum\nRows:\nr1: "Mug" 25.00 USD\nQuestion: "{}"'


@pytest.fixture
def server():
    with Endpoint("alpha") as server:
        yield server


def ask(server, *questions, **settings):
    """Each question's hold reason, or "claim"."""

    async def job():
        asker = Asker(Model(**server.settings(**settings)), default_prompt(), Health())
        async with asker.endpoint.caller, asyncio.timeout(60), asyncio.TaskGroup() as group:
            breaker = group.create_task(asker.endpoint.breaker.serve())
            asked = await asyncio.gather(*(asker.ask(TASK.format(q), q) for q in questions))
            breaker.cancel()
        return [answer.failure.reason if answer.failure else "claim" for answer, _ in asked]

    return asyncio.run(job())


def in_turn(*scripts):
    """Each script once, and then the last for ever."""
    left = list(scripts)
    return lambda call: (left.pop(0) if len(left) > 1 else left[0])(call)


def pattern(server):
    return "".join("c" if call.is_canary else "R" for call in server.calls)


async def hang(_):
    await asyncio.sleep(3600)


def endless(chunk, pause_s):
    async def script(call):
        response = web.StreamResponse()
        await response.prepare(call.request)
        while True:
            await response.write(chunk)
            await asyncio.sleep(pause_s)

    return script


FAULTS = {
    "500": lambda _: error(500),
    "html": lambda _: web.Response(text="<html>Bad gateway</html>"),
    "error in a 200": lambda _: error(200, "server_error"),
    "hang": hang,
    "bomb": lambda _: web.Response(
        body=gzip.compress(b" " * 20_000_000, 1), headers={"content-encoding": "gzip"}
    ),
    "drip": endless(b" ", 0.05),
    "flood": endless(b" " * 65536, 0),
    "reset": reset,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_tried_again_with_the_same_call_id(server, fault):
    server.script = in_turn(FAULTS[fault], Call.claim)
    assert ask(server, "a", timeout_s=60 if fault == "flood" else 1) == ["claim"]
    ids = [call.headers["x-client-request-id"] for call in server.asked("a")]
    assert len(ids) >= 2
    assert len(set(ids)) == 1


@pytest.mark.parametrize(
    ("reply", "calls", "reason"),
    [
        (lambda _: error(500), "RRRcRRRc", "model_error"),
        (lambda _: error(400), "RcRc", "model_error"),
        (lambda _: error(400, "context_length_exceeded"), "Rc", "too_large"),
    ],
    ids=["5xx", "4xx", "too large"],
)
def test_a_request_is_blamed_only_between_passing_canaries(server, reply, calls, reason):
    server.scripts["poison"] = reply
    assert ask(server, "poison") == [reason]
    assert pattern(server) == calls
    canary, request = server.calls[-1].body, server.calls[0].body
    assert canary | {"messages": 0} == request | {"messages": 0}


def test_a_canary_passes_on_any_completion(server):
    server.script = lambda _: "Tweet."
    server.scripts["poison"] = lambda _: error(400)
    assert ask(server, "poison") == ["model_error"]


@pytest.mark.parametrize("code", ["invalid_request_error", "context_length_exceeded"])
def test_a_4xx_that_the_canary_gets_too_is_an_outage(server, code):
    server.script = in_turn(*[lambda _: error(400, code)] * 3, Call.claim)
    assert ask(server, "a") == ["claim"]
    assert pattern(server) == "RcccR"


def test_a_run_of_bad_luck_on_a_flaky_endpoint_is_not_a_verdict(server):
    server.scripts["unlucky"] = in_turn(*[lambda _: error(502)] * 7, Call.claim)
    server.scripts["other"] = in_turn(lambda _: error(502), Call.claim)
    assert ask(server, "unlucky", "other") == ["claim", "claim"]


def test_a_redirect_is_not_followed(server):
    with Endpoint("elsewhere") as elsewhere:
        url = f"{elsewhere.settings()['base_url']}/chat/completions"
        server.scripts["a"] = lambda _: web.Response(status=307, headers={"Location": url})
        assert ask(server, "a") == ["model_error"]
    assert elsewhere.calls == []


@pytest.mark.parametrize("status", [429, 200])
def test_no_call_is_sent_before_retry_after_and_throttling_uses_up_no_tries(server, status):
    times = []

    def throttle(_):
        times.append(time.monotonic())
        return error(status, "rate_limit_exceeded", headers={"Retry-After": "0.3"})

    server.script = in_turn(*[throttle] * 4, Call.claim)
    assert ask(server, "a") == ["claim"]
    assert min(later - earlier for earlier, later in pairwise(times)) >= 0.3


def test_concurrency_is_capped_and_backs_off_under_429(server):
    active = []
    peak = 0

    async def takes_four_at_once(call):
        nonlocal peak
        peak = max(peak, len(active) + 1)
        if len(active) >= 4:
            return error(429, "rate_limit_exceeded", headers={"retry-after-ms": "10"})
        active.append(call)
        await asyncio.sleep(0.02)
        active.remove(call)
        return call.claim()

    server.script = takes_four_at_once
    assert ask(server, *map(str, range(40)), max_concurrency=3) == ["claim"] * 40
    assert (peak, len(server.calls)) == (3, 40)

    server.calls.clear()
    assert ask(server, *map(str, range(100)), max_concurrency=32) == ["claim"] * 100
    assert len(server.calls) < 250


def test_requests_per_minute_spaces_the_calls(server):
    started = time.monotonic()
    assert ask(server, *"abcdef", requests_per_minute=600) == ["claim"] * 6
    assert time.monotonic() - started >= 0.5


@pytest.mark.parametrize("turns", [0, 1, 3])
def test_repair_is_bounded(server, turns):
    server.script = lambda _: ""
    assert ask(server, "a", repair_turns=turns) == ["malformed_claim"]
    assert len(server.calls) == turns + 1
    assert all(server.calls[-1].turns), "providers refuse an empty turn"


def test_a_well_formed_wrong_claim_is_never_repaired(server):
    server.script = lambda call: call.claim(value="1")
    assert ask(server, "a") == ["claim"]
    assert len(server.calls) == 1
