"""Events that wait to be published, the batches that they go in, and the publisher's lease."""

from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

import orjson

from tallygate_worker.ledger.database import Ledger, query


class Batches(NamedTuple):
    """The ledger's side of the history. A batch is stamped, sent, and then cleared."""

    ledger_id: UUID
    cleared: int
    cleared_id: UUID | None
    stamped: int
    stamped_id: UUID


@dataclass(frozen=True, slots=True)
class Marker:
    """Names one batch. Kafka gets it in the same transaction as the batch's events."""

    ledger_id: UUID
    batch: int
    batch_id: UUID

    def to_json(self) -> bytes:
        fields = {"ledger_id": self.ledger_id, "batch": self.batch, "batch_id": self.batch_id}
        return orjson.dumps(fields, default=str)


class Outgoing(NamedTuple):
    type: str
    key: bytes | None
    traceparent: str | None
    event: bytes


@query
async def lease_publisher(ledger: Ledger, *, worker: UUID, lease_s: float) -> bool: ...
@query
async def resign_publisher(ledger: Ledger, *, worker: UUID) -> None: ...
@query
async def batches(ledger: Ledger) -> Batches: ...
@query
async def advance(
    ledger: Ledger, *, last: Marker, most: int, most_bytes: int
) -> tuple[int, UUID] | None: ...
@query
async def stamped_events(ledger: Ledger, *, last: Marker) -> list[Outgoing]: ...
