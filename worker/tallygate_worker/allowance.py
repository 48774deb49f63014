"""A semaphore for amounts of any size, whose capacity can change. First come, first served."""

import asyncio
from collections import deque
from collections.abc import Callable


class Allowance:
    def __init__(self, capacity: Callable[[], float]) -> None:
        self.taken = 0
        self._capacity = capacity
        self._queue: deque[tuple[int, asyncio.Future[None]]] = deque()

    def take(self, size: int = 1) -> bool:
        """Whether it was free."""
        free = not self._queue and self.taken + size <= self._capacity()
        self.taken += size * free
        return free

    async def wait_for(self, size: int = 1, *, first: bool = False) -> None:
        """After `take` has failed."""
        turn: asyncio.Future[None] = asyncio.Future()
        (self._queue.appendleft if first else self._queue.append)((size, turn))
        try:
            await turn
        except asyncio.CancelledError:
            self.release(0 if turn.cancelled() else size)
            raise

    def release(self, size: int = 1) -> None:
        self.taken -= size
        while self._queue and self.taken + self._queue[0][0] <= self._capacity():
            size, turn = self._queue.popleft()
            if not turn.done():
                self.taken += size
                turn.set_result(None)
