"""FastStream: each batch is judged concurrently, and acknowledged once its events are sent."""

import asyncio

import uvloop
from faststream import AckPolicy, FastStream
from faststream.kafka import KafkaBroker, KafkaMessage

from speed.peers.job import CONCURRENCY, PREFIX, SERVERS, SESSION_TIMEOUT_MS, open_judge


async def main() -> None:
    judge = await open_judge()
    broker = KafkaBroker(SERVERS, logger=None, enable_idempotence=True, linger_ms=5)

    async def settle(record: bytes) -> asyncio.Future[object]:
        topic, key, event = await judge(record)
        return await broker.publish(event, f"{PREFIX}.{topic}", key=key, no_confirm=True)

    async def undecoded(_: object) -> None:
        """The judge parses each record itself."""

    @broker.subscriber(
        f"{PREFIX}.requests",
        group_id=PREFIX,
        auto_offset_reset="earliest",
        session_timeout_ms=SESSION_TIMEOUT_MS,
        batch=True,
        max_records=CONCURRENCY,
        ack_policy=AckPolicy.NACK_ON_ERROR,
        decoder=undecoded,
    )
    async def handle(message: KafkaMessage) -> None:
        sends = await asyncio.gather(*(settle(record.value) for record in message.raw_message))
        await asyncio.gather(*sends)

    await FastStream(broker, logger=None).run()


uvloop.run(main())
