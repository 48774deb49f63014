"""Let concurrent requests share one statement and one commit."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, NoReturn, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Hundreds of the largest documents together would pass the size of a Postgres message.
_MOST_CHARACTERS = 8_000_000


class MemberAtFault(Exception):
    """A batch failed because of what one of its members holds."""


class Batcher(Generic[Item, Result]):
    """Runs one batch at a time. Whatever is submitted meanwhile forms the next, so nothing waits
    for a timer, and an item is never answered by a statement that began before it was submitted.

    After `MemberAtFault` the batch is halved until that member is alone, and only it fails.
    """

    def __init__(
        self, run: Callable[[list[Item]], Awaitable[Sequence[Result]]], *, limit: int = 500
    ) -> None:
        self.limit = limit
        self._run = run
        self._waiting: deque[tuple[Item, asyncio.Future[Result], int]] = deque()
        self._submitted = asyncio.Event()

    def submit(self, item: Item, characters: int = 0) -> asyncio.Future[Result]:
        """`characters` is roughly how much text the item adds to a statement."""
        result: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, result, characters))
        self._submitted.set()
        return result

    async def serve(self) -> NoReturn:
        while True:
            await self._submitted.wait()
            self._submitted.clear()
            while self._waiting:
                await self._settle(self._take())

    def _take(self) -> list[tuple[Item, asyncio.Future[Result]]]:
        batch: list[tuple[Item, asyncio.Future[Result]]] = []
        size = 0
        while self._waiting and len(batch) < self.limit and size < _MOST_CHARACTERS:
            item, result, characters = self._waiting.popleft()
            batch.append((item, result))
            size += characters
        return batch

    async def _settle(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            values = await self._run([item for item, _ in batch])
        except Exception as error:
            if isinstance(error, MemberAtFault) and len(batch) > 1:
                await self._settle(batch[: len(batch) // 2])
                await self._settle(batch[len(batch) // 2 :])
                return
            for _, result in batch:
                if not result.done():
                    result.set_exception(error)
        else:
            for (_, result), value in zip(batch, values, strict=True):
                if not result.done():
                    result.set_result(value)
