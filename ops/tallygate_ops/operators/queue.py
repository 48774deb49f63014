"""The open holds, oldest first."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime

from tallygate import exact_json
from tallygate_ops.operators.damage import Damaged, decoding
from tallygate_ops.operators.filters import EARLIEST, Filter
from tallygate_worker.ledger.database import Ledger

PAGE = 1000
Place = tuple[datetime, str]
"""A position in the queue, which stays valid when the hold that was there is closed."""
START: Place = (EARLIEST, "")


@dataclass(frozen=True, slots=True)
class OpenHold:
    request_id: str
    attempt: int
    reason: str
    held_at: datetime
    policy: str
    document_id: str
    pipeline_version: str
    proposed_by: str | None
    detail: str

    @property
    def place(self) -> Place:
        return self.held_at, self.request_id


@dataclass(frozen=True, slots=True)
class ReasonCount:
    reason: str
    holds: int
    oldest: datetime


async def list_holds(
    ledger: Ledger, wanted: Filter, *, limit: int, after: Place = START
) -> list[OpenHold]:
    rows = await ledger.fetch("open_holds", *wanted.parameters(), wanted.proposed, *after, limit)
    holds = []
    for fields in map(dict, rows):
        try:
            with decoding("this hold's event"):
                detail = exact_json.loads(fields.pop("event"))["detail"]
        except Damaged as error:  # The rest of the queue can still be worked.
            detail = str(error)
        holds.append(OpenHold(**fields, detail=detail))
    return holds


async def stream_holds(
    ledger: Ledger, wanted: Filter, *, page: int = PAGE
) -> AsyncIterator[list[OpenHold]]:
    after = START
    while holds := await list_holds(ledger, wanted, limit=page, after=after):
        yield holds
        after = holds[-1].place


async def count_holds(ledger: Ledger, wanted: Filter) -> list[ReasonCount]:
    """The commonest reason first."""
    rows = await ledger.fetch("holds_by_reason", *wanted.parameters(), wanted.proposed)
    return [ReasonCount(*row) for row in rows]
