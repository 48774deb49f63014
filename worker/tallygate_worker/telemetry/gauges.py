"""Gauges of the whole deployment. They are read when /metrics is, and cost nothing otherwise."""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import NoReturn

import anyio
from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tallygate_worker.config import Config
from tallygate_worker.kafka.offsets import read_offsets
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.telemetry import metrics
from tallygate_worker.telemetry.logs import log

_COUNTED_EXACTLY = 20_000
_FRESH_S = 1
_TIMEOUT_S = 2


class Gauges(Collector):
    """A gauge that cannot be read is left out, so that an old value never passes for a new one."""

    def __init__(self, config: Config) -> None:
        self._kafka = config.kafka
        self._ledger = Ledger(config.postgres)  # Its own, which does not wait out an outage.
        self._loop = asyncio.get_running_loop()
        self._wanted = asyncio.Event()
        self._refreshed = threading.Event()
        self._readings: dict[str, tuple[float, float]] = {}  # Each value, and when it was read.
        self._refreshed_at = -math.inf

    def describe(self) -> list[GaugeMetricFamily]:
        """Without this, registering would collect, and wait for the loop that is registering."""
        return []

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Runs in the thread that serves /metrics."""
        stale = time.monotonic() - _FRESH_S
        if self._refreshed_at < stale:
            self._refreshed.clear()
            self._loop.call_soon_threadsafe(self._wanted.set)
            self._refreshed.wait(_TIMEOUT_S)
        for name, (value, read_at) in self._readings.copy().items():
            if read_at > stale - _TIMEOUT_S:
                yield GaugeMetricFamily(name, metrics.SHARED_GAUGES[name], value)

    async def serve(self) -> NoReturn:
        REGISTRY.register(self)
        try:
            async with self._ledger:
                while True:
                    await self._wanted.wait()
                    async with anyio.create_task_group() as group:
                        group.start_soon(self._take, self._read_ledger)
                        group.start_soon(self._take, self._read_kafka)
                    self._refreshed_at = time.monotonic()
                    self._wanted.clear()
                    self._refreshed.set()
        finally:
            REGISTRY.unregister(self)

    async def _take(self, read: Callable[[], Awaitable[dict[str, float]]]) -> None:
        try:
            with anyio.fail_after(_TIMEOUT_S):
                values = await read()
            self._readings |= {name: (value, time.monotonic()) for name, value in values.items()}
        except Exception as error:  # Nothing that goes wrong here may stop a worker.
            log.debug("cannot read gauges", error=type(error).__name__)

    async def _read_ledger(self) -> dict[str, float]:
        values = {"tallygate_paused_policies": await self._ledger.value("count_paused_policies")}
        for name, size, age_s in await self._ledger.fetch("ledger_gauges", _COUNTED_EXACTLY):
            values[f"tallygate_{name}_size"] = size
            values[f"tallygate_{name}_oldest_seconds"] = age_s
        return values

    async def _read_kafka(self) -> dict[str, float]:
        ranges = await read_offsets(self._kafka, [self._kafka.topics.requests], stable=True)
        reached = {row[0]: row[1] for row in await self._ledger.fetch("offsets")}
        unread = (
            range(max(offsets.start, reached.get(each.partition, 0)), offsets.stop)
            for each, offsets in ranges.items()
        )
        return {"tallygate_kafka_backlog": sum(map(len, unread))}
