"""Read whole topics as a `read_committed` consumer sees them, for audit and recovery."""

import time
from collections.abc import Awaitable, Callable

import anyio
from aiokafka import ConsumerRecord

from tallygate import kafka_clients
from tallygate.kafka_settings import Kafka
from tallygate_worker.kafka.extents import Extents, read_extents
from tallygate_worker.kafka.headers import read_any_header_name

# Longer than a transaction can stay open, since an open one hides everything after it.
_STALLED_AFTER_S = 40
_BATCH_RECORDS = 5000


async def event_extents(settings: Kafka) -> Extents:
    """The offsets that hold every event committed so far. A start above 0 means some expired."""
    return await read_extents(settings, [settings.topics.accepted, settings.topics.holds])


async def read_records(
    settings: Kafka, extents: Extents, take: Callable[[list[ConsumerRecord]], Awaitable[None]]
) -> None:
    """Give `take` every committed record within `extents`, a bounded batch at a time."""
    unread = {partition: offsets for partition, offsets in extents.items() if offsets}
    if not unread:
        return
    read_any_header_name()
    async with kafka_clients.consumer(settings, fetch_max_wait_ms=50) as consumer:
        consumer.assign(list(unread))
        for partition, offsets in unread.items():
            consumer.seek(partition, offsets.start)
        moved_at = time.monotonic()
        while unread:
            fetched = await consumer.getmany(timeout_ms=50, max_records=_BATCH_RECORDS)
            if records := [
                record
                for partition, some in fetched.items()
                for record in some
                if record.offset in unread.get(partition, ())
            ]:
                await take(records)
            for partition, offsets in list(unread.items()):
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
