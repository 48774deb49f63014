"""The state of a deployment at a glance."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from tallygate_ops.operators.policies import split_policies
from tallygate_ops.operators.queue import list_holds
from tallygate_ops.operators.waiting import WaitingRequest, oldest_waiting, worker_statuses
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.holds import ReasonCount, StoredHold, count_holds
from tallygate_worker.ledger.policies import Pause, paused_policies
from tallygate_worker.ledger.queue import count_pending
from tallygate_worker.ledger.refusals import count_refusals
from tallygate_worker.ledger.search import Filter, decisions_by_hour

_HOUR = timedelta(hours=1)
_OLDEST_WAITING = 5


@dataclass(frozen=True, slots=True)
class Period:
    start: datetime
    decisions: Counter[str] = field(default_factory=Counter)
    """By type."""


@dataclass(frozen=True, slots=True)
class Overview:
    periods: list[Period]
    reasons: list[ReasonCount]
    oldest: StoredHold | None
    refusals: int
    pending: dict[str, int]
    """`live`, `replays` and `parked`."""
    pauses: list[Pause]
    workers: int
    waiting: dict[str, str]
    """Each endpoint or service that some worker is waiting for, with the cause."""
    oldest_waiting: list[WaitingRequest]
    warnings: list[str]
    """Where the rules in force may not be the ones that were meant."""

    @property
    def holds(self) -> int:
        return sum(count.holds for count in self.reasons)


async def _periods(ledger: Ledger, count: int, length: timedelta) -> list[Period]:
    now = datetime.now(UTC)
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    first = midnight + ((now - midnight) // length - count + 1) * length
    periods = [Period(first + number * length) for number in range(count)]
    for hour, kind, decisions in await decisions_by_hour(ledger, since=first):
        periods[min((hour - first) // length, count - 1)].decisions[kind] += decisions
    return periods


def _warnings(statuses: list[dict[str, Any]], split: list[str]) -> Iterator[str]:
    for error in sorted({error for each in statuses if (error := each.get("config_error"))}):
        yield f"A worker keeps its earlier policies, since its file does not load: {error}"
    for name in split:
        yield f"Workers differ on the policy {name}. See `tallygate policies`."


async def load_overview(ledger: Ledger, *, periods: int = 24, hours_each: int = 1) -> Overview:
    async with ledger.snapshot() as snapshot:
        statuses = await worker_statuses(snapshot)
        return Overview(
            periods=await _periods(snapshot, periods, hours_each * _HOUR),
            reasons=await count_holds(snapshot, wanted=Filter()),
            oldest=next(iter(await list_holds(snapshot, Filter(), limit=1)), None),
            refusals=await count_refusals(snapshot),
            pending=await count_pending(snapshot),
            pauses=await paused_policies(snapshot),
            workers=len(statuses),
            waiting={name: cause for each in statuses for name, cause in each["waiting"].items()},
            oldest_waiting=await oldest_waiting(snapshot, _OLDEST_WAITING),
            warnings=list(_warnings(statuses, await split_policies(snapshot))),
        )
