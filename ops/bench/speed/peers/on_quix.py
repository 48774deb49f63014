"""Quix Streams, exactly once: each count window is judged concurrently on one event loop."""

import asyncio

import uvloop
from quixstreams import Application
from quixstreams.dataframe.windows import Collect
from quixstreams.models import Deserializer, Serializer

from speed.peers.job import (
    CONCURRENCY,
    PREFIX,
    SERVERS,
    SESSION_TIMEOUT_MS,
    STATE_FOLDER,
    open_judge,
)


class OneKey(Deserializer):
    """Windows are kept by key. This gives each partition one, without a repartition topic."""

    def __call__(self, *_: object, **__: object) -> bytes:
        return b"all"


class EventOnly(Serializer):
    def __call__(self, judged: tuple[str, bytes, bytes], **_: object) -> bytes:
        return judged[2]


loop = uvloop.new_event_loop()
judge = loop.run_until_complete(open_judge())


async def judge_all(records: list[str]) -> list[tuple[str, bytes, bytes]]:
    return await asyncio.gather(*(judge(record.encode()) for record in records))


app = Application(
    SERVERS,
    consumer_group=PREFIX,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=1,
    consumer_extra_config={"session.timeout.ms": SESSION_TIMEOUT_MS},
    producer_extra_config={"transaction.timeout.ms": 10_000},  # as Tallygate's
    state_dir=STATE_FOLDER,
    loglevel="WARNING",
)
requests = app.topic(f"{PREFIX}.requests", value_deserializer="str", key_deserializer=OneKey())
topics = {
    name: app.topic(f"{PREFIX}.{name}", value_serializer=EventOnly())
    for name in ("accepted", "holds")
}
windows = app.dataframe(requests).tumbling_count_window(CONCURRENCY).agg(all=Collect()).final()
events = windows.apply(lambda full: loop.run_until_complete(judge_all(full["all"])), expand=True)
events.to_topic(lambda judged, *_: topics[judged[0]], key=lambda judged: judged[1])
app.run()
