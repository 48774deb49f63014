"""Read many requests' documents from one source, so that no document holds the others up.

Documents are read together, under a timeout just above what such a statement usually takes. If it
fails, each is read alone under the same short timeout. One that fails alone gets the source's
whole timeout, on a connection that nothing else waits for. It is blamed only if it fails there
too, between two passing canaries.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from tallygate_worker.batching import Batcher
from tallygate_worker.gate.documents import Document, invalid
from tallygate_worker.outages import Breaker, Outage, Postponed
from tallygate_worker.sources.canary import has_rows, try_source
from tallygate_worker.sources.reader import (
    QUICK_S,
    QueryFailed,
    ReadFailed,
    SourceReader,
    SourceUnavailable,
    TooMuch,
)
from tallygate_worker.telemetry.health import Health

_MOST_TOGETHER = 500
_ALONE_AT_ONCE = 4
_SUSPECTS_AT_ONCE = 12
_SUSPECT_WAITS_S = 2
_MOST_SUSPECTS_KEPT = 10_000

_Wanted = tuple[str, Document | None]


class SourceQueue:
    def __init__(
        self, reader: SourceReader, samples: Callable[[], Awaitable[list[str]]], health: Health
    ) -> None:
        """`samples` gives some ids that requests have asked this source for."""
        self._reader = reader
        self._samples = samples
        self._health = health
        # No patience: a source's requests would take up the room of every other source's.
        self._breaker = Breaker(f"source {reader.name}", self._canary, health, patience_s=0)
        self._together = Batcher(self._read_together, limit=lambda: self._limit)
        self._alone = asyncio.Semaphore(_ALONE_AT_ONCE)
        self._slowly = asyncio.Semaphore(_SUSPECTS_AT_ONCE)
        self._limit = _MOST_TOGETHER
        self._usual_s = 0.0
        self._suspects: set[str] = set()
        self._proven: deque[str] = deque(maxlen=3)
        self._proven_at = 0.0
        self._readers = 0
        self._retired = asyncio.Event()

    async def serve(self) -> None:
        """Returns once it is retired and its last read is done."""
        async with self._reader, anyio.create_task_group() as loops:
            loops.start_soon(self._together.serve)
            loops.start_soon(self._breaker.serve)
            await self._retired.wait()
            while self._readers:  # noqa: ASYNC110
                await anyio.sleep(0.1)
            loops.cancel_scope.cancel()
        self._health.resumed(self._breaker.service)

    def retire(self) -> None:
        self._retired.set()

    async def read(self, document_id: str, known: Document | None = None) -> Document:
        """Gives `known` itself if its rows are still the same. Raises `Postponed`."""
        self._readers += 1
        try:
            while (document := await self._try((document_id, known))) is None:
                pass
            return document
        finally:
            self._readers -= 1

    async def _try(self, wanted: _Wanted) -> Document | None:
        """Gives `None` if the source failed, or has just recovered or become slower."""
        breaker, document_id = self._breaker, wanted[0]
        if breaker.paused:
            await breaker.until_resumed()
        outages, quick_s = breaker.outages, self._quick_s()
        suspect = document_id in self._suspects
        found = None if suspect else await self._together.submit(wanted)
        if isinstance(found, Document):
            return found
        if not isinstance(found, TooMuch):
            await breaker.check()
        if breaker.outages != outages or self._quick_s() > 2 * quick_s:
            return None
        if not suspect:
            with suppress(ReadFailed):
                async with self._alone:
                    return None if breaker.paused else (await self._read([wanted], quick_s))[0]
        return await self._try_suspect(wanted, outages)

    async def _try_suspect(self, wanted: _Wanted, outages: int) -> Document | None:
        """`outages` is their count before the first canary."""
        breaker, document_id = self._breaker, wanted[0]
        if len(self._suspects) >= _MOST_SUSPECTS_KEPT:
            self._suspects.clear()
        self._suspects.add(document_id)
        try:
            async with asyncio.timeout(_SUSPECT_WAITS_S):
                await self._slowly.acquire()
        except TimeoutError:
            raise Postponed(f"{breaker.service} is slow on this document and others") from None
        try:
            started = time.monotonic()
            [document] = await self._read([wanted], self._reader.timeout_s)
        except ReadFailed as error:
            failure = error
        else:
            if time.monotonic() - started < self._quick_s():
                self._suspects.discard(document_id)
            return document
        finally:
            self._slowly.release()

        await breaker.check()
        if breaker.outages != outages:
            return None
        if not isinstance(failure, QueryFailed):
            raise Postponed(f"{breaker.service} cannot give this document: {failure}")
        return invalid(f"The source {self._reader.name} fails on this document: {failure}")

    def _quick_s(self) -> float:
        needed_s = 4 * self._usual_s
        return min(QUICK_S if needed_s < 2 * QUICK_S else needed_s, self._reader.timeout_s)

    async def _read_together(self, batch: list[_Wanted]) -> list[Document] | list[ReadFailed]:
        started = time.monotonic()
        try:
            documents = await self._read(batch, self._quick_s())
        except ReadFailed as error:
            if not isinstance(error, SourceUnavailable):
                self._limit = max(1, min(self._limit, 2 * len(batch)) * 2 // 3)
            return [error.with_traceback(None)] * len(batch)
        self._usual_s += (time.monotonic() - started - self._usual_s) / 4
        self._limit = min(_MOST_TOGETHER, self._limit + 1 + self._limit // 8)
        return documents

    async def _read(self, batch: list[_Wanted], timeout_s: float) -> list[Document]:
        ids, known = zip(*batch, strict=True)
        documents = await self._reader.read(list(ids), known, timeout_s=timeout_s)
        found = (each for each, document in zip(ids, documents, strict=True) if has_rows(document))
        if document_id := next(found, None):
            self._proven_at = time.monotonic()
            if document_id not in self._proven:
                self._proven.appendleft(document_id)
        return documents

    async def _canary(self) -> Outage | None:
        others = await self._samples()
        started, quick_s = time.monotonic(), self._quick_s()
        try:
            took_s = await try_source(self._reader, list(self._proven), others, quick_s=quick_s)
        except ReadFailed as error:
            # A request's own read is as good as a canary, unless the source has failed since.
            if isinstance(error, SourceUnavailable) or self._proven_at < started + quick_s:
                return Outage(str(error))
        else:
            self._usual_s = max(self._usual_s, took_s)
        return None
