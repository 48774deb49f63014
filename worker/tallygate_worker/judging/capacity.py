"""How many more requests a worker should take, by their number and by their size."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tallygate_worker.allowance import Allowance
from tallygate_worker.batching import wait_for
from tallygate_worker.gate.documents import Document

_AHEAD_S = 0.25
_GATHER_S = 0.05
# Memory is shared out for each place, and for no fewer than this many.
_LEAST_PLACES = 256
# Judging a request takes up to thirty times the bytes of its record.
_RECORD_BYTES_FOR_EACH_PLACE = 24_000
_DOCUMENT_BYTES_FOR_EACH_PLACE = 512_000
# What judging holds at its peak: a row is in the document, the task, both replies, both claims and
# the evidence. A character can take four bytes, and several times that once it is escaped.
_BYTES_FOR_A_ROW = 2000
_BYTES_FOR_A_CHARACTER = 24
# Smaller documents are limited well enough by their number, and never wait.
_SMALL_BYTES = 64_000


def bytes_to_judge(document: Document) -> int:
    """Zero for a small one."""
    rows = document.rows
    characters = sum([len(row.row_id) + len(row.description) + len(row.unit) for row in rows])
    size = _BYTES_FOR_A_ROW * len(rows) + _BYTES_FOR_A_CHARACTER * characters
    return size if size > _SMALL_BYTES else 0


def document_memory(max_in_flight: int) -> Allowance:
    return Allowance(lambda: _DOCUMENT_BYTES_FOR_EACH_PLACE * max(max_in_flight, _LEAST_PLACES))


class Capacity:
    """The places are `max_in_flight`, plus as many as were finished in about the last quarter of a
    second, up to `max_in_flight` - 1. Those extra ones keep the models busy while other requests
    are being read and written. With slow models there are none, so a worker hoards nothing.

    There is no room while the requests' records fill their bytes, or while `closed` is true.
    """

    def __init__(
        self,
        max_in_flight: int,
        clock: Callable[[], float] = time.monotonic,
        closed: Callable[[], bool] = bool,
    ) -> None:
        self._clock = clock
        self.closed = closed
        self._free_bytes = _RECORD_BYTES_FOR_EACH_PLACE * max(max_in_flight, _LEAST_PLACES)
        self.most = max_in_flight
        self.others_want = 0
        """How many requests the other workers would take from the ledger."""
        self._taken = 0
        self._recent = self._recent_at = 0.0
        self._vacated = asyncio.Event()
        self._gathered = asyncio.Event()
        self._wanted = 0

    def _finished_recently(self, now: float) -> float:
        return self._recent * math.exp((self._recent_at - now) / _AHEAD_S)

    @property
    def free(self) -> int:
        if self._free_bytes <= 0 or self.closed():
            return 0
        ahead = min(int(self._finished_recently(self._clock())), self.most - 1)
        return max(0, self.most + ahead - self._taken)

    @property
    def bytes_to_take(self) -> int:
        """Half of those that are free, since intake and the ledger's queue can both be taking."""
        return max(1, self._free_bytes // 2)

    def enter(self, size: int = 0) -> None:
        self._taken += 1
        self._free_bytes -= size

    def leave(self, size: int = 0) -> None:
        self._free_bytes += size
        now = self._clock()
        self._recent, self._recent_at = self._finished_recently(now) + 1, now
        self._taken -= 1
        self.announce()

    @contextmanager
    def reserve(self, most: int) -> Iterator[int]:
        """Gives how many places it got. They are free again afterwards, unless entered."""
        count = min(most, self.free)
        self._taken += count
        try:
            yield count
        finally:
            self._taken -= count
            if count:
                self.announce()

    def announce(self) -> None:
        self._vacated.set()
        if not self._gathered.is_set() and self.free >= self._wanted:
            self._gathered.set()

    async def wait_for_vacancy(self, timeout_s: float) -> None:
        self._vacated.clear()
        await wait_for(self._vacated, timeout_s)

    async def gather(self, most: int) -> None:
        """Wait a moment for more places, since requests that start together share statements."""
        self._wanted = min(most, self.most // 2)
        if self.free < self._wanted:
            self._gathered.clear()
            await wait_for(self._gathered, _GATHER_S)
