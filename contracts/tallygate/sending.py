"""Write records to a topic, keyed and partitioned as Java's producer would."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.structs import RecordMetadata

from tallygate.outgoing import Outgoing
from tallygate.trace_context import Headers

Place = tuple[int, int]
"""A partition and an offset."""
Record = tuple[bytes | None, bytes, Headers]
"""A key, a value and headers."""
Sendings = dict[asyncio.Future[RecordMetadata], list[int]]
"""Each batch on its way, and which of the records it holds."""


async def send(
    producer: AIOKafkaProducer, topic: str, requests: Sequence[Outgoing], headers: Headers
) -> list[Place]:
    """Returns once Kafka has them all."""
    records = [(request_id.encode(), record, headers) for request_id, _, record in requests]
    if len(records) == 1:
        # This way, single requests from many tasks share batches.
        [(key, record, _)] = records
        sent = await producer.send_and_wait(topic, record, key, headers=headers)
        return [(sent.partition, sent.offset)]

    sendings: Sendings = {}
    try:
        await start_batches(producer, topic, records, sendings)
        places = [(0, 0)] * len(requests)
        for sending, members in sendings.items():
            first = await sending
            for offset, index in enumerate(members, first.offset):
                places[index] = first.partition, offset
        return places
    finally:
        for sending in sendings:
            sending.cancel()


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
