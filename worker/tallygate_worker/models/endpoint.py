"""The one retry layer: get a completion from an endpoint, or prove that the request is at fault."""

import time
from collections.abc import Sequence
from itertools import count

import anyio

from tallygate_worker import metrics
from tallygate_worker.backoff import backoff
from tallygate_worker.health import Health
from tallygate_worker.models.breaker import Breaker
from tallygate_worker.models.calls import Call, Caller
from tallygate_worker.models.prompt import CANARY, Prompt
from tallygate_worker.models.providers.wire import Completion, Failure, Turn
from tallygate_worker.models.settings import Model
from tallygate_worker.models.throttle import Pace, Slots

# A round is three tries, or one for a 4xx, and then a canary. Two rounds with no outage put a
# failure between two passing canaries. While other requests fail and then succeed, the endpoint is
# flaky and a few failures in a row prove nothing, so it takes more.
_TRIES = 3
_ROUNDS = 2
_ROUNDS_WHILE_FLAKY = 8
_FAILURES_THAT_RAISE_SUSPICION = 5
_MOST_CALLS_KEPT = 100


class Endpoint:
    def __init__(self, model: Model, prompt: Prompt, health: Health) -> None:
        self.model = model
        self.caller = Caller(model, prompt)
        self.breaker = Breaker(model.name, self._send_canary, health)
        self.pace = Pace(model.max_concurrency, model.requests_per_minute)
        self.slots = Slots(self.pace)
        self._canary = self.caller.adapter.body([Turn("user", prompt.render(CANARY))])
        self._failures_in_a_row = 0
        self._recoveries = 0
        metrics.CONCURRENCY.labels(model.name).set_function(lambda: int(self.pace.concurrency))

    async def complete(
        self, turns: Sequence[Turn], call_id: str, calls: list[Call]
    ) -> Completion | Failure:
        """Waits out any outage. Adds each call to `calls`."""
        body = self.caller.adapter.body(turns)
        outages, recoveries = self.breaker.outages, self._recoveries
        rounds = 0
        while True:
            result = await self._round(body, call_id, calls)
            if isinstance(result, Completion):
                self._recoveries += rounds > 0
                return result
            await self.breaker.suspect().wait()
            if self.breaker.outages != outages:
                outages, rounds = self.breaker.outages, 0
                continue
            rounds += 1
            enough = _ROUNDS if self._recoveries == recoveries else _ROUNDS_WHILE_FLAKY
            if result.kind == "too_large" or rounds >= enough:
                return result
            metrics.RETRIES.labels(self.model.name).inc()

    async def _round(self, body: bytes, call_id: str, calls: list[Call]) -> Completion | Failure:
        tries = 0
        for sends in count(1):
            result, call = await self._send(body, call_id)
            calls.append(call)
            if isinstance(result, Completion):
                self._recoveries += tries > 0
                break
            if len(calls) > _MOST_CALLS_KEPT and calls[-2].outcome == call.outcome:
                del calls[-2]
            if result.kind == "unavailable":
                self.breaker.pause(result.summary)
                await self.breaker.suspect().wait()
            elif result.kind != "throttled":
                tries += 1
                if result.kind != "transient" or tries == _TRIES:
                    break
            metrics.RETRIES.labels(self.model.name).inc()
            await anyio.sleep(backoff(sends, first_s=0.1, longest_s=10))
        return result

    async def _send_canary(self) -> Failure | None:
        """Any completion passes, even a wrong or a refused one."""
        result, _ = await self._send(self._canary, "canary", canary=True)
        return result if isinstance(result, Failure) else None

    async def _send(
        self, body: bytes, call_id: str, *, canary: bool = False
    ) -> tuple[Completion | Failure, Call]:
        while True:
            if self.breaker.paused and not canary:
                await self.breaker.open_for_calls.wait()
            if not self.slots.take():
                await self.slots.wait_for_one(first=canary)
            try:
                sent_at = time.monotonic()
                if (departure := self.pace.book(sent_at, first=canary)) > sent_at:
                    sent_at = await self._wait_until(departure, first=canary)
                if canary or not self.breaker.paused:
                    result, call = await self.caller.send(body, call_id)
                    self._learn(result, sent_at, canary=canary)
                    return result, call
            finally:
                self.slots.release()

    async def _wait_until(self, departure: float, *, first: bool) -> float:
        """Books again if a 429 has stopped all departures meanwhile. Gives the time."""
        while True:
            await anyio.sleep(departure - time.monotonic())
            now = max(departure, time.monotonic())
            if now >= self.pace.resume_at:
                return now
            departure = self.pace.book(now, first=first)

    def _learn(self, result: Completion | Failure, sent_at: float, *, canary: bool) -> None:
        if isinstance(result, Completion):
            self._failures_in_a_row = 0
            self.pace.completed()
            return
        if result.kind == "throttled" or result.retry_after_s:
            self.pace.throttled(
                sent_at=sent_at,
                now=time.monotonic(),
                active=self.slots.active,
                retry_after_s=result.retry_after_s,
            )
            if (result.retry_after_s or 0) > 5 and not canary:
                self.breaker.pause(f"{result.summary}, retry after {result.retry_after_s:.0f} s")
                self.breaker.suspect()
        # A burst of 429s says no more than its first one did.
        if result.kind != "throttled" or self.pace.concurrency == 1:
            self._failures_in_a_row += 1
            if self._failures_in_a_row == _FAILURES_THAT_RAISE_SUSPICION and not canary:
                self.breaker.suspect()
