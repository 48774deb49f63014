"""Start aiokafka's clients with the configured security, and stop them without hanging."""

import asyncio
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import create_conn, get_ip_port_afi
from aiokafka.errors import KafkaConnectionError, KafkaError

from tallygate._io import aiokafka_patches
from tallygate._io.kafka_settings import Kafka

__all__ = ["FAILURES", "KafkaError", "admin", "cause_of", "consumer", "producer", "require_alive"]

FAILURES = (KafkaError, OSError)
"""What a client raises when Kafka is down or refuses it. Our own deadlines are `OSError`s too."""

START_TIMEOUT_S = 10
_STOP_TIMEOUT_S = 2


def cause_of(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    root = error.__cause__ if isinstance(error.__cause__, FAILURES) else error
    return str(root) if isinstance(root, KafkaError) else f"{type(root).__name__}: {root}"


def require_alive(client: Any) -> None:
    """A client whose background task has ended raises nothing: it only goes quiet."""
    if any(task.done() for task in aiokafka_patches.background_tasks(client)):
        raise KafkaError("a background task of the client has ended")


async def _end_tasks(client: Any) -> None:
    """Left running, they would reconnect, and keep a place in the group that nobody reads for."""
    tasks = aiokafka_patches.all_tasks(client)
    # Some take the first cancellation as a request to finish what they are doing.
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        await asyncio.wait(running, timeout=0.05)


def _is_library_fault(error: BaseException) -> bool:
    """aiokafka can fail with an `AssertionError`, or with the cancellation of its own tasks."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return task is not None and not task.cancelling()
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals["__name__"].startswith("aiokafka.") and not isinstance(error, FAILURES)


async def _start(client: Any, settings: Kafka) -> None:
    try:
        await client.start()
    except KafkaConnectionError:
        # The error hides whether the address, the certificate or the password was wrong. A single
        # connection raises the cause.
        options = settings.client_options()
        host, port, _ = get_ip_port_afi(options.pop("bootstrap_servers")[0])
        try:
            (await create_conn(host, port, **options)).close()
        except FAILURES as cause:
            raise KafkaConnectionError(f"{host}:{port}: {cause_of(cause)}") from None
        raise


@asynccontextmanager
async def _running(
    client: Any, settings: Kafka, *stops: Callable[[Any], Awaitable[None]]
) -> AsyncIterator[Any]:
    try:
        with anyio.fail_after(START_TIMEOUT_S):
            await _start(client, settings)
        aiokafka_patches.require_private_names(client)
        yield client
    except (Exception, asyncio.CancelledError) as error:
        if _is_library_fault(error):
            raise KafkaError(f"the client broke down with {type(error).__name__}") from error
        raise
    finally:
        # Stopping waits for brokers that may be gone, and raises whatever ended a background task,
        # even its cancellation. In a task of its own, none of that can be taken for ours.
        with anyio.CancelScope(shield=True):
            for step in (*stops, _end_tasks, aiokafka_patches.disconnect):
                stopping = asyncio.gather(step(client), return_exceptions=True)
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
    async with _running(client, settings, AIOKafkaConsumer.stop):
        yield client


@asynccontextmanager
async def producer(settings: Kafka, **options: Any) -> AsyncIterator[AIOKafkaProducer]:
    """Await every send before leaving the block: what is unsent by then is dropped."""
    client = AIOKafkaProducer(**settings.client_options(), enable_idempotence=True, **options)
    aiokafka_patches.never_resend_a_commit(client)
    async with _running(client, settings, aiokafka_patches.mark_closed):
        yield client


@asynccontextmanager
async def admin(settings: Kafka) -> AsyncIterator[AIOKafkaAdminClient]:
    client = AIOKafkaAdminClient(**settings.client_options())
    async with _running(client, settings):
        yield client
