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

from tallygate_worker.telemetry import metrics
from tallygate_worker.telemetry.logs import log

_FRESH_S = 1
_TIMEOUT_S = 2


class Gauges(Collector):
    """A gauge that cannot be read is left out, so that an old value never passes for a new one."""

    def __init__(self, *readers: Callable[[], Awaitable[dict[str, float]]]) -> None:
        self._readers = readers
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
            while True:
                await self._wanted.wait()
                async with anyio.create_task_group() as group:
                    for read in self._readers:
                        group.start_soon(self._take, read)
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
