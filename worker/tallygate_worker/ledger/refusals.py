"""Records that never became requests."""

from datetime import datetime
from typing import NamedTuple

from tallygate_worker.ledger.actions import Actor
from tallygate_worker.ledger.database import Ledger, query


class RecordPlace(NamedTuple):
    """In the request topic."""

    partition: int
    offset: int


class StoredRefusal(NamedTuple):
    refused_at: datetime
    partition: int = -1
    offset: int = -1
    payload_hash: bytes = b""
    dismissed_at: datetime | None = None
    event: str = ""


@query
async def open_refusals(
    ledger: Ledger, *, dismissed_too: bool, reason: str | None, after: StoredRefusal, limit: int
) -> list[StoredRefusal]: ...
@query
async def count_refusals(ledger: Ledger) -> int: ...
@query
async def unknown_refusals(ledger: Ledger, *, places: list[RecordPlace]) -> list[RecordPlace]: ...
@query
async def dismiss_refusals(
    ledger: Ledger, *, places: list[RecordPlace], every_place: bool, reason: str | None, by: Actor
) -> int: ...
