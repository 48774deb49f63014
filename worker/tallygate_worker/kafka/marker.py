"""The marker: the record in each transaction that says which batch Kafka has committed."""

from dataclasses import dataclass
from uuid import UUID

import anyio
import orjson
from aiokafka import TopicPartition

from tallygate import kafka_clients
from tallygate.kafka_settings import Kafka
from tallygate_worker.errors import Diverged

KEY = b"marker"
# Longer than a transaction can stay open, since an open one hides everything after it.
_TIMEOUT_S = 40


@dataclass(frozen=True, slots=True)
class Marker:
    ledger_id: UUID
    batch: int
    batch_id: UUID

    def to_json(self) -> bytes:
        fields = {"ledger_id": self.ledger_id, "batch": self.batch, "batch_id": self.batch_id}
        return orjson.dumps(fields, default=str)


def _parse(record: bytes | None, topic: str) -> Marker:
    try:
        fields = orjson.loads(record or b"")
        return Marker(UUID(fields["ledger_id"]), int(fields["batch"]), UUID(fields["batch_id"]))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Diverged(
            f"Something other than Tallygate wrote the last marker in {topic}."
        ) from None


async def read_marker(settings: Kafka) -> Marker | None:
    """The last committed marker, or `None` if there has never been one."""
    partition = TopicPartition(settings.topics.marker, 0)
    with anyio.fail_after(_TIMEOUT_S):
        # The high watermark. Under read_committed the end is the last stable offset, which stops
        # short of a transaction whose commit is decided but not yet written to this partition.
        async with kafka_clients.consumer(settings, isolation_level="read_uncommitted") as consumer:
            consumer.assign([partition])
            first = (await consumer.beginning_offsets([partition]))[partition]
            end = (await consumer.end_offsets([partition]))[partition]

        async with kafka_clients.consumer(settings, fetch_max_wait_ms=50) as consumer:
            consumer.assign([partition])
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
