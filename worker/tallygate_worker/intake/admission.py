"""Write a batch of Kafka records to the ledger, as pending requests or refusals."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import asyncpg
from aiokafka import ConsumerRecord

from tallygate._io.trace_context import TRACEPARENT
from tallygate.events import RefusalReason, Refused
from tallygate.requests import MAX_RECORD_BYTES, InvalidRequest, Request, read_request
from tallygate_worker.kafka.batches import LONGEST_KEY_BYTES, Oversized
from tallygate_worker.ledger.database import Ledger, columns
from tallygate_worker.ledger.decisions import Attempt, event_id
from tallygate_worker.telemetry import metrics
from tallygate_worker.telemetry.logs import log

_CONFLICT = (
    "A request with this id and other content was received before, and stands. "
    "Send a correction under a new request_id."
)
_is_traceparent = re.compile(TRACEPARENT.encode()).fullmatch

Stretches = Mapping[int, tuple[int, int]]
"""For each partition, the offset at which a batch starts and the one after its last record."""


@dataclass(slots=True)
class Admitted:
    claimed: list[Attempt]
    refused: bool
    contiguous: bool
    """False if the ledger lacks records from before this batch, which must then be read again."""


@dataclass(slots=True)
class _Refusal:
    event: Refused
    payload_hash: bytes
    key: bytes | None
    traceparent: str | None


def request_in(record: ConsumerRecord) -> Request:
    """Raises `InvalidRequest`."""
    if isinstance(record, Oversized):
        size = record.serialized_value_size
        raise InvalidRequest(f"the record is {size} bytes; the limit is {MAX_RECORD_BYTES}")
    return read_request(record.value)


def payload_hash(record: ConsumerRecord) -> bytes:
    if isinstance(record, Oversized):
        return record.value_sha256
    return hashlib.sha256(record.value or b"").digest()


def refusal_id(prefix: str, record: ConsumerRecord) -> str:
    return event_id(prefix, record.partition, record.offset, payload_hash(record).hex())


def body_of(record: ConsumerRecord) -> str:
    return str(record.value.decode().removeprefix("\ufeff"))


def traceparent_of(record: ConsumerRecord) -> str | None:
    for name, value in record.headers:
        if name == "traceparent" and value and _is_traceparent(value):
            return str(value.decode())
    return None


class Admission:
    def __init__(self, ledger: Ledger, *, prefix: str, worker_id: UUID, lease_s: float) -> None:
        self._ledger = ledger
        self._prefix = prefix
        self._claim = worker_id, lease_s

    async def admit(
        self, records: Sequence[ConsumerRecord], stretches: Stretches, *, claim: int
    ) -> Admitted:
        """Up to `claim` of the new requests are claimed for this worker as they are written."""
        read, refusals = [], []
        for record in records:
            try:
                read.append((record, request_in(record)))
            except InvalidRequest as error:
                refusals.append(self._refusal(record, "invalid_request", error.request_id, error))
        valid = [
            (
                record,
                Attempt(
                    request, request.content_hash(), traceparent_of(record), size=len(record.value)
                ),
            )
            for record, request in read
        ]
        firsts: dict[str, tuple[ConsumerRecord, Attempt]] = {}
        for each in valid:
            firsts.setdefault(each[1].request.request_id, each)

        new = list(firsts.values())
        result = await self._write(
            new, refusals, stretches if len(new) == len(valid) else {}, claim
        )
        admitted = set(result["admitted"])
        refused = self._report(refusals, result)
        if len(admitted) < len(valid):
            # All that the first write did is checked or repeated: a failover may have undone it.
            hashes = dict(map(tuple, await self._ledger.fetch("request_hashes", list(firsts))))
            if len(hashes) < len(firsts):
                return Admitted([], refused > 0, contiguous=False)
            refusals += self._conflicts(valid, hashes)
            result = await self._write([], refusals, stretches, 0, known=list(firsts))
            refused += self._report(refusals, result)

        metrics.RECORDS.labels("admitted").inc(len(admitted))
        metrics.RECORDS.labels("duplicate").inc(len(records) - len(admitted) - refused)
        claimed = [each for _, each in new[:claim] if each.request.request_id in admitted]
        return Admitted(claimed, refused > 0, result["moved"])

    def _conflicts(
        self, valid: list[tuple[ConsumerRecord, Attempt]], hashes: Mapping[str, bytes]
    ) -> list[_Refusal]:
        return [
            self._refusal(record, "request_conflict", attempt.request.request_id, _CONFLICT)
            for record, attempt in valid
            if hashes[attempt.request.request_id] != attempt.request_hash
        ]

    def _refusal(
        self, record: ConsumerRecord, reason: RefusalReason, request_id: str | None, detail: object
    ) -> _Refusal:
        event = Refused(
            event_id=refusal_id(self._prefix, record),
            decided_at=datetime.now(UTC),
            request_id=request_id,
            reason=reason,
            detail=str(detail),
            partition=record.partition,
            offset=record.offset,
        )
        key = request_id.encode() if request_id else record.key and record.key[:LONGEST_KEY_BYTES]
        return _Refusal(event, payload_hash(record), key, traceparent_of(record))

    async def _write(
        self,
        new: list[tuple[ConsumerRecord, Attempt]],
        refusals: list[_Refusal],
        stretches: Stretches,
        claim: int,
        known: Sequence[str] = (),
    ) -> asyncpg.Record:
        requests: list[tuple[Any, ...]] = [
            (
                attempt.request.request_id,
                attempt.request_hash,
                attempt.request.policy,
                attempt.request.document_id,
                attempt.traceparent,
                body_of(record),
                place < claim,
            )
            for place, (record, attempt) in enumerate(new)
        ]
        refused: list[tuple[Any, ...]] = [
            (
                each.event.partition,
                each.event.offset,
                each.payload_hash,
                each.event.request_id,
                each.event.reason,
                each.key,
                each.event.to_json().decode(),
                each.traceparent,
            )
            for each in refusals
        ]
        offsets = [(partition, *stretch) for partition, stretch in stretches.items()]
        [result] = await self._ledger.fetch(
            "admit",
            requests,
            *self._claim,
            *columns(refused, 8),
            *columns(offsets, 3),
            known,
        )
        return result

    @staticmethod
    def _report(refusals: list[_Refusal], result: asyncpg.Record) -> int:
        """Log and count those that had not been refused before."""
        new = set(zip(result["refused_partitions"], result["refused_offsets"], strict=True))
        for event in (each.event for each in refusals):
            if (event.partition, event.offset) in new:
                metrics.RECORDS.labels(event.reason).inc()
                fields = {"request_id", "reason", "detail", "partition", "offset"}
                log.warning("refused", **event.model_dump(include=fields))
        return len(new)
