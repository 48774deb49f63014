"""The console's tokens and logins. Only hashes are stored."""

from datetime import datetime, timedelta

from tallygate_worker.ledger.database import Ledger, query


@query
async def add_operator(ledger: Ledger, *, operator: str, token_hash: bytes) -> None: ...
@query
async def remove_operator(ledger: Ledger, *, operator: str) -> bool: ...
@query
async def list_operators(ledger: Ledger) -> dict[str, datetime]: ...
@query
async def log_in(
    ledger: Ledger, *, token_hash: bytes, cookie_hash: bytes, lasts: timedelta
) -> str | None: ...
@query
async def logged_in(ledger: Ledger, *, cookie_hash: bytes) -> str | None: ...
@query
async def log_out(ledger: Ledger, *, cookie_hash: bytes) -> None: ...
