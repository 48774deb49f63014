"""Copy what a recovery needs from Kafka into its working tables."""

from contextlib import suppress
from typing import Any

import orjson
from aiokafka import ConsumerRecord, TopicPartition

from tallygate._io.kafka_settings import Kafka
from tallygate.events import Accepted, Refused, read_event
from tallygate.requests import InvalidRequest
from tallygate_ops.event_topics import event_offsets, read_records
from tallygate_ops.operators.acting import NotDone
from tallygate_worker.intake.records import (
    body_of,
    payload_hash,
    refusal_id,
    request_in,
    traceparent_of,
)
from tallygate_worker.kafka.offsets import read_offsets
from tallygate_worker.ledger import recovery
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.recovery import FoundRecord, PublishedEvent


def _published(record: ConsumerRecord, *, oldest: bool) -> PublishedEvent:
    """Raises `ValueError`."""
    event = read_event(record.value or b"")
    reason = None if isinstance(event, Accepted) else event.reason
    text = record.value.decode()
    common = event.event_id, event.type, event.request_id, reason, event.decided_at, text, oldest
    if isinstance(event, Refused):
        return PublishedEvent(*common, partition=event.partition, offset=event.offset)
    rows = event.rows + event.minus_rows if isinstance(event, Accepted) else []
    about = bytes.fromhex(event.request_hash), event.policy, event.document_id
    decided = event.attempt, event.pipeline_version, *about, orjson.dumps(rows).decode()
    return PublishedEvent(*common, *decided)


async def copy_events(ledger: Ledger, kafka: Kafka, *, accept_gaps: bool) -> list[str]:
    """Gives the partitions from which events have expired."""
    ranges = await event_offsets(kafka)
    expired = {partition for partition, offsets in ranges.items() if offsets.start}
    unseen = set(expired)

    async def take(records: list[ConsumerRecord]) -> None:
        rows = []
        for record in records:
            partition = TopicPartition(record.topic, record.partition)
            try:
                rows.append(_published(record, oldest=partition in unseen))
            except ValueError:
                if not accept_gaps:
                    raise NotDone(
                        f"The record at offset {record.offset} of {record.topic}, partition "
                        f"{record.partition}, is not an event that this version can read. Look at "
                        "it; if it paid nothing, pass it over with --accept-gaps."
                    ) from None
            else:
                unseen.discard(partition)
        await recovery.recovery_add_published(ledger, events=rows)

    await read_records(kafka, ranges, take)
    return sorted(f"{topic}[{number}]" for topic, number in expired)


async def copy_requests(ledger: Ledger, kafka: Kafka) -> None:
    """Events hold no text, so the request topic is searched for those that need theirs."""
    wanted = await recovery.recovery_wanted(ledger)
    refused = await recovery.recovery_refused_places(ledger)

    async def take(records: list[ConsumerRecord]) -> None:
        rows = []
        for record in records:
            about: tuple[Any, ...] = ()
            with suppress(InvalidRequest):
                if wanted and (request := request_in(record)).request_id in wanted:
                    about = request.request_id, request.content_hash(), request.policy
                    about += request.document_id, traceparent_of(record), body_of(record)
            if about or (record.partition, record.offset) in refused:
                event_id = refusal_id(kafka.topic_prefix, record)
                rows.append(FoundRecord(event_id, payload_hash(record), *about))
        await recovery.recovery_add_found(ledger, records=rows)

    if wanted or refused:
        await read_records(kafka, await read_offsets(kafka, [kafka.topics.requests]), take)
