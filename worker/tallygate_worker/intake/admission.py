"""Write a batch of Kafka records to the ledger, as pending requests or refusals."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple
from uuid import UUID

from aiokafka import ConsumerRecord

from tallygate.events import RefusalReason, Refused
from tallygate.requests import InvalidRequest
from tallygate_worker.intake.records import (
    body_of,
    payload_hash,
    refusal_id,
    request_in,
    traceparent_of,
)
from tallygate_worker.kafka.batches import LONGEST_KEY_BYTES
from tallygate_worker.ledger import intake
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.events import Attempt
from tallygate_worker.ledger.intake import NewRefusal, NewRequest, Stretch, Written
from tallygate_worker.ledger.queue import LEASE_S
from tallygate_worker.telemetry import metrics
from tallygate_worker.telemetry.logs import log

_CONFLICT = (
    "A request with this id and other content was received before, and stands. "
    "Send a correction under a new request_id."
)


class Admitted(NamedTuple):
    leased: list[Attempt]
    refused: bool
    contiguous: bool
    """False if the ledger lacks records from before this batch, which must then be read again."""


class Admission:
    def __init__(self, ledger: Ledger, *, prefix: str, worker_id: UUID) -> None:
        self._ledger = ledger
        self._prefix = prefix
        self._write = partial(intake.admit, ledger, worker=worker_id, lease_s=LEASE_S)

    async def admit(
        self, records: Sequence[ConsumerRecord], stretches: list[Stretch], *, lease: int
    ) -> Admitted:
        """Up to `lease` of the new requests are leased to this worker as they are written."""
        valid, refusals = [], []
        firsts: dict[str, tuple[ConsumerRecord, Attempt]] = {}
        for record in records:
            try:
                request = request_in(record)
            except InvalidRequest as error:
                refusals.append(self._refusal(record, "invalid_request", error.request_id, error))
                continue
            size = len(record.value)
            attempt = Attempt(request, request.content_hash(), traceparent_of(record), size=size)
            valid.append((record, attempt))
            firsts.setdefault(request.request_id, (record, attempt))

        new = list(firsts.values())
        requests = [_new_request(*each, leased=place < lease) for place, each in enumerate(new)]
        covered = stretches if len(new) == len(valid) else []
        written = await self._write(
            requests=requests, refusals=refusals, stretches=covered, known=[]
        )
        admitted, refused = set(written.admitted), _report(refusals, written)
        if len(admitted) < len(valid):
            # All that the first write did is checked or repeated: a failover may have undone it.
            hashes = await intake.request_hashes(self._ledger, request_ids=list(firsts))
            if len(hashes) < len(firsts):
                return Admitted([], refused > 0, contiguous=False)
            refusals += [
                self._refusal(record, "request_conflict", attempt.request.request_id, _CONFLICT)
                for record, attempt in valid
                if hashes[attempt.request.request_id] != attempt.request_hash
            ]
            written = await self._write(
                requests=[], refusals=refusals, stretches=stretches, known=list(firsts)
            )
            refused += _report(refusals, written)

        metrics.RECORDS.labels("admitted").inc(len(admitted))
        metrics.RECORDS.labels("duplicate").inc(len(records) - len(admitted) - refused)
        leased = [each for _, each in new[:lease] if each.request.request_id in admitted]
        return Admitted(leased, refused > 0, written.moved)

    def _refusal(
        self, record: ConsumerRecord, reason: RefusalReason, request_id: str | None, detail: object
    ) -> NewRefusal:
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
        text = event.to_json().decode()
        return NewRefusal(event, text, payload_hash(record), key, traceparent_of(record))


def _new_request(record: ConsumerRecord, attempt: Attempt, *, leased: bool) -> NewRequest:
    request = attempt.request
    about = request.request_id, attempt.request_hash, request.policy, request.document_id
    return NewRequest(*about, attempt.traceparent, body_of(record), leased)


def _report(refusals: list[NewRefusal], written: Written) -> int:
    """Log and count those that had not been refused before."""
    new = set(written.refused)
    for event in (each.event for each in refusals):
        if (event.partition, event.offset) in new:
            metrics.RECORDS.labels(event.reason).inc()
            fields = {"request_id", "reason", "detail", "partition", "offset"}
            log.warning("refused", **event.model_dump(include=fields))
    return len(new)
