"""Let concurrent requests share one statement and one commit."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Generic, NoReturn, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Hundreds of the largest documents together would pass the size of a Postgres message.
_MOST_CHARACTERS = 8_000_000
_PAUSE_EACH_S = 0.0005


async def wait_for(event: asyncio.Event, longest_s: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(longest_s):
            await event.wait()


async def let_work_gather(just_done: int, *, longest_s: float = 0.015) -> None:
    """Pause in proportion to the last batch's size, so that more share the next's fixed cost."""
    if just_done > 1:
        await asyncio.sleep(min(just_done * _PAUSE_EACH_S, longest_s))


class Batcher(Generic[Item, Result]):
    """Runs one batch at a time. Whatever is submitted meanwhile forms the next, so an item is
    never answered by a statement that began before it was submitted. When idle, it starts at once,
    or, with `linger_s`, after that long or at the next `flush`.

    After an error the batch is halved until the member at fault is alone, and only it fails.
    """

    def __init__(
        self,
        run: Callable[[list[Item]], Awaitable[Sequence[Result]]],
        *,
        limit: Callable[[], int] = lambda: 500,
        linger_s: float = 0,
    ) -> None:
        self._linger_s = linger_s
        self._lingering: asyncio.TimerHandle | None = None
        self._limit = limit
        self._run = run
        self._waiting: deque[tuple[Item, asyncio.Future[Result], int]] = deque()
        self._due = asyncio.Event()

    def submit(self, item: Item, characters: int = 0) -> asyncio.Future[Result]:
        """`characters` is roughly how much text the item adds to a statement."""
        result: asyncio.Future[Result] = asyncio.Future()
        self._waiting.append((item, result, characters))
        if len(self._waiting) == 1:
            if self._linger_s:
                self._lingering = result.get_loop().call_later(self._linger_s, self.flush)
            else:
                self.flush()
        return result

    def flush(self) -> None:
        if self._waiting:
            self._due.set()
        if self._lingering:
            self._lingering.cancel()

    async def serve(self) -> NoReturn:
        while True:
            await self._due.wait()
            batch = self._take()
            await self._settle(batch)
            done = len(batch)
            del batch  # Its results may be large, and the next batch a long time coming.
            if len(self._waiting) < done:
                await let_work_gather(done)

    def _take(self) -> list[tuple[Item, asyncio.Future[Result]]]:
        batch: list[tuple[Item, asyncio.Future[Result]]] = []
        size, limit = 0, self._limit()
        while self._waiting and len(batch) < limit and size < _MOST_CHARACTERS:
            item, result, characters = self._waiting.popleft()
            batch.append((item, result))
            size += characters
        if not self._waiting:
            self._due.clear()
        return batch

    async def _settle(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            values = await self._run([item for item, _ in batch])
        except Exception as error:
            if len(batch) == 1:
                [(_, result)] = batch
                if not result.done():
                    result.set_exception(error)
            else:
                await self._settle(batch[: len(batch) // 2])
                await self._settle(batch[len(batch) // 2 :])
        else:
            for (_, result), value in zip(batch, values, strict=True):
                if not result.done():
                    result.set_result(value)
