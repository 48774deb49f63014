"""Only a failed canary pauses a service, and only a passing one resumes it. No time passes here."""

import asyncio
import selectors
from itertools import pairwise

import pytest

from tallygate_worker.outages import Breaker, Outage, Postponed

PATIENCE_S = 3


class SkippingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None and self.now < 100_000, "it would wait for ever"
        self.now += timeout
        return super().select(0)


class SkippingLoop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer."""

    def __init__(self):
        self.skipping = SkippingSelector()
        super().__init__(self.skipping)

    def time(self):
        return self.skipping.now


class Service:
    """A canary finds it as it was when the canary was sent."""

    def __init__(self):
        self.outage = None
        self.latency_s = 0
        self.canaries = []
        self.waiting_for = {}
        self.breaker = Breaker("model alpha", self.canary, self, patience_s=PATIENCE_S)

    async def canary(self):
        outage = self.outage
        self.canaries.append(now())
        await asyncio.sleep(self.latency_s)
        return outage

    def waiting(self, service, cause):
        self.waiting_for[service] = cause

    def resumed(self, service):
        self.waiting_for.pop(service, None)

    async def go_down(self, for_s, **outage):
        self.outage = Outage("HTTP 503", **outage)
        self.breaker.suspect()
        await asyncio.sleep(for_s)


def now():
    return asyncio.get_running_loop().time()


def with_a_service(test):
    async def served():
        service = Service()
        serving = asyncio.create_task(service.breaker.serve())
        await test(service)
        serving.cancel()

    def run():
        with asyncio.Runner(loop_factory=SkippingLoop) as runner:
            runner.run(served())

    return run


@with_a_service
async def test_failed_requests_share_a_canary_and_pause_nothing_if_it_passes(service):
    await asyncio.gather(*(service.breaker.check() for _ in range(50)))
    await asyncio.sleep(600)

    assert len(service.canaries) == 1
    assert (service.breaker.paused, service.breaker.outages, service.waiting_for) == (False, 0, {})


@with_a_service
async def test_a_canary_that_was_sent_before_a_failure_does_not_vouch_for_the_service(service):
    service.latency_s = 1
    service.breaker.suspect()
    await asyncio.sleep(0.5)
    service.outage = Outage("HTTP 503")

    with pytest.raises(Postponed):
        await service.breaker.check()


@with_a_service
async def test_a_request_waits_out_a_short_outage(service):
    await service.go_down(for_s=0.1)
    assert (service.breaker.paused, service.waiting_for) == (True, {"model alpha": "HTTP 503"})
    waiting = asyncio.create_task(service.breaker.until_resumed())
    await asyncio.sleep(0.5)
    assert not waiting.done()

    service.outage = None

    await waiting
    assert (service.breaker.paused, service.waiting_for) == (False, {})
    await asyncio.sleep(600)
    assert not service.breaker.out_of_patience


@with_a_service
async def test_a_long_outage_postpones_requests_with_its_latest_cause(service):
    await service.go_down(for_s=1)
    with pytest.raises(Postponed, match="model alpha is down: HTTP 503"):
        await service.breaker.until_resumed()
    assert now() == pytest.approx(PATIENCE_S)

    service.outage = Outage("HTTP 401")
    await asyncio.sleep(60)
    asked_at = now()
    with pytest.raises(Postponed, match="HTTP 401"):
        await service.breaker.check()
    assert now() == asked_at


@with_a_service
async def test_each_outage_counts_once_and_gets_the_whole_patience(service):
    for outages in (1, 2):
        await service.go_down(for_s=PATIENCE_S - 0.1)
        assert not service.breaker.out_of_patience
        await asyncio.sleep(60)
        assert (service.breaker.out_of_patience, service.breaker.outages) == (True, outages)
        service.outage = None
        await asyncio.sleep(6)
        await service.breaker.check()


@with_a_service
async def test_canaries_follow_unasked_at_most_five_seconds_apart_until_one_passes(service):
    await service.go_down(for_s=600)
    service.outage = None
    await asyncio.sleep(600)

    assert all(0 < later - earlier <= 5 for earlier, later in pairwise(service.canaries))
    assert service.canaries[-2] <= 600 < service.canaries[-1]


@with_a_service
async def test_the_next_canary_waits_for_retry_after_however_many_requests_fail(service):
    await service.go_down(for_s=1, retry_after_s=120)
    service.breaker.suspect()
    await asyncio.sleep(200)

    assert service.canaries == pytest.approx([0, 120])


@with_a_service
async def test_a_retry_after_counts_for_an_hour_at_most(service):
    await service.go_down(for_s=4000, retry_after_s=10**9)

    assert service.canaries == pytest.approx([0, 3600])
