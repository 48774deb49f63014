"""Removing text from the ledger."""

from datetime import datetime

from tallygate_worker.ledger.database import Ledger, query


@query
async def prunable_requests(
    ledger: Ledger, *, after: str, closed_before: datetime, limit: int
) -> tuple[str | None, list[str]]: ...
@query
async def erase_requests(ledger: Ledger, *, request_ids: list[str]) -> list[str]: ...
@query
async def erase_descriptions(ledger: Ledger, *, document_id: str) -> int: ...
@query
async def count_source_rows(ledger: Ledger, *, document_id: str) -> tuple[int, int]: ...
