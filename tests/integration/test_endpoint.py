"""The retry layer, the limits and the breaker, against a real HTTP server."""

import asyncio
import gzip
import time
from itertools import pairwise

import pytest
from aiohttp import web

from harness.endpoints import Call, Completion, Endpoint, error, reset
from tallygate_worker.config.models import Model
from tallygate_worker.models.asking import Asker
from tallygate_worker.models.prompt import default_prompt
from tallygate_worker.outages import Postponed
from tallygate_worker.telemetry.health import Health

TASK = 'Operation: sum\nRows:\nr1: "Mug" 25.00 USD\nQuestion: "{}"'


@pytest.fixture
def server():
    with Endpoint("alpha") as server:
        yield server


def ask(server, *questions, patience_s=60, **settings):
    """Each question's hold reason, or "claim", or why it was postponed."""

    async def outcome(asker, question):
        try:
            answer = await asker.ask(TASK.format(question), question, [])
        except Postponed as postponed:
            return postponed.cause
        return answer.failure.reason if answer.failure else "claim"

    async def job():
        model = Model(**server.settings(**settings))
        asker = Asker(model, default_prompt(), Health(), patience_s=patience_s)
        async with asker.endpoint.caller, asyncio.timeout(60), asyncio.TaskGroup() as group:
            breaker = group.create_task(asker.breaker.serve())
            outcomes = await asyncio.gather(*(outcome(asker, each) for each in questions))
            breaker.cancel()
        return outcomes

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


def test_a_canary_passes_on_a_wrong_claim_and_after_a_repair(server):
    server.script = in_turn(lambda _: "Tweet.", lambda call: call.claim(value="1"))
    server.scripts["poison"] = lambda _: error(400)
    assert ask(server, "poison") == ["model_error"]
    assert pattern(server) == "RccRc"


NO_CLAIMS = {
    "malformed_claim": lambda _: "",
    "model_refused": lambda _: Completion("", "refused"),
    "model_truncated": lambda _: Completion("{", "truncated"),
}


@pytest.mark.parametrize("reason", NO_CLAIMS)
def test_a_reply_without_a_claim_is_a_verdict_only_if_the_canary_gets_one(server, reason):
    server.scripts["a"] = NO_CLAIMS[reason]
    assert ask(server, "a", repair_turns=0) == [reason]
    assert pattern(server) == "Rc"

    server.script = in_turn(*[NO_CLAIMS[reason]] * 3, Call.claim)
    assert ask(server, "b", repair_turns=0) == ["claim"]
    assert pattern(server) == "Rc" + "RcccR"


@pytest.mark.parametrize("status", [429, 503, 402])
def test_a_request_that_is_always_turned_away_is_postponed_alone(server, status):
    server.scripts["poison"] = lambda _: error(status, headers={"Retry-After": "60"})
    outcomes = ask(server, "poison", *"abcdef", max_concurrency=1, patience_s=3)
    assert (
        outcomes == [f"model alpha answers this request with HTTP {status} failed"] + ["claim"] * 6
    )
    assert len(server.asked("poison")) == 1


def test_a_retry_after_that_the_canary_gets_too_stops_the_endpoint(server):
    server.script = lambda _: error(429, headers={"Retry-After": "60"})
    outcomes = ask(server, *map(str, range(50)), max_concurrency=1, patience_s=0.5)
    assert outcomes[-1].startswith("model alpha is down: HTTP 429")
    assert pattern(server) in ("RRc", "RRRc")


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
    server.scripts["a"] = lambda _: ""
    assert ask(server, "a", repair_turns=turns) == ["malformed_claim"]
    assert len(server.asked("a")) == turns + 1
    assert all(server.asked("a")[-1].turns), "providers refuse an empty turn"


def test_a_well_formed_wrong_claim_is_never_repaired(server):
    server.script = lambda call: call.claim(value="1")
    assert ask(server, "a") == ["claim"]
    assert len(server.calls) == 1
