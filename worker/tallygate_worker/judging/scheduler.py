"""Lease as many requests as there is capacity for, and judge each in a task of its own."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from functools import cache
from typing import NoReturn
from uuid import UUID

import anyio

from tallygate.events import Decided
from tallygate.requests import read_request
from tallygate_worker.batching import Batcher
from tallygate_worker.config import Worker
from tallygate_worker.judging.attempt import Judge, Outcome
from tallygate_worker.judging.capacity import Capacity
from tallygate_worker.ledger import queue
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.events import Attempt
from tallygate_worker.outages import Postponed
from tallygate_worker.telemetry import metrics, tracing
from tallygate_worker.telemetry.health import Health
from tallygate_worker.telemetry.logs import log, without_message

_SHORTEST_POLL_S = 0.01
_LONGEST_POLL_S = 0.25
# Replays that start together share each later batch, and a live request waits for a whole batch.
_REPLAYS_AT_ONCE = 4
_AFTER_AN_OUTAGE_S = 2
_AFTER_AN_ERROR_S = 30
_Delay = tuple[float, str | None]
"""How long to wait before another try, and why."""
_PAUSED: _Delay = 0.5, None
_decisions = cache(metrics.DECISIONS.labels)


class Scheduler:
    """Requests arrive two ways. Intake leases new ones as it writes them. `lease_waiting` takes
    what is left in the ledger: requests whose worker died, whose wait is over, or that intake
    wrote for other workers, and then replays. It goes first, since its requests are older.
    """

    def __init__(
        self,
        settings: Worker,
        judge: Judge,
        ledger: Ledger,
        *,
        worker_id: UUID,
        health: Health,
        on_event: Callable[[], None],
    ) -> None:
        self.worker_id = worker_id
        self.in_flight: set[tuple[str, int]] = set()
        self.capacity = Capacity(settings.max_in_flight, closed=judge.lacks_a_model)
        self.paused_policies: set[str] = set()
        self._postponements = Batcher(self._postpone)
        self._settings = settings
        self._judge = judge
        self._ledger = ledger
        self._health = health
        self._on_event = on_event
        self._tasks = asyncio.TaskGroup()
        self._replays = 0
        self._leasing = False
        metrics.IN_FLIGHT.set_function(lambda: len(self.in_flight))

    async def serve(self) -> None:
        """Owns the requests' tasks."""
        async with self._tasks:
            await self._postponements.serve()

    def vacancies(self, most: int) -> AbstractContextManager[int]:
        """Reserves room for intake to `start` requests in."""
        return self.capacity.reserve(0 if self._leasing else most)

    # Leasing

    async def lease_waiting(self) -> NoReturn:
        found_at = time.monotonic()
        while True:
            self._leasing = True
            while True:
                self._health.beat("judging")
                if not (free := self.capacity.free):
                    await self.capacity.wait_for_vacancy(1)
                    continue
                with self.capacity.reserve(free) as room:
                    found = await self._lease(room, live=True)
                if found:
                    found_at = time.monotonic()
                if found < room:
                    break
            with self.capacity.reserve(self._room_for_replays()) as room:
                self._leasing = False
                self.capacity.announce()
                if room and await self._lease(room, live=False):
                    found_at = time.monotonic()
            idle_s = 0 if self._replays else time.monotonic() - found_at
            await anyio.sleep(min(_SHORTEST_POLL_S + idle_s / 4, _LONGEST_POLL_S))

    def _room_for_replays(self) -> int:
        """A quarter of the worker's room and of each endpoint's, so live requests find the rest."""
        share = max(1, self._settings.max_in_flight // 4) - self._replays
        return max(0, min(share, _REPLAYS_AT_ONCE, self._judge.room_for_replays(self._replays)))

    async def _lease(self, most: int, *, live: bool) -> int:
        leases = await queue.lease_requests(
            self._ledger,
            worker=self.worker_id,
            live=live,
            most=most,
            most_bytes=self.capacity.bytes_to_take,
        )
        if not leases:
            return 0
        now = time.monotonic()
        rows = await queue.leased_requests(
            self._ledger, request_ids=[each.request_id for each in leases]
        )
        stored = {row.request_id: row for row in rows}
        for request_id, number, fresh, age_s in leases:
            try:
                _, request_hash, traceparent, body = stored[request_id]
                request = read_request(record := body.encode())
            except Exception as error:
                self._report_error(request_id, error)
            else:
                attempt = Attempt(request, request_hash, traceparent, number, fresh, len(record))
                self._start(attempt, since=now - age_s, live=live)
        return len(leases)

    def start(self, attempts: Iterable[Attempt]) -> None:
        now = time.monotonic()
        for attempt in attempts:
            self._start(attempt, since=now, live=True)

    def _start(self, attempt: Attempt, *, since: float, live: bool) -> None:
        # After an outage a worker can lease a request that it still has, its lease having lapsed.
        key = attempt.request.request_id, attempt.number
        if key not in self.in_flight:
            self.in_flight.add(key)
            self.capacity.enter(attempt.size)
            self._replays += not live
            self._tasks.create_task(self._judge_or_put_back(attempt, since, live))

    # One request

    async def _judge_or_put_back(self, attempt: Attempt, since: float, live: bool) -> None:
        request_id, policy = attempt.request.request_id, attempt.request.policy
        try:
            wait = (
                _PAUSED if policy in self.paused_policies else await self._try(attempt, since, live)
            )
            if wait:
                await self._postponements.submit(queue.Wait(request_id, policy, *wait))
        finally:
            self.in_flight.discard((request_id, attempt.number))
            self._replays -= not live
            self.capacity.leave(attempt.size)

    async def _try(self, attempt: Attempt, since: float, live: bool) -> _Delay | None:
        grace_left_s = since + self._settings.grace_s - time.monotonic()
        try:
            judging = self._judge.judge(attempt, grace_left_s=grace_left_s)
            outcome = await (self._traced(attempt, judging) if tracing.tracer else judging)
        except Postponed as postponed:
            # The wait is a quarter of the request's age, so a long outage is retried less often.
            # A worker that is closed will not take it again, so another may at once.
            wait_s = min(max(_AFTER_AN_OUTAGE_S, (time.monotonic() - since) / 4), _AFTER_AN_ERROR_S)
            wait_s *= 0 if self.capacity.closed() else random.uniform(0.5, 1.5)
            return postponed.delay_s or wait_s, postponed.cause
        except Exception as error:
            self._report_error(attempt.request.request_id, error)
            return _AFTER_AN_ERROR_S, f"an unforeseen {type(error).__name__}; see the worker's log"
        if outcome is None:
            # If the attempt is closed this changes nothing. If not, its policy has been paused.
            return _PAUSED
        self._report(outcome)
        if live:  # A replay waits on purpose, and is no sign of a slow worker.
            metrics.DECISION_SECONDS.observe(time.monotonic() - since)
        return None

    async def _traced(self, attempt: Attempt, judging: Awaitable[Outcome]) -> Outcome:
        request, rule_set = attempt.request, self._judge.rules.current
        about: tracing.Attributes = {
            "tallygate.request_id": request.request_id,
            "tallygate.attempt": attempt.number,
            "tallygate.policy": request.policy,
            "tallygate.pipeline_version": rule_set.pipeline(request.policy).version,
            "tallygate.decision": "none",
        }
        with tracing.span("judge", about, traceparent=attempt.traceparent or "", usual=Postponed):
            if event := await judging:
                about["tallygate.decision"] = event.type
                about["tallygate.reason"] = getattr(event, "reason", None)
            return event

    async def _postpone(self, waits: list[queue.Wait]) -> list[None]:
        await queue.postpone(self._ledger, worker=self.worker_id, waits=waits)
        return [None] * len(waits)

    def _report(self, event: Decided) -> None:
        self._on_event()
        why = {} if event.type == "accepted" else {"reason": event.reason, "detail": event.detail}
        # A producer chooses the name of an unknown policy, and could make labels without end.
        policy = "" if why.get("reason") == "unknown_policy" else event.policy
        _decisions(policy, event.type, why.get("reason", "")).inc()
        log.info(
            event.type,
            request_id=event.request_id,
            attempt=event.attempt,
            policy=event.policy,
            pipeline_version=event.pipeline_version,
            **why,
        )

    @staticmethod
    def _report_error(request_id: str, error: Exception) -> None:
        metrics.INTERNAL_ERRORS.inc()
        log.error("cannot judge; will retry", request_id=request_id, error=without_message(error))
