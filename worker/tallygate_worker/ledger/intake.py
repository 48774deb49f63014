"""Writing the request topic's records to the ledger."""

from typing import NamedTuple
from uuid import UUID

from tallygate.events import Refused
from tallygate_worker.ledger.database import Ledger, query


class NewRequest(NamedTuple):
    request_id: str
    request_hash: bytes
    policy: str
    document_id: str
    traceparent: str | None
    body: str
    leased: bool


class NewRefusal(NamedTuple):
    event: Refused
    text: str
    payload_hash: bytes
    key: bytes | None
    traceparent: str | None


class Stretch(NamedTuple):
    """The offsets of one partition that a batch covers."""

    partition: int
    first: int
    next_offset: int


class Written(NamedTuple):
    admitted: list[str]
    refused: list[tuple[int, int]]
    """The partition and offset of each that had not been refused before."""
    moved: bool


@query
async def offsets_reached(ledger: Ledger) -> dict[int, int]: ...
@query
async def admit(
    ledger: Ledger,
    *,
    requests: list[NewRequest],
    refusals: list[NewRefusal],
    stretches: list[Stretch],
    known: list[str],
    worker: UUID,
    lease_s: float,
) -> Written: ...
@query
async def request_hashes(ledger: Ledger, *, request_ids: list[str]) -> dict[str, bytes]: ...
