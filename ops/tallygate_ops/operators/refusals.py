"""Records that never became requests. Dismissing one only takes it off the list."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from tallygate import Refused
from tallygate_ops.operators.acting import NotDone, Signature
from tallygate_ops.operators.damage import decoding
from tallygate_ops.operators.filters import EARLIEST
from tallygate_ops.operators.queue import PAGE
from tallygate_worker.ledger.database import Ledger, columns

Place = tuple[int, int]
"""A partition of the request topic, and an offset in it."""


@dataclass(frozen=True, slots=True)
class Refusal:
    event: Refused
    dismissed_at: datetime | None

    @property
    def record(self) -> str:
        return f"{self.event.partition}:{self.event.offset}"


def read_place(text: str) -> Place:
    partition, _, offset = text.partition(":")
    if not (partition.isdecimal() and offset.isdecimal() and len(text) < 30):
        raise NotDone(f"{text!r} is not a record's place. Give PARTITION:OFFSET, such as 0:1042.")
    return int(partition), int(offset)


async def stream_refusals(
    ledger: Ledger, *, reason: str | None = None, dismissed_too: bool = False, page: int = PAGE
) -> AsyncIterator[list[Refusal]]:
    """Oldest first."""
    after = EARLIEST, 0, 0
    while rows := await ledger.fetch("open_refusals", dismissed_too, reason, *after, page):
        with decoding("a refusal's event"):
            found = [
                Refusal(Refused.model_validate_json(r["event"]), r["dismissed_at"]) for r in rows
            ]
        yield found
        after = rows[-1]["refused_at"], rows[-1]["partition"], rows[-1]["offset"]


async def count_refusals(ledger: Ledger) -> int:
    return int(await ledger.value("count_refusals"))


async def dismiss(
    ledger: Ledger, places: Sequence[Place] | None, by: Signature, *, reason: str | None = None
) -> int:
    """`None` stands for every place. Gives how many had not been dismissed before."""
    named = [None, None] if places is None else columns(list(places), 2)
    for partition, offset in await ledger.fetch("unknown_refusals", *named):
        raise NotDone(f"No record at {partition}:{offset} was refused. Nothing was dismissed.")
    return int(await ledger.value("dismiss_refusals", *named, reason, *by.columns()))
