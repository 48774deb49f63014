"""Write records to a topic in batches, keyed and partitioned as Java's producer would."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.structs import RecordMetadata

from tallygate._io.trace_context import Headers

Record = tuple[bytes | None, bytes, Headers]
"""A key, a value and headers."""
Sendings = dict[asyncio.Future[RecordMetadata], list[int]]
"""Each batch on its way, and which of the records it holds."""


async def start_batches(
    producer: AIOKafkaProducer, topic: str, records: Sequence[Record], sendings: Sendings
) -> None:
    """Adds to `sendings`, which the caller must await.

    Filling batches here spares a future and a metadata look-up for each record.
    """
    partitions = sorted(await producer.partitions_for(topic))
    choose = DefaultPartitioner()
    unsent = defaultdict(list)
    for index in reversed(range(len(records))):
        unsent[choose(records[index][0], partitions, partitions)].append(index)

    while unsent:
        for partition, indexes in list(unsent.items()):
            batch, members = producer.create_batch(), []
            while indexes:
                key, value, headers = records[indexes[-1]]
                # An empty batch takes a record of any size.
                if not batch.append(timestamp=None, key=key, value=value, headers=headers):
                    break
                members.append(indexes.pop())
            if not indexes:
                del unsent[partition]
            batch.close()
            sendings[await producer.send_batch(batch, topic, partition=partition)] = members
