"""Finding and counting past decisions."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from tallygate_worker.ledger.database import Ledger, query

EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = datetime(9000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Filter:
    """All of the fields that are given must match. `since` is inclusive and `until` is not."""

    reasons: tuple[str, ...] = ()
    policy: str | None = None
    document_id: str | None = None
    pipeline_version: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    proposed: bool = False
    """Only holds that wait for a second operator."""
    type: str | None = None
    """Only decisions of this type."""

    @property
    def any_reason(self) -> list[str] | None:
        return list(self.reasons) or None

    @property
    def start(self) -> datetime:
        return self.since or EARLIEST

    @property
    def end(self) -> datetime:
        return self.until or LATEST


class Found(NamedTuple):
    decided_at: datetime
    request_id: str
    event: str


@dataclass(frozen=True, slots=True)
class OutcomeCount:
    type: str
    reason: str | None
    decisions: int


@query
async def search_decisions(
    ledger: Ledger, *, wanted: Filter, before: Found, limit: int
) -> list[Found]: ...
@query
async def search_document(
    ledger: Ledger, *, wanted: Filter, before: Found, limit: int
) -> list[Found]: ...
@query
async def count_decisions(ledger: Ledger, *, wanted: Filter) -> list[OutcomeCount]: ...
@query
async def count_document(ledger: Ledger, *, wanted: Filter) -> list[OutcomeCount]: ...
@query
async def decisions_by_hour(
    ledger: Ledger, *, since: datetime
) -> list[tuple[datetime, str, int]]: ...
