"""FastStream with faststream-concurrent-aiokafka: a task for each record."""

import uvloop
from faststream import AckPolicy, FastStream
from faststream.kafka import KafkaBroker, KafkaMessage
from faststream_concurrent_aiokafka import (
    KafkaConcurrentProcessingMiddleware,
    initialize_concurrent_processing,
)

from speed.peers.job import CONCURRENCY, PREFIX, SERVERS, SESSION_TIMEOUT_MS, open_judge


async def main() -> None:
    judge = await open_judge()
    broker = KafkaBroker(SERVERS, logger=None, enable_idempotence=True, linger_ms=5)
    broker.add_middleware(KafkaConcurrentProcessingMiddleware)

    @broker.subscriber(
        f"{PREFIX}.requests",
        group_id=PREFIX,
        auto_offset_reset="earliest",
        session_timeout_ms=SESSION_TIMEOUT_MS,
        ack_policy=AckPolicy.MANUAL,
    )
    async def handle(message: KafkaMessage) -> None:
        topic, key, event = await judge(message.body)
        await broker.publish(event, f"{PREFIX}.{topic}", key=key)

    await initialize_concurrent_processing(
        context=broker.context, concurrency_limit=CONCURRENCY, commit_batch_size=CONCURRENCY
    )
    await FastStream(broker, logger=None).run()


uvloop.run(main())
