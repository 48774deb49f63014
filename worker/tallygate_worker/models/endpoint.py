"""The one retry layer: get a completion from an endpoint, or prove that the request is at fault."""

import time
from collections.abc import Sequence
from itertools import count

import anyio

from tallygate_worker.allowance import Allowance
from tallygate_worker.config.models import Model
from tallygate_worker.models.calls import Call, Caller
from tallygate_worker.models.prompt import Prompt
from tallygate_worker.models.providers.wire import Completion, Failure, Turn
from tallygate_worker.models.throttle import LONGEST_STOP_S, Pace
from tallygate_worker.outages import LONGEST_RETRY_AFTER_S, Breaker, Postponed, backoff
from tallygate_worker.telemetry import metrics

# A round is three tries, or one for a 4xx, and then a canary. Two rounds with no outage put a
# failure between two passing canaries. While other requests fail and then succeed, the endpoint is
# flaky and a few failures in a row prove nothing, so it takes more.
_TRIES = 3
_ROUNDS = 2
_ROUNDS_WHILE_FLAKY = 8
_FAILURES_THAT_RAISE_SUSPICION = 5
_MOST_CALLS_KEPT = 100
_CANARY_ID = "canary"


class Endpoint:
    def __init__(self, model: Model, prompt: Prompt, breaker: Breaker, patience_s: float) -> None:
        self.model = model
        self.caller = Caller(model, prompt)
        self.pace = Pace(model.max_concurrency, model.requests_per_minute)
        self._breaker = breaker
        self._patience_s = patience_s
        self._slots = Allowance(lambda: self.pace.concurrency)
        self._failures_in_a_row = 0
        self._recoveries = 0
        metrics.CONCURRENCY.labels(model.name).set_function(lambda: int(self.pace.concurrency))

    async def complete(
        self, turns: Sequence[Turn], call_id: str, calls: list[Call]
    ) -> Completion | Failure:
        """A `Failure` is the request's own. Adds each call to `calls`. Raises `Postponed`."""
        body = self.caller.adapter.body(turns)
        outages, recoveries = self._breaker.outages, self._recoveries
        rounds = 0
        while True:
            result = await self._round(body, call_id, calls)
            if isinstance(result, Completion):
                self._recoveries += rounds > 0
                return result
            await self._breaker.check()
            if self._breaker.outages != outages:
                outages, rounds = self._breaker.outages, 0
                continue
            rounds += 1
            enough = _ROUNDS if self._recoveries == recoveries else _ROUNDS_WHILE_FLAKY
            if result.kind == "too_large" or rounds >= enough:
                return result
            metrics.RETRIES.labels(self.model.name).inc()

    async def complete_canary(
        self, turns: Sequence[Turn], _: str, calls: list[Call]
    ) -> Completion | Failure:
        """One call, ahead of all that wait."""
        result, call = await self._send(self.caller.adapter.body(turns), _CANARY_ID)
        calls.append(call)
        return result

    async def _round(self, body: bytes, call_id: str, calls: list[Call]) -> Completion | Failure:
        """Being told to come back later uses up no try, so it never leads to a verdict."""
        tries, waited_s = 0, 0.0
        for sends in count(1):
            result, call = await self._send(body, call_id)
            calls.append(call)
            if isinstance(result, Completion):
                self._recoveries += tries > 0
                break
            if len(calls) > _MOST_CALLS_KEPT and calls[-2].outcome == call.outcome:
                del calls[-2]
            if result.kind == "unavailable":
                await self._breaker.check()
            elif result.kind != "throttled":
                tries += 1
                if result.kind != "transient" or tries == _TRIES:
                    break
            asked_s = min(result.retry_after_s or 0, LONGEST_RETRY_AFTER_S)
            wait_s = max(asked_s, backoff(sends, first_s=0.1, longest_s=10))
            if (waited_s := waited_s + wait_s) > self._patience_s:
                cause = f"{self._breaker.service} answers this request with {result.summary}"
                raise Postponed(cause, delay_s=asked_s if asked_s > self._patience_s else None)
            metrics.RETRIES.labels(self.model.name).inc()
            await anyio.sleep(wait_s)
        return result

    async def _send(self, body: bytes, call_id: str) -> tuple[Completion | Failure, Call]:
        canary = call_id == _CANARY_ID
        while True:
            if self._breaker.paused and not canary:
                await self._breaker.until_resumed()
            if not self._slots.take():
                await self._slots.wait_for(first=canary)
            try:
                if self._breaker.paused and not canary:
                    continue  # Without booking a departure.
                sent_at = time.monotonic()
                if (departure := self.pace.book(sent_at, first=canary)) > sent_at:
                    sent_at = await self._wait_until(departure, first=canary)
                if canary or not self._breaker.paused:
                    result, call = await self.caller.send(body, call_id)
                    self._learn(result, call_id, sent_at)
                    return result, call
            finally:
                self._slots.release()

    async def _wait_until(self, departure: float, *, first: bool) -> float:
        """Books again if a 429 has stopped all departures meanwhile. Gives the time."""
        while True:
            await anyio.sleep(departure - time.monotonic())
            now = max(departure, time.monotonic())
            if now >= self.pace.resume_at:
                return now
            departure = self.pace.book(now, first=first)

    def _learn(self, result: Completion | Failure, call_id: str, sent_at: float) -> None:
        if isinstance(result, Completion):
            self._failures_in_a_row = 0
            self.pace.completed(call_id)
            return
        if call_id == _CANARY_ID:
            return
        if result.kind == "throttled" or result.retry_after_s:
            slowed = self.pace.throttled(
                call_id,
                sent_at=sent_at,
                now=time.monotonic(),
                active=self._slots.taken,
                retry_after_s=result.retry_after_s,
            )
            if slowed and (result.retry_after_s or 0) > LONGEST_STOP_S:
                self._breaker.suspect()
        # A burst of 429s says no more than its first one did.
        if result.kind != "throttled" or self.pace.concurrency == 1:
            self._failures_in_a_row += 1
            if self._failures_in_a_row == _FAILURES_THAT_RAISE_SUSPICION:
                self._breaker.suspect()
