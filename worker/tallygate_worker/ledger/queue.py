"""The requests that wait for a decision, and workers' leases on them."""

from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from tallygate_worker.ledger.database import Ledger, query

LEASE_S = 10
_COUNTED_EXACTLY = 20_000


class Lease(NamedTuple):
    request_id: str
    attempt: int
    fresh: bool
    age_s: float


class Leased(NamedTuple):
    request_id: str
    request_hash: bytes
    traceparent: str | None
    body: str


class Wait(NamedTuple):
    request_id: str
    policy: str
    delay_s: float
    cause: str | None


class Waiting(NamedTuple):
    since: datetime
    request_id: str
    attempt: int = 0
    policy: str = ""
    document_id: str = ""
    live: bool = True
    waits_for: str | None = None
    paused: bool = False
    taken: bool = False


@query
async def lease_requests(
    ledger: Ledger,
    *,
    worker: UUID,
    live: bool,
    most: int,
    most_bytes: int,
    lease_s: float = LEASE_S,
) -> list[Lease]: ...
@query
async def leased_requests(ledger: Ledger, *, request_ids: list[str]) -> list[Leased]: ...
@query
async def renew(
    ledger: Ledger, *, worker: UUID, request_ids: list[str], lease_s: float = LEASE_S
) -> None: ...
@query
async def postpone(ledger: Ledger, *, worker: UUID, waits: list[Wait]) -> None: ...
@query
async def unpark(ledger: Ledger, *, policy: str) -> int: ...
@query
async def count_unleased(ledger: Ledger, *, most: int) -> int: ...
@query
async def count_pending(ledger: Ledger) -> dict[str, int]: ...
@query
async def waiting_requests(
    ledger: Ledger, *, request_id: str | None, after: Waiting, limit: int
) -> list[Waiting]: ...
@query
async def requested_documents(ledger: Ledger, *, policies: list[str], limit: int) -> list[str]: ...
@query
async def count_paused_policies(ledger: Ledger) -> int: ...
@query
async def queue_gauges(ledger: Ledger, *, most: int) -> list[tuple[str, float, float]]: ...


async def read_gauges(ledger: Ledger) -> dict[str, float]:
    values: dict[str, float] = {"tallygate_paused_policies": await count_paused_policies(ledger)}
    for name, size, age_s in await queue_gauges(ledger, most=_COUNTED_EXACTLY):
        values |= {f"tallygate_{name}_size": size, f"tallygate_{name}_oldest_seconds": age_s}
    return values
