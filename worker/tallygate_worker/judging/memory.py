"""Share out memory for large documents, first come first served."""

import asyncio
from collections import deque

from tallygate_worker.gate.documents import Document

# What judging holds at its peak: a row is in the document, the task, both replies, both claims and
# the evidence. A character can take four bytes, and several times that once it is escaped.
_BYTES_FOR_A_ROW = 2000
_BYTES_FOR_A_CHARACTER = 24
# Smaller documents are limited well enough by their number, and never wait.
_SMALL_BYTES = 64_000
_BYTES_FOR_EACH_PLACE = 512_000
_LEAST_PLACES = 256


def bytes_to_judge(document: Document) -> int:
    """Zero for a small one."""
    characters = sum(
        [len(row.row_id) + len(row.description) + len(row.unit) for row in document.rows]
    )
    size = _BYTES_FOR_A_ROW * len(document.rows) + _BYTES_FOR_A_CHARACTER * characters
    return size if size > _SMALL_BYTES else 0


class DocumentMemory:
    def __init__(self, max_in_flight: int) -> None:
        self._free = _BYTES_FOR_EACH_PLACE * max(max_in_flight, _LEAST_PLACES)
        self._queue: deque[tuple[int, asyncio.Future[None]]] = deque()

    def take(self, size: int) -> bool:
        """Whether it was free."""
        free = not size or (not self._queue and size <= self._free)
        self._free -= size * free
        return free

    async def wait_for(self, size: int) -> None:
        turn: asyncio.Future[None] = asyncio.Future()
        self._queue.append((size, turn))
        self.release(0)
        await turn

    def release(self, size: int) -> None:
        self._free += size
        while self._queue and self._queue[0][0] <= self._free:
            size, turn = self._queue.popleft()
            if not turn.done():
                self._free -= size
                turn.set_result(None)
