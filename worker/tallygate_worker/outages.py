"""Tell an outage of a model or a source from a request that it fails on.

A request's failure proves nothing about the service, so it only asks for a canary: a question that
any working service answers. Only a failed canary pauses the service, and only a passing one
resumes it.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from typing import NoReturn

from tallygate_worker.telemetry import metrics
from tallygate_worker.telemetry.health import Health

LONGEST_RETRY_AFTER_S = 3600


def backoff(failures: int, *, first_s: float, longest_s: float) -> float:
    """Doubles with each failure, less up to half so that waiters do not return together."""
    ceiling: float = min(longest_s, first_s * 2 ** min(failures - 1, 30))
    return ceiling * random.uniform(0.5, 1)


class Postponed(Exception):
    """A request cannot be decided now. It goes back to the ledger, where any worker can take it."""

    def __init__(self, cause: str, *, delay_s: float | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        """For operators. It quotes no customer."""
        self.delay_s = delay_s
        """`None` if nobody knows how long to wait."""


@dataclass(frozen=True, slots=True)
class Outage:
    """Why a canary failed."""

    cause: str
    retry_after_s: float | None = None


class Breaker:
    """Requests wait out the first `patience_s` of an outage here, and are then postponed."""

    def __init__(
        self,
        service: str,
        canary: Callable[[], Awaitable[Outage | None]],
        health: Health,
        *,
        patience_s: float,
    ) -> None:
        metrics.WAITING.labels(service)
        self.service = service
        self.outages = 0
        self.paused = False
        self.out_of_patience = False
        self._canary = canary
        self._health = health
        self._patience_s = patience_s
        self._cause = ""
        self._sent = self._passed = 0  # Canaries are numbered.
        self._suspected = asyncio.Event()
        self._changed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def suspect(self) -> None:
        """Ask for a canary."""
        self._suspected.set()

    async def check(self) -> None:
        """Wait until a canary that is sent after this has passed. Raises `Postponed`."""
        wanted = self._sent + 1
        self.suspect()
        await self._until(lambda: self._passed >= wanted)

    async def until_resumed(self) -> None:
        """Raises `Postponed`."""
        await self._until(lambda: not self.paused)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self.out_of_patience:
                raise Postponed(f"{self.service} is down: {self._cause}")
            await self._changed.wait()

    async def serve(self) -> NoReturn:
        while True:
            await self._suspected.wait()
            for failures in count(1):
                self._suspected.clear()
                self._sent += 1
                if (outage := await self._canary()) is None:
                    break
                self._pause(outage.cause)
                asked_s = min(outage.retry_after_s or 0, LONGEST_RETRY_AFTER_S)
                await asyncio.sleep(max(asked_s, backoff(failures, first_s=0.25, longest_s=5)))
            self._resume()

    def _pause(self, cause: str) -> None:
        self._cause = cause
        self._health.waiting(self.service, cause)
        if not self.paused:
            self.paused = True
            self.outages += 1
            self._timer = asyncio.get_running_loop().call_later(self._patience_s, self._give_up)

    def _give_up(self) -> None:
        self.out_of_patience = True
        self._announce()

    def _resume(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.paused = self.out_of_patience = False
        self._passed = self._sent
        self._health.resumed(self.service)
        self._announce()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
