"""Check a whole file of requests, and only then send it."""

import io
import marshal
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, BinaryIO

from tallygate import Client, Event, InvalidRequest, NoOutcome
from tallygate.client.sending import CheckedRequest, check
from tallygate_ops.request_files import NotJson, entries
from tallygate_worker.errors import Stopped

_MOST_FAULTS = 20
_CHUNK_RECORDS = 2000
_CHUNK_BYTES = 4_000_000
_CHUNKS_AWAITED_AT_ONCE = 25


class Checked:
    """Valid requests, kept in an unnamed temporary file: what was checked is what is sent."""

    def __init__(self, file: IO[bytes]) -> None:
        self.count = 0
        self._file = file
        self._sizes: list[int] = []
        self._chunk: list[tuple[str, str, bytes]] = []
        self._chunk_bytes = 0

    def add(self, request: CheckedRequest) -> None:
        self.count += 1
        self._chunk.append(request[:])
        self._chunk_bytes += len(request.record)
        if len(self._chunk) == _CHUNK_RECORDS or self._chunk_bytes > _CHUNK_BYTES:
            self._sizes.append(self._file.write(marshal.dumps(self._chunk)))
            self._chunk, self._chunk_bytes = [], 0

    def chunks(self) -> Iterator[list[CheckedRequest]]:
        self._file.seek(0)
        for size in self._sizes:
            yield list(map(CheckedRequest._make, marshal.loads(self._file.read(size))))
        yield list(map(CheckedRequest._make, self._chunk))


@contextmanager
def checked(file: BinaryIO, name: str, advance: Callable[[int], None]) -> Iterator[Checked]:
    """Raises `Stopped` with the faults by line."""
    faults: list[str] = []
    bad = 0
    with tempfile.TemporaryFile() as spool:
        requests = Checked(spool)
        try:
            for entry in entries(io.TextIOWrapper(file, encoding="utf-8-sig")):
                advance(len(entry.text) + 1)
                try:
                    requests.add(check(entry.text.encode()))
                except InvalidRequest as error:
                    if (bad := bad + 1) <= _MOST_FAULTS:
                        # The reader counts lines within the record, not within the file.
                        cause = f"{entry.place('request')}: {error}"
                        faults.append(cause.replace(": line 1, column", ": column"))
        except NotJson as error:
            faults.append(str(error))
        except UnicodeDecodeError:
            raise Stopped(f"{name} is not UTF-8; save it as UTF-8. Nothing was sent.") from None
        if bad > _MOST_FAULTS:
            faults.append(f"and {bad - _MOST_FAULTS:,} more requests with faults")
        if faults:
            raise Stopped("\n  ".join([f"{name} has faults, so nothing was sent:", *faults]))
        if not requests.count:
            raise Stopped(f"{name} holds no requests.")
        yield requests


async def send_and_wait(
    client: Client, requests: Checked, *, timeout_s: float
) -> AsyncIterator[Event]:
    """Each outcome, in the file's order. Every request is sent even if the wait is given up."""
    chunks = requests.chunks()
    while receipts := [
        receipt
        for chunk in islice(chunks, _CHUNKS_AWAITED_AT_ONCE)
        for receipt in await client.submit_all(chunk)
    ]:
        given = 0
        try:
            async for event in client.outcomes(receipts, timeout_s=timeout_s):
                given += 1
                yield event
        except NoOutcome:
            for receipt in receipts[given:]:
                if receipt.outcome:
                    yield receipt.outcome
            for chunk in chunks:
                await client.submit_all(chunk)
            raise
