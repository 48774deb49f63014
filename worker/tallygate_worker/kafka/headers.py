"""Read records whose header names are not UTF-8.

Brokers accept such a record, and aiokafka's decoder then fails on it at every fetch, which would
stop its partition for good. The batch is read again by aiokafka's Python decoder, made lenient.
"""

from collections.abc import Iterator
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

_LENGTH = slice(8, 12)  # A batch starts with its offset, and then the length of the rest.


class _LenientBytes(bytearray):
    def __getitem__(self, where: Any) -> Any:
        part = super().__getitem__(where)
        return _LenientBytes(part) if isinstance(where, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _Batch:
    def __init__(self, batch: Any, raw: memoryview) -> None:
        self._batch = batch
        self._raw = raw

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __next__(self) -> Any:
        return next(self._batch)

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._batch
        except (UnicodeDecodeError, CorruptRecordException):
            # The fetcher passes over the records that it has had already.
            again = iter(_DefaultRecordBatchPy(self._raw))
            again._buffer = _LenientBytes(again._buffer)
            yield from again


class _Records:
    def __init__(self, fetched: bytes) -> None:
        self._records = MemoryRecords(fetched)
        self._rest = memoryview(fetched)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._records, name)

    def next_batch(self) -> _Batch:
        end = _LENGTH.stop + int.from_bytes(self._rest[_LENGTH])
        raw, self._rest = self._rest[:end], self._rest[end:]
        return _Batch(self._records.next_batch(), raw)


def read_any_header_name() -> None:
    """For every consumer in this process: aiokafka has no hook on a single one."""
    fetcher.MemoryRecords = _Records
