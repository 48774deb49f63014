"""Requests that are in the ledger without a decision, and why."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import orjson

from tallygate_ops.operators.queue import PAGE
from tallygate_worker.ledger import queue, workers
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.search import EARLIEST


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
    return [orjson.loads(status) for status in await workers.live_workers(ledger)]


def _why(row: queue.Waiting, statuses: list[dict[str, Any]]) -> str:
    if row.paused:
        return "its policy is paused"
    if not statuses:
        return "no worker is running"
    if row.waits_for:
        return f"{row.waits_for}{'; it is being tried again' if row.taken else ''}"
    models = [
        [f"{name} is down: {cause}" for name, cause in each["waiting"].items() if "model " in name]
        for each in statuses
    ]
    if all(models):
        return models[0][0]
    if row.taken:
        return "it is being judged"
    return "it is next in line" if row.live else "replays go after live requests"


async def stream_waiting(
    ledger: Ledger, *, request_id: str | None = None, page: int = PAGE
) -> AsyncIterator[list[WaitingRequest]]:
    """Oldest first."""
    statuses = await worker_statuses(ledger)
    after = queue.Waiting(EARLIEST, "")
    while rows := await queue.waiting_requests(
        ledger, request_id=request_id, after=after, limit=page
    ):
        yield [
            WaitingRequest(
                r.request_id, r.attempt, r.policy, r.document_id, r.since, _why(r, statuses)
            )
            for r in rows
        ]
        after = rows[-1]


async def oldest_waiting(
    ledger: Ledger, limit: int, *, request_id: str | None = None
) -> list[WaitingRequest]:
    return await anext(stream_waiting(ledger, request_id=request_id, page=limit), [])
