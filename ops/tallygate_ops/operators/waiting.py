"""Requests that are in the ledger without a decision, and why."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import asyncpg
import orjson

from tallygate_ops.operators.filters import EARLIEST
from tallygate_ops.operators.queue import PAGE
from tallygate_worker.ledger.database import Ledger

_COLUMNS = ("request_id", "attempt", "policy", "document_id", "since")


@dataclass(frozen=True, slots=True)
class WaitingRequest:
    request_id: str
    attempt: int
    policy: str
    document_id: str
    since: datetime
    why: str


async def worker_statuses(ledger: Ledger) -> list[dict[str, Any]]:
    """What each live worker says of itself."""
    return [orjson.loads(status) for (status,) in await ledger.fetch("live_workers")]


def _why(row: asyncpg.Record, statuses: list[dict[str, Any]]) -> str:
    if row["paused"]:
        return "its policy is paused"
    if not statuses:
        return "no worker is running"
    if row["waits_for"]:
        return f"{row['waits_for']}{'; it is being tried again' if row['taken'] else ''}"
    models = [
        [f"{name} is down: {cause}" for name, cause in each["waiting"].items() if "model " in name]
        for each in statuses
    ]
    if all(models):
        return models[0][0]
    if row["taken"]:
        return "it is being judged"
    return "it is next in line" if row["live"] else "replays go after live requests"


async def stream_waiting(
    ledger: Ledger, *, request_id: str | None = None, page: int = PAGE
) -> AsyncIterator[list[WaitingRequest]]:
    """Oldest first."""
    statuses = await worker_statuses(ledger)
    after = EARLIEST, ""
    while rows := await ledger.fetch("waiting_requests", request_id, *after, page):
        yield [
            WaitingRequest(**{name: row[name] for name in _COLUMNS}, why=_why(row, statuses))
            for row in rows
        ]
        after = rows[-1]["since"], rows[-1]["request_id"]


async def oldest_waiting(
    ledger: Ledger, limit: int, *, request_id: str | None = None
) -> list[WaitingRequest]:
    return await anext(stream_waiting(ledger, request_id=request_id, page=limit), [])
