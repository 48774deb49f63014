"""Put holds back in the workers' queue, behind live traffic, and follow what becomes of them."""

from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from dataclasses import dataclass, field

import anyio
import orjson

from tallygate_ops.operators.acting import NotDone, Signature
from tallygate_ops.operators.damage import only_state
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.holds import AttemptId, holds_to_replay, open_replays, replay_outcomes
from tallygate_worker.ledger.requests import request_summaries
from tallygate_worker.ledger.search import Filter

_AT_ONCE = 500
_POLL_S = 0.25

Attempts = list[AttemptId]


@dataclass(slots=True)
class Plan:
    """Fixed before anything moves, so that a request which is held again is not replayed again."""

    holds: Attempts = field(default_factory=list)
    reasons: Counter[str] = field(default_factory=Counter)
    under_way: Attempts = field(default_factory=list)
    closed: list[str] = field(default_factory=list)
    without_text: list[str] = field(default_factory=list)
    """Holds that a recovery restored without their request. They can only be rejected."""

    def add(self, request_id: str, attempt: int, reason: str, has_text: bool) -> None:
        if has_text:
            self.holds.append(AttemptId(request_id, attempt))
            self.reasons[reason] += 1
        else:
            self.without_text.append(request_id)


@dataclass(slots=True)
class Outcomes:
    accepted: int = 0
    rejected: int = 0
    held: Counter[str] = field(default_factory=Counter)
    """Held again, by reason."""
    paused: int = 0
    """Waiting for their policy to be resumed."""
    waiting: int = 0


def _chunks(attempts: Attempts) -> Iterator[Attempts]:
    return (attempts[start : start + _AT_ONCE] for start in range(0, len(attempts), _AT_ONCE))


async def plan_ids(ledger: Ledger, request_ids: Iterable[str]) -> Plan:
    """Raises `NotDone` if any id is unknown, or in no state."""
    plan = Plan()
    wanted = list(dict.fromkeys(request_ids))
    found = {row.request_id: row for row in await request_summaries(ledger, request_ids=wanted)}
    for request_id in wanted:
        if (row := found.get(request_id)) is None:
            raise NotDone(f"There is no request {request_id}. Nothing was replayed.")
        state, attempt = only_state(request_id, row.states)
        if state == "held":
            plan.add(request_id, attempt, row.reason or "", row.has_text)
        elif state == "pending":
            plan.under_way.append(AttemptId(request_id, attempt))
        else:
            plan.closed.append(request_id)
    return plan


async def plan_matching(ledger: Ledger, wanted: Filter) -> Plan:
    plan = Plan()
    for row in await holds_to_replay(ledger, wanted=wanted):
        plan.add(*row)
    return plan


async def start_replays(
    ledger: Ledger,
    holds: Attempts,
    by: Signature,
    *,
    fresh: bool = False,
    on_progress: Callable[[int], object] = int,
) -> Attempts:
    """Gives the new attempts. A hold that someone else has acted on meanwhile is left alone."""
    if fresh:
        by.require_note("to ask the models again")
    details = orjson.dumps({"fresh": fresh}).decode()
    started: Attempts = []
    for chunk in _chunks(holds):
        started += await open_replays(ledger, attempts=chunk, fresh=fresh, by=by, details=details)
        on_progress(len(chunk))
    return started


async def replay(
    ledger: Ledger, request_ids: Iterable[str], by: Signature, *, fresh: bool = False
) -> Attempts:
    """Replay those of `request_ids` that are held. Gives the new attempts."""
    plan = await plan_ids(ledger, request_ids)
    return await start_replays(ledger, plan.holds, by, fresh=fresh)


async def follow(ledger: Ledger, attempts: Attempts) -> AsyncGenerator[Outcomes, None]:
    """The count so far, again and again until none is waiting."""
    outcomes = Outcomes(waiting=len(attempts))
    waiting = attempts
    while True:
        undecided: Attempts = []
        looked_at = 0
        for chunk in _chunks(waiting):
            before = len(undecided)
            for row in await replay_outcomes(ledger, attempts=chunk):
                if row.type == "accepted":
                    outcomes.accepted += 1
                elif row.type == "rejected":
                    outcomes.rejected += 1
                elif row.type == "held":
                    outcomes.held[row.reason or ""] += 1
                elif row.parked:
                    outcomes.paused += 1
                else:
                    undecided.append(AttemptId(row.request_id, row.attempt))
            looked_at += len(chunk)
            # Workers take replays in order, so there is little to learn past an untouched chunk.
            if len(undecided) - before == len(chunk):
                break
        waiting = undecided + waiting[looked_at:]
        outcomes.waiting = len(waiting)
        yield outcomes
        if not waiting:
            return
        await anyio.sleep(_POLL_S)
