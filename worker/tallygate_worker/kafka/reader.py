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
_REST_S = 0.001
_TURN_S = 0.5
# Its records are handed over in portions: small, since later records wait for them, and not more
# often than need be, since each takes a statement and then a turn of the publisher.
_PORTION_BYTES = SMALL_BYTES // 2
_PORTION_RECORDS = 500
_PORTION_S = 3
# For a while after any small batch it gives way: it rests longer, and its portions are paced.
_GIVE_WAY_FOR_S = 1
_LONG_REST_S = 0.005
_BYTES_A_SECOND = 8_000_000
_RECORDS_A_SECOND = 2000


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
        self._small_at = self._sliced_at = self._portion_at = self._rest_until = 0.0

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
        if not self._large:
            self._sliced_at = self._portion_at = time.monotonic()  # A stream may start now.
        records = self._read_small(enough)
        # Small batches cut the stream's turn short, but it is owed a quarter of its wait.
        started = time.monotonic()
        owed_until = started + min((started - self._sliced_at) / 4, _TURN_S)
        while self._large and time.monotonic() < (owed_until if records else started + _TURN_S):
            if time.monotonic() >= self._rest_until and (portion := self._slice()):
                return records + portion
            await anyio.sleep(_REST_S)
            if not records:
                await self._fetch(0)
                records = self._read_small(enough)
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
                self._small_at = time.monotonic()
                self._finish_batch(partition)
            else:
                size += SMALL_BYTES  # That much may have been unpacked to find out.
                self._large.append(partition)
                # What was fetched ahead for it would take memory, and delay the others' fetches.
                self.consumer.pause(*self._assigned(partition))
        return records

    def _slice(self) -> list[ConsumerRecord]:
        """Move the stream on. Gives a portion if one is ready."""
        self._sliced_at = time.monotonic()
        ready = self._fill_portion() or self._sliced_at - self._portion_at > _PORTION_S
        rest_s = _LONG_REST_S
        if ready:
            rest_s += self._portion_bytes / _BYTES_A_SECOND + len(self._portion) / _RECORDS_A_SECOND
        if self._sliced_at - self._small_at < _GIVE_WAY_FOR_S:
            self._rest_until = time.monotonic() + rest_s
        return self._take_portion() if ready else []

    def _fill_portion(self) -> bool:
        """For one slice. Gives whether the portion is full, or is the last of its batch."""
        partition = self._large[0]
        self._stream = self._stream or stream(partition, self._packed[partition][0])
        for record in self._stream:
            if record:
                self._portion.append(record)
                self._portion_bytes += kept_bytes(record)
                if len(self._portion) >= _PORTION_RECORDS or self._portion_bytes >= _PORTION_BYTES:
                    return True
            if time.monotonic() - self._sliced_at > _SLICE_S:
                return False
        self._stream = None
        self.consumer.resume(*self._assigned(self._large.popleft()))
        self._finish_batch(partition)
        return True

    def _take_portion(self) -> list[ConsumerRecord]:
        portion = self._portion
        self._portion, self._portion_bytes, self._portion_at = [], 0, time.monotonic()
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
