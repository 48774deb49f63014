"""Write requests to their topic, keyed and partitioned as Java's producer would."""

from collections import defaultdict
from collections.abc import Sequence

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import DefaultPartitioner

from tallygate.outgoing import Outgoing
from tallygate.trace_context import Headers

Place = tuple[int, int]
"""A partition and an offset."""


async def send(
    producer: AIOKafkaProducer, topic: str, requests: Sequence[Outgoing], headers: Headers
) -> list[Place]:
    """Returns once Kafka has them all."""
    if len(requests) > 1:
        return await _send_in_batches(producer, topic, requests, headers)
    # This way, single requests from many tasks share batches.
    [(request_id, _, record)] = requests
    sent = await producer.send_and_wait(topic, record, request_id.encode(), headers=headers)
    return [(sent.partition, sent.offset)]


async def _send_in_batches(
    producer: AIOKafkaProducer, topic: str, requests: Sequence[Outgoing], headers: Headers
) -> list[Place]:
    """Filling batches here spares a future and a metadata look-up for each record."""
    partitions = sorted(await producer.partitions_for(topic))
    choose = DefaultPartitioner()
    keys = [request.request_id.encode() for request in requests]
    unsent = defaultdict(list)
    for index in reversed(range(len(keys))):
        unsent[choose(keys[index], partitions, partitions)].append(index)

    batches = []
    try:
        while unsent:
            for partition, indexes in list(unsent.items()):
                batch, members = producer.create_batch(), []
                # An empty batch takes a record of any size.
                while indexes and batch.append(
                    timestamp=None,
                    key=keys[indexes[-1]],
                    value=requests[indexes[-1]].record,
                    headers=headers,
                ):
                    members.append(indexes.pop())
                if not indexes:
                    del unsent[partition]
                batch.close()
                batches.append(
                    (await producer.send_batch(batch, topic, partition=partition), members)
                )
        places = [(0, 0)] * len(requests)
        for sending, members in batches:
            first = await sending
            for offset, index in enumerate(members, first.offset):
                places[index] = first.partition, offset
        return places
    finally:
        for sending, _ in batches:
            sending.cancel()
