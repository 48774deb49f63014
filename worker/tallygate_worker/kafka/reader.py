"""Read partitions in turn, in bounded memory, whatever their batches unpack to.

Batches wait as they were fetched, still packed. Small ones are unpacked whole, one from each
partition in turn. Large ones queue for the only stream, which runs a moment at a time beside them.
There is only one because a stream holds its codec's window, whose size the producer chooses.
"""

import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from tallygate._io import kafka_clients
from tallygate._io.aiokafka_patches import PackedBatch, whole_batches
from tallygate._io.kafka_settings import Kafka
from tallygate_worker.kafka.batches import SMALL_BYTES, kept_bytes, read_small, stream

_POLL_BYTES = 2 * SMALL_BYTES
# The stream holds the event loop for a slice, and then leaves it to all other work for a rest.
_SLICE_S = 0.001
_REST_S = 0.005
# Its records are handed over in portions, since each takes a statement and a Kafka transaction.
_PORTION_BYTES = SMALL_BYTES // 2
_PORTION_RECORDS = 500


class Reader:
    """Poll this and not its consumer, whose position is ahead by what is held here."""

    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self.consumer = consumer
        # A partition with packed batches is in exactly one of the two queues.
        self._packed: dict[TopicPartition, deque[PackedBatch]] = {}
        self._turns: deque[TopicPartition] = deque()
        self._large: deque[TopicPartition] = deque()
        self._stream: Iterator[ConsumerRecord | None] | None = None
        self._portion: list[ConsumerRecord] = []
        self._portion_bytes = 0

    def holds(self, partition: TopicPartition) -> bool:
        return partition in self._packed

    @property
    def busy(self) -> bool:
        """Whether the next poll has work to do without waiting for Kafka."""
        return bool(self._packed)

    def clear(self) -> None:
        """Forget all that is held. Every partition then needs a seek."""
        self.consumer.resume(*self._assigned(*self._large))
        self._packed, self._turns, self._large, self._stream = {}, deque(), deque(), None
        self._take_portion()

    async def poll(self, *, timeout_ms: int, enough: int) -> list[ConsumerRecord]:
        """The next records, each partition's in order. It opens no further batch once it has
        `enough` records or `_POLL_BYTES`, and may give none while it is busy with a large one.
        """
        await self._fetch(timeout_ms)
        records = self._read_small(enough)
        if self._large and self._fill_portion():
            records += self._take_portion()
        if self._large and not records:
            await anyio.sleep(_REST_S)
        return records

    async def _fetch(self, timeout_ms: int) -> None:
        if not self.busy:
            fetched = await self.consumer.getmany(timeout_ms=timeout_ms)
        elif emptied := self.consumer.assignment() - self._packed.keys():
            fetched = await self.consumer.getmany(*emptied)
        else:
            return
        for partition, batches in fetched.items():
            self._packed[partition] = deque(batch.value for batch in batches)
            self._turns.append(partition)

    def _read_small(self, enough: int) -> list[ConsumerRecord]:
        records: list[ConsumerRecord] = []
        size = 0
        while self._turns and len(records) < enough and size < _POLL_BYTES:
            partition = self._turns.popleft()
            if small := read_small(partition, self._packed[partition][0]):
                records += small[0]
                size += small[1]
                self._finish_batch(partition)
            else:
                size += SMALL_BYTES  # That much may have been unpacked to find out.
                self._large.append(partition)
                # What was fetched ahead for it would take memory, and delay the others' fetches.
                self.consumer.pause(*self._assigned(partition))
        return records

    def _fill_portion(self) -> bool:
        """For one slice. Gives whether the portion is full, or is the last of its batch."""
        partition, until = self._large[0], time.monotonic() + _SLICE_S
        self._stream = self._stream or stream(partition, self._packed[partition][0])
        for record in self._stream:
            if record:
                self._portion.append(record)
                self._portion_bytes += kept_bytes(record)
                if len(self._portion) >= _PORTION_RECORDS or self._portion_bytes >= _PORTION_BYTES:
                    return True
            if time.monotonic() > until:
                return False
        self._stream = None
        self.consumer.resume(*self._assigned(self._large.popleft()))
        self._finish_batch(partition)
        return True

    def _take_portion(self) -> list[ConsumerRecord]:
        portion, self._portion, self._portion_bytes = self._portion, [], 0
        return portion

    def _finish_batch(self, partition: TopicPartition) -> None:
        batches = self._packed[partition]
        batches.popleft()
        if batches:
            self._turns.append(partition)
        else:
            del self._packed[partition]

    def _assigned(self, *partitions: TopicPartition) -> set[TopicPartition]:
        """A rebalance can take a partition at any moment, and it then cannot be named."""
        return set(partitions) & set(self.consumer.assignment())


@asynccontextmanager
async def reading(settings: Kafka, **options: Any) -> AsyncIterator[Reader]:
    async with kafka_clients.consumer(
        settings,
        max_partition_fetch_bytes=256 * 1024,
        fetch_max_bytes=4 * 1024 * 1024,
        **whole_batches(),
        **options,
    ) as consumer:
        yield Reader(consumer)
