"""Get the records out of one batch: a small one at once, and any other as a stream.

The format is at https://kafka.apache.org/documentation/#recordbatch.
"""

import hashlib
import io
import struct
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import CorruptRecordException
from aiokafka.record.memory_records import MemoryRecords

from tallygate._io.aiokafka_patches import PackedBatch
from tallygate_worker.kafka import compression

SMALL_BYTES = 1024 * 1024
"""No request or event is larger, and no batch of a producer with the usual settings."""
LONGEST_KEY_BYTES = 4096
"""A stream cuts a key to this length, and also each header's name and value."""

_SMALL_RECORDS = 10_000
_MOST_HEADERS = 128
_PIECE_BYTES = 64 * 1024

# The first offset, the attributes, the first and last timestamps, and the number of records.
_HEADER = struct.Struct(">q13xh4xqq14xi")
_FORMAT_AT, _CODEC_AT = 16, 22
_CODEC_BITS, _BROKERS_TIME_BIT = 0b0111, 0b1000


@dataclass
class Oversized(ConsumerRecord):  # type: ignore[misc]
    """Its value was too large to keep: `value` is None, and `serialized_value_size` its size."""

    value_sha256: bytes


def read_small(
    partition: TopicPartition, batch: PackedBatch
) -> tuple[list[ConsumerRecord], int] | None:
    """Its records, by aiokafka's compiled decoder, and its unpacked size. None if not small."""
    try:
        if (plain := _uncompressed(batch.data)) is None:
            return None
    except compression.DAMAGED:
        return None  # A stream reads up to the damage, and reports it.
    topic, number = partition
    try:
        records = [
            ConsumerRecord(
                topic,
                number,
                each.offset,
                each.timestamp,
                each.timestamp_type,
                key := each.key,
                value := each.value,
                None,
                -1 if key is None else len(key),
                -1 if value is None else len(value),
                tuple(each.headers[:_MOST_HEADERS]),
            )
            for each in MemoryRecords(plain).next_batch()
            if each.offset >= batch.start
        ]
    except (UnicodeDecodeError, CorruptRecordException):
        # Brokers accept a header name that is not UTF-8, and that decoder fails on it.
        records = [record for record in stream(partition, batch) if record]
    return records, len(plain)


def _uncompressed(data: bytes) -> bytes | None:
    """The batch as it would be without compression, if it is small."""
    if data[_FORMAT_AT] < 2:
        return data  # Only aiokafka reads the formats from before Kafka 0.11.
    _, attributes, _, _, count = _HEADER.unpack_from(data)
    if count > _SMALL_RECORDS:
        return None
    if not (codec := attributes & _CODEC_BITS):
        return data if len(data) <= SMALL_BYTES else None
    if (body := compression.at_once(codec, data[_HEADER.size :], SMALL_BYTES)) is None:
        return None
    header = bytearray(data[: _HEADER.size])
    header[8:12] = (len(header) + len(body) - 12).to_bytes(4)  # The length of what follows it.
    header[_CODEC_AT] &= ~_CODEC_BITS
    return b"".join((header, body))


class _Fields:
    """Reads a record's fields. Those of any length yield after each piece."""

    def __init__(self, unpacked: io.BufferedReader) -> None:
        self._unpacked = unpacked
        self.position = 0

    def read(self, size: int) -> bytes:
        if len(data := self._unpacked.read(size)) < size:
            raise EOFError("it ends within a record")
        self.position += size
        return data

    def varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self.read(1)[0]
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return (number >> 1) ^ -(number & 1)
        raise CorruptRecordException("a number in a record does not end")

    def skip(self, size: int, see: Callable[[bytes], object] = len) -> Iterator[None]:
        for left in range(size, 0, -_PIECE_BYTES):
            see(self.read(min(left, _PIECE_BYTES)))
            yield None

    def first_bytes(self, size: int) -> Generator[None, None, bytes | None]:
        """The start of a field of `size` bytes. A negative size stands for no field."""
        if size < 0:
            return None
        kept = self.read(min(size, LONGEST_KEY_BYTES))
        yield from self.skip(size - len(kept))
        return kept


def stream(partition: TopicPartition, batch: PackedBatch) -> Iterator[ConsumerRecord | None]:
    """Its records. None comes in between, so that no step takes long whatever the batch holds."""
    try:
        yield from _stream(partition, batch)
    except compression.DAMAGED as error:
        raise CorruptRecordException(f"a batch of {partition} is damaged: {error}") from None


def _stream(partition: TopicPartition, batch: PackedBatch) -> Iterator[ConsumerRecord | None]:
    first_offset, attributes, first_time, last_time, count = _HEADER.unpack_from(batch.data)
    time_type = int(bool(attributes & _BROKERS_TIME_BIT))
    fields = _Fields(compression.as_stream(attributes & _CODEC_BITS, batch.data[_HEADER.size :]))
    for _ in range(count):
        length = fields.varint()
        end = fields.position + length
        fields.read(1)  # A record's own attributes are unused.
        time, offset = first_time + fields.varint(), first_offset + fields.varint()
        if offset < batch.start:
            yield from fields.skip(end - fields.position)
            continue
        key = yield from fields.first_bytes(key_size := fields.varint())
        value = digest = None
        if (size := fields.varint()) > SMALL_BYTES:
            digest = hashlib.sha256()
            yield from fields.skip(size, digest.update)
        elif size >= 0:
            value = fields.read(size)
        headers = []
        for _ in range(min(fields.varint(), _MOST_HEADERS)):
            name = (yield from fields.first_bytes(fields.varint())) or b""
            content = yield from fields.first_bytes(fields.varint())
            headers.append((name.decode(errors="replace"), content))
        if fields.position > end:
            raise CorruptRecordException(f"offset {offset} of {partition} overruns its length")
        yield from fields.skip(end - fields.position)
        place = *partition, offset, last_time if time_type else time, time_type
        record = *place, key, value, None, key_size, size, tuple(headers)
        yield Oversized(*record, digest.digest()) if digest else ConsumerRecord(*record)


def kept_bytes(record: ConsumerRecord) -> int:
    headers = sum(len(name) + len(content or b"") for name, content in record.headers)
    return len(record.key or b"") + len(record.value or b"") + headers
