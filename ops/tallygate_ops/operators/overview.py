"""The state of a deployment at a glance."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from tallygate_ops.operators.filters import Filter
from tallygate_ops.operators.pausing import Pause, list_pauses
from tallygate_ops.operators.queue import OpenHold, ReasonCount, count_holds, list_holds
from tallygate_ops.operators.refusals import count_refusals
from tallygate_ops.operators.transactions import snapshot
from tallygate_ops.operators.waiting import WaitingRequest, oldest_waiting, worker_statuses
from tallygate_worker.ledger.database import Ledger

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
    oldest: OpenHold | None
    refusals: int
    pending: dict[str, int]
    """`live`, `replays` and `parked`."""
    pauses: list[Pause]
    workers: int
    waiting: dict[str, str]
    """Each endpoint or service that some worker is waiting for, with the cause."""
    oldest_waiting: list[WaitingRequest]
    config_errors: list[str]
    """Why some worker has not taken up its edited file."""

    @property
    def holds(self) -> int:
        return sum(count.holds for count in self.reasons)


async def _periods(ledger: Ledger, count: int, length: timedelta) -> list[Period]:
    now = datetime.now(UTC)
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    first = midnight + ((now - midnight) // length - count + 1) * length
    periods = [Period(first + number * length) for number in range(count)]
    for hour, kind, decisions in await ledger.fetch("decisions_by_hour", first):
        periods[min((hour - first) // length, count - 1)].decisions[kind] += decisions
    return periods


async def load_overview(ledger: Ledger, *, periods: int = 24, hours_each: int = 1) -> Overview:
    async with snapshot(ledger) as moment:
        statuses = await worker_statuses(moment)
        return Overview(
            periods=await _periods(moment, periods, hours_each * _HOUR),
            reasons=await count_holds(moment, Filter()),
            oldest=next(iter(await list_holds(moment, Filter(), limit=1)), None),
            refusals=await count_refusals(moment),
            pending=dict((await moment.fetch("count_pending"))[0]),
            pauses=await list_pauses(moment),
            workers=len(statuses),
            waiting={name: cause for each in statuses for name, cause in each["waiting"].items()},
            oldest_waiting=await oldest_waiting(moment, _OLDEST_WAITING),
            config_errors=sorted({error for s in statuses if (error := s.get("config_error"))}),
        )
