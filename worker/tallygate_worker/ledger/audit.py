"""Reading the whole ledger, a piece at a time."""

from tallygate_worker.ledger.database import Ledger, query
from tallygate_worker.ledger.refusals import RecordPlace, StoredRefusal


@query
async def audit_stretch(
    ledger: Ledger, *, after: str, most: int, most_bytes: int
) -> str | None: ...
@query
async def audit_refusals(
    ledger: Ledger, *, after: StoredRefusal, limit: int
) -> list[StoredRefusal]: ...
@query
async def audit_outbox(ledger: Ledger, *, after: int, limit: int) -> dict[int, str]: ...
@query
async def audit_latecomers(
    ledger: Ledger, *, request_ids: list[str], places: list[RecordPlace]
) -> list[str]: ...
@query
async def audit_size(ledger: Ledger) -> int: ...
