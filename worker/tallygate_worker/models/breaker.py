"""Pause an endpoint that is failing, and probe it with a canary until it works."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

import anyio

from tallygate_worker.backoff import backoff
from tallygate_worker.health import Health
from tallygate_worker.models.providers.wire import Failure


class Breaker:
    def __init__(
        self, model: str, send_canary: Callable[[], Awaitable[Failure | None]], health: Health
    ) -> None:
        self.outages = 0
        self.open_for_calls = asyncio.Event()
        self.open_for_calls.set()
        self._service = f"model {model}"
        self._send_canary = send_canary
        self._health = health
        self._suspected = asyncio.Event()
        self._next_pass = asyncio.Event()

    @property
    def paused(self) -> bool:
        return not self.open_for_calls.is_set()

    def pause(self, cause: str) -> None:
        if not self.paused:
            self.outages += 1
            self.open_for_calls.clear()
            self._health.waiting(self._service, cause)

    def suspect(self) -> asyncio.Event:
        """Ask for a canary. The event is set once one that was sent after this has passed."""
        self._suspected.set()
        return self._next_pass

    async def serve(self) -> NoReturn:
        while True:
            await self._suspected.wait()
            answered = []
            failures = 0
            while True:
                if self._suspected.is_set():
                    self._suspected.clear()
                    answered.append(self._next_pass)
                    self._next_pass = asyncio.Event()
                if (failure := await self._send_canary()) is None:
                    break
                failures += 1
                cause = f"{failure.summary}: {failure.message[:300]}".removesuffix(": ")
                self.pause(cause)
                self._health.waiting(self._service, cause)
                await anyio.sleep(backoff(failures, first_s=0.25, longest_s=5))
            self.open_for_calls.set()
            self._health.resumed(self._service)
            for passed in answered:
                passed.set()
