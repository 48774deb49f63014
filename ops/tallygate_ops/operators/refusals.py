"""Records that never became requests. Dismissing one only takes it off the list."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime

from tallygate import Refused
from tallygate_ops.operators.acting import NotDone, Signature
from tallygate_ops.operators.damage import decoding
from tallygate_ops.operators.queue import PAGE
from tallygate_worker.ledger import refusals
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.refusals import RecordPlace, StoredRefusal
from tallygate_worker.ledger.search import EARLIEST


@dataclass(frozen=True, slots=True)
class Refusal:
    event: Refused
    dismissed_at: datetime | None

    @property
    def record(self) -> str:
        return f"{self.event.partition}:{self.event.offset}"


def read_place(text: str) -> RecordPlace:
    partition, _, offset = text.partition(":")
    if not (partition.isdecimal() and offset.isdecimal() and len(text) < 30):
        raise NotDone(f"{text!r} is not a record's place. Give PARTITION:OFFSET, such as 0:1042.")
    return RecordPlace(int(partition), int(offset))


async def stream_refusals(
    ledger: Ledger, *, reason: str | None = None, dismissed_too: bool = False, page: int = PAGE
) -> AsyncIterator[list[Refusal]]:
    """Oldest first."""
    after = StoredRefusal(EARLIEST)
    while rows := await refusals.open_refusals(
        ledger, dismissed_too=dismissed_too, reason=reason, after=after, limit=page
    ):
        with decoding("a refusal's event"):
            found = [Refusal(Refused.model_validate_json(r.event), r.dismissed_at) for r in rows]
        yield found
        after = rows[-1]


async def dismiss(
    ledger: Ledger, places: list[RecordPlace] | None, by: Signature, *, reason: str | None = None
) -> int:
    """`None` stands for every place. Gives how many had not been dismissed before."""
    for partition, offset in await refusals.unknown_refusals(ledger, places=places or []):
        raise NotDone(f"No record at {partition}:{offset} was refused. Nothing was dismissed.")
    return await refusals.dismiss_refusals(
        ledger, places=places or [], every_place=places is None, reason=reason, by=by
    )
