"""The marker: the record in each transaction that says which batch Kafka has committed."""

from contextlib import AbstractAsyncContextManager
from uuid import UUID

import anyio
import orjson
from aiokafka import AIOKafkaProducer, TopicPartition

from tallygate._io import kafka_clients
from tallygate._io.kafka_settings import Kafka
from tallygate_worker.errors import Diverged
from tallygate_worker.ledger.outbox import Marker

KEY = b"marker"
TRANSACTION_TIMEOUT_S = 10
_PROBE_KEY = b"probe"
# Longer than a transaction can stay open, since an open one hides everything after it.
_TIMEOUT_S = 30


def fencing_producer(kafka: Kafka) -> AbstractAsyncContextManager[AIOKafkaProducer]:
    """The one producer that may write events: starting it fences the last."""
    return kafka_clients.producer(
        kafka,
        transactional_id=kafka.topics.transactional_id,
        transaction_timeout_ms=TRANSACTION_TIMEOUT_S * 1000,
        request_timeout_ms=TRANSACTION_TIMEOUT_S * 1000 // 2,
        retry_backoff_ms=10,
        max_batch_size=256 * 1024,
        metadata_max_age_ms=30_000,
    )


def _parse(record: bytes | None, topic: str) -> Marker:
    try:
        fields = orjson.loads(record or b"")
        return Marker(UUID(fields["ledger_id"]), int(fields["batch"]), UUID(fields["batch_id"]))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Diverged(
            f"Something other than Tallygate wrote the last marker in {topic}. Delete that topic, "
            "then run `tallygate migrate` and `tallygate recover`."
        ) from None


async def probe(producer: AIOKafkaProducer, settings: Kafka) -> int:
    """An offset past every marker that earlier producers committed.

    It is found by writing. A broker that is cut off from its cluster still answers reads, with an
    end that is out of date, and the batch after that end would be sent twice.
    """
    if (offset := await _write(producer, settings, _PROBE_KEY, b"")) < 0:
        raise kafka_clients.KafkaError("a write that was resent was answered with no offset")
    return offset


async def write_marker(producer: AIOKafkaProducer, settings: Kafka, marker: Marker) -> None:
    """A batch without events."""
    await _write(producer, settings, KEY, marker.to_json())


async def _write(producer: AIOKafkaProducer, settings: Kafka, key: bytes, value: bytes) -> int:
    with anyio.fail_after(TRANSACTION_TIMEOUT_S):
        await producer.begin_transaction()
        written = await producer.send_and_wait(settings.topics.marker, value, key, 0)
        await producer.commit_transaction()
    return int(written.offset)


async def read_marker(settings: Kafka, end: int) -> Marker | None:
    """The last marker committed below the offset `end`, or a later one."""
    partition = TopicPartition(settings.topics.marker, 0)
    with anyio.fail_after(_TIMEOUT_S):
        async with kafka_clients.consumer(settings, fetch_max_wait_ms=50) as consumer:
            consumer.assign([partition])
            first = (await consumer.beginning_offsets([partition]))[partition]
            start, reach = end, 64
            while start > first:
                start, reach = max(first, end - reach), reach * 16
                consumer.seek(partition, start)
                markers = []
                while await consumer.position(partition) < end:
                    records = (await consumer.getmany(timeout_ms=20)).get(partition, [])
                    markers += [record.value for record in records if record.key == KEY]
                if markers:
                    return _parse(markers[-1], partition.topic)
    return None
