"""Which offsets a topic holds."""

from collections.abc import Iterable

import anyio
from aiokafka import TopicPartition

from tallygate._io import kafka_clients
from tallygate._io.kafka_settings import Kafka
from tallygate._io.partitions import partitions_of

_TIMEOUT_S = 20

OffsetRanges = dict[TopicPartition, range]


async def read_offsets(
    settings: Kafka, topics: Iterable[str], *, stable: bool = False
) -> OffsetRanges:
    """Each partition's offsets, up to its high watermark.

    With `stable` they stop at the first open transaction. That includes one whose commit is
    decided, and was reported to its producer, but is not yet written to this partition.
    """
    isolation = "read_committed" if stable else "read_uncommitted"
    with anyio.fail_after(_TIMEOUT_S):
        async with kafka_clients.consumer(settings, isolation_level=isolation) as consumer:
            partitions = await partitions_of(consumer, *topics)
            firsts = await consumer.beginning_offsets(partitions)
            ends = await consumer.end_offsets(partitions)
    return {partition: range(firsts[partition], ends[partition]) for partition in partitions}
