"""Start aiokafka's clients with the configured security, and stop them without hanging."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from tallygate.kafka_settings import Kafka

__all__ = ["FAILURES", "KafkaError", "admin", "cause_of", "consumer", "producer"]

FAILURES = (KafkaError, OSError)
"""What a client raises when Kafka is down or refuses it. Our own deadlines are `OSError`s too."""

START_TIMEOUT_S = 10
_STOP_TIMEOUT_S = 2


def cause_of(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    root = error.__cause__ if isinstance(error.__cause__, KafkaError) else error
    return str(root) if isinstance(root, KafkaError) else f"{type(root).__name__}: {root}"


@asynccontextmanager
async def _running(client: Any, stop: Any, connections: Any) -> AsyncIterator[Any]:
    try:
        with anyio.fail_after(START_TIMEOUT_S):
            await client.start()
        yield client
    finally:
        # Stopping waits for brokers that may be gone, and raises whatever ended a background task,
        # even its cancellation. In a task of its own, none of that can be taken for ours.
        with anyio.CancelScope(shield=True):
            for step in (stop, connections.close):
                stopping = asyncio.gather(step(), return_exceptions=True)
                await asyncio.wait([stopping], timeout=_STOP_TIMEOUT_S)
                stopping.cancel()


@asynccontextmanager
async def consumer(settings: Kafka, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
    defaults = {
        "isolation_level": "read_committed",
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
    }
    client = AIOKafkaConsumer(**settings.client_options(), **defaults | options)
    async with _running(client, client.stop, client._client):
        yield client


@asynccontextmanager
async def producer(settings: Kafka, **options: Any) -> AsyncIterator[AIOKafkaProducer]:
    """Await every send before leaving the block: what is unsent by then is dropped."""
    client = AIOKafkaProducer(**settings.client_options(), enable_idempotence=True, **options)

    async def stop_without_flushing() -> None:
        # `stop` would retry an undeliverable batch for ever. The first cancellation only makes the
        # sender wait for its requests; the second ends it.
        client._closed = True
        sender = client._sender.sender_task
        while sender is not None and not sender.done():
            sender.cancel()
            await asyncio.wait([sender], timeout=0.05)

    async with _running(client, stop_without_flushing, client.client):
        yield client


@asynccontextmanager
async def admin(settings: Kafka) -> AsyncIterator[AIOKafkaAdminClient]:
    client = AIOKafkaAdminClient(**settings.client_options())
    async with _running(client, client.close, client._client):
        yield client
