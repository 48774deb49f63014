"""Find the events of requests that were decided before they were sent again.

Kafka has no look-up by key, so the event topics are read backwards in growing stretches, and first
only the partitions that the keys fall in. A recent event is found after little reading.
"""

from collections.abc import Callable, Collection
from contextlib import aclosing

import anyio
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.partitioner import DefaultPartitioner

from tallygate._io import kafka_clients
from tallygate._io.kafka_settings import Kafka
from tallygate._io.partitions import TIMEOUT_S, event_in, partitions_of, read_until
from tallygate.client.receipts import Receipt
from tallygate.events import Held

_FIRST_STRETCH = 1000
_LONGEST_STRETCH = 50_000
_CLOCK_SKEW_MS = 10 * 60 * 1000


class Search:
    """One pass over the past. It notes on each receipt's trail what it finds."""

    def __init__(
        self, kafka: Kafka, receipts: Collection[Receipt], is_awaited: Callable[[Receipt], bool]
    ) -> None:
        self._kafka = kafka
        self._receipts = receipts
        self._is_awaited = is_awaited
        self._trails = {receipt.request_id.encode(): receipt.trail for receipt in receipts}
        # A hold is the outcome only if nothing closed it later, so holds are noted last.
        self._holds: list[Held] = []
        self._held_at_ms: dict[str, int] = {}
        self._first: dict[TopicPartition, int] = {}
        self._read_from: dict[TopicPartition, int] = {}
        self._read_back_to_ms: dict[TopicPartition, int] = {}

    async def run(self) -> None:
        topics = self._kafka.topics
        async with kafka_clients.consumer(self._kafka, fetch_max_wait_ms=10) as consumer:
            with anyio.fail_after(TIMEOUT_S):
                partitions = await partitions_of(consumer, topics.accepted, topics.holds)
                consumer.assign(partitions)
                consumer.pause(*partitions)
                self._first = await consumer.beginning_offsets(partitions)
                self._read_from = await consumer.end_offsets(partitions)
            # The others can hold these keys only if partitions have been added since.
            for group in (self._partitions_of_keys(partitions), partitions):
                stretch = _FIRST_STRETCH
                while unread := self._unread(group):
                    await self._read_back(consumer, unread, stretch)
                    stretch = min(stretch * 3, _LONGEST_STRETCH)
            covered = [each for each in self._receipts if self._is_awaited(each)]
            ids = {receipt.request_id for receipt in covered}
            for hold in self._holds:
                if hold.request_id in ids:
                    self._trails[hold.request_id.encode()].note(hold)
            for receipt in covered:
                receipt.trail.searched = True

    def _partitions_of_keys(self, partitions: list[TopicPartition]) -> list[TopicPartition]:
        """Those that the keys hash to. With over ten keys for each partition, take them all."""
        if len(self._trails) > 10 * len(partitions):
            return partitions
        chosen = set()
        for topic in {each.topic for each in partitions}:
            own = [each for each in partitions if each.topic == topic]
            chosen |= {DefaultPartitioner()(key, own, own) for key in self._trails}
        return list(chosen)

    def _unread(self, partitions: list[TopicPartition]) -> list[TopicPartition]:
        """Those whose unread past could still change an outcome that somebody waits for."""
        since = [
            self._held_at_ms.get(receipt.request_id, 0) - _CLOCK_SKEW_MS
            for receipt in self._receipts
            if self._is_awaited(receipt) and receipt.outcome is None
        ]
        if not since:
            return []
        earliest = min(since)
        return [
            each
            for each in partitions
            if self._read_from[each] > self._first[each]
            and self._read_back_to_ms.get(each, earliest) >= earliest
        ]

    async def _read_back(
        self, consumer: AIOKafkaConsumer, partitions: list[TopicPartition], stretch: int
    ) -> None:
        ends = {each: self._read_from[each] for each in partitions}
        for each, end in ends.items():
            self._read_from[each] = max(self._first[each], end - stretch)
            consumer.seek(each, self._read_from[each])
        consumer.resume(*partitions)
        async with aclosing(read_until(consumer, ends)) as batches:
            async for partition, records in batches:
                oldest = records[0].timestamp
                self._read_back_to_ms[partition] = min(
                    oldest, self._read_back_to_ms.get(partition, oldest)
                )
                for record in records:
                    if record.key not in self._trails or record.offset >= ends[partition]:
                        continue
                    if isinstance(event := event_in(record), Held):
                        self._holds.append(event)
                        self._held_at_ms[event.request_id] = record.timestamp
                    else:
                        self._trails[record.key].note(event)
        consumer.pause(*partitions)
