"""Read whole topics as a `read_committed` consumer sees them, for audit and recovery."""

import time
from collections.abc import Awaitable, Callable

import anyio
from aiokafka import ConsumerRecord

from tallygate._io.kafka_settings import Kafka
from tallygate_worker.kafka.offsets import OffsetRanges, read_offsets
from tallygate_worker.kafka.reader import reading

# Longer than a transaction can stay open, since an open one hides everything after it.
_STALLED_AFTER_S = 40
_BATCH_RECORDS = 5000


async def event_offsets(settings: Kafka) -> OffsetRanges:
    """The offsets that hold every event committed so far. A start above 0 means some expired."""
    return await read_offsets(settings, [settings.topics.accepted, settings.topics.holds])


async def read_records(
    settings: Kafka, ranges: OffsetRanges, take: Callable[[list[ConsumerRecord]], Awaitable[None]]
) -> None:
    """Give `take` every committed record within `ranges`, a bounded batch at a time."""
    unread = {partition: offsets for partition, offsets in ranges.items() if offsets}
    if not unread:
        return
    async with reading(settings, fetch_max_wait_ms=50) as reader:
        consumer = reader.consumer
        consumer.assign(list(unread))
        for partition, offsets in unread.items():
            consumer.seek(partition, offsets.start)
        moved_at = time.monotonic()
        while unread:
            if records := [
                record
                for record in await reader.poll(timeout_ms=50, enough=_BATCH_RECORDS)
                if record.offset in unread.get((record.topic, record.partition), ())
            ]:
                await take(records)
            for partition, offsets in list(unread.items()):
                if reader.holds(partition):
                    moved_at = time.monotonic()
                    continue
                with anyio.fail_after(_STALLED_AFTER_S):
                    position = await consumer.position(partition)
                if position > offsets.start:
                    moved_at = time.monotonic()
                    unread[partition] = range(position, offsets.stop)
                if not unread[partition]:
                    del unread[partition]
                    consumer.pause(partition)
            if time.monotonic() - moved_at > _STALLED_AFTER_S:
                raise TimeoutError
