"""The steps of a recovery, in the order in which its one transaction runs them."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from tallygate_worker.ledger.database import Ledger, query
from tallygate_worker.ledger.outbox import Marker


class PublishedEvent(NamedTuple):
    event_id: str
    type: str
    request_id: str | None
    reason: str | None
    decided_at: datetime
    event: str
    oldest: bool
    attempt: int | None = None
    pipeline_version: str | None = None
    request_hash: bytes | None = None
    policy: str | None = None
    document_id: str | None = None
    row_ids: str | None = None
    partition: int | None = None
    offset: int | None = None


class FoundRecord(NamedTuple):
    event_id: str
    payload_hash: bytes
    request_id: str | None = None
    request_hash: bytes | None = None
    policy: str | None = None
    document_id: str | None = None
    traceparent: str | None = None
    body: str | None = None


@dataclass(slots=True)
class Recovery:
    accepted: int
    held: int
    rejected: int
    refused: int
    withdrawn: list[str]
    holds_without_text: int
    cause: str | None = None
    rows_spent: int = 0
    republished: int = 0


@query
async def recovery_begin(ledger: Ledger) -> None: ...
@query
async def recovery_add_published(ledger: Ledger, *, events: list[PublishedEvent]) -> None: ...
@query
async def recovery_compare(ledger: Ledger) -> None: ...
@query
async def recovery_gaps_covered(ledger: Ledger) -> int: ...
@query
async def recovery_wanted(ledger: Ledger) -> set[str]: ...
@query
async def recovery_refused_places(ledger: Ledger) -> set[tuple[int, int]]: ...
@query
async def recovery_add_found(ledger: Ledger, *, records: list[FoundRecord]) -> None: ...
@query
async def recovery_withdraw(ledger: Ledger) -> None: ...
@query
async def recovery_forks(ledger: Ledger) -> list[str]: ...
@query
async def recovery_republish(ledger: Ledger, *, expired: bool) -> int: ...
@query
async def recovery_spend(ledger: Ledger) -> int: ...
@query
async def recovery_restore(ledger: Ledger) -> None: ...
@query
async def recovery_summary(ledger: Ledger) -> Recovery: ...
@query
async def recovery_read_again(ledger: Ledger, *, other_offsets: bool) -> None: ...
@query
async def recovery_set_batch(ledger: Ledger, *, last: Marker) -> None: ...
