"""Whether the worker's loops are turning, and what they are waiting for."""

import time
from collections.abc import Callable

from tallygate_worker.telemetry import metrics
from tallygate_worker.telemetry.logs import log

STUCK_AFTER_S = 90
_REPEAT_AFTER_S = 15


class Health:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._beats: dict[str, float] = {}
        self._said_at: dict[str, float] = {}
        self._retried_at = -float("inf")
        self.waiting_for: dict[str, str] = {}
        self.config_error: str | None = None
        self.started = False

    def beat(self, loop: str) -> None:
        self._beats[loop] = self._clock()

    def finished(self, loop: str) -> None:
        self._beats.pop(loop, None)

    def waiting(self, service: str, cause: str) -> None:
        """Say why work is held up: at once, and then again every few seconds."""
        now = self._clock()
        if service == "postgres":
            self._retried_at = now
        if service not in self.waiting_for or now - self._said_at[service] >= _REPEAT_AFTER_S:
            self._said_at[service] = now
            log.warning("waiting", service=service, cause=cause)
        self.waiting_for[service] = cause
        metrics.WAITING.labels(service).set(1)

    def resumed(self, service: str) -> None:
        if self.waiting_for.pop(service, None) is not None:
            log.info("resumed", service=service)
            metrics.WAITING.labels(service).set(0)
            if service == "postgres":
                self._beats = dict.fromkeys(self._beats, self._clock())

    def stuck_loops(self) -> list[str]:
        """A restart cures no outage, so a loop that is retrying Postgres is not stuck."""
        long_ago = self._clock() - STUCK_AFTER_S
        if self._retried_at > long_ago:
            return []
        return [loop for loop, beat in self._beats.copy().items() if beat < long_ago]
