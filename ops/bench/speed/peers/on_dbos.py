"""DBOS: a durable workflow for each record, from a queue in Postgres."""

import asyncio

import uvloop
from aiokafka import AIOKafkaProducer
from dbos import DBOS, KafkaMessage

from speed.peers.job import CONCURRENCY, CONFIG, PREFIX, SERVERS, SESSION_TIMEOUT_MS, open_judge


async def main() -> None:
    judge = await open_judge()
    producer = AIOKafkaProducer(bootstrap_servers=SERVERS, enable_idempotence=True, linger_ms=5)
    await producer.start()
    DBOS(
        config={
            "name": "peer",
            "system_database_url": CONFIG["postgres"]["dsn"],
            "dbos_system_schema": f"{PREFIX}_peer",
            "log_level": "WARNING",
        }
    )
    consumer = {
        "bootstrap.servers": SERVERS,
        "group.id": PREFIX,
        "session.timeout.ms": SESSION_TIMEOUT_MS,
    }

    @DBOS.step()
    async def judge_durably(record: bytes) -> tuple[str, bytes, bytes]:
        return await judge(record)

    @DBOS.kafka_consumer(consumer, [f"{PREFIX}.requests"], ordering="none", queue_name="requests")
    @DBOS.workflow()
    async def settle(message: KafkaMessage) -> None:
        topic, key, event = await judge_durably(message.value)
        await producer.send_and_wait(f"{PREFIX}.{topic}", event, key)

    DBOS.launch()
    await DBOS.register_queue_async(
        "requests", worker_concurrency=CONCURRENCY, polling_interval_sec=0.05
    )
    await asyncio.Event().wait()


uvloop.run(main())
