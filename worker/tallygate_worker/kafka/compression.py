"""Undo Kafka's compression without holding all that comes out, which can be gigabytes."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cramjam
import lz4.frame

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

NONE, GZIP, SNAPPY, LZ4, ZSTD = range(5)

DAMAGED = (
    OSError,
    EOFError,
    KeyError,
    RuntimeError,
    zlib.error,
    zstd.ZstdError,
    cramjam.DecompressionError,
)
"""What is raised for bytes that are not what their codec writes, or for an unknown codec."""

_XERIAL_MAGIC = b"\x82SNAPPY\0"
_XERIAL_HEADER_BYTES = 16


def _snappy_blocks(data: bytes) -> Iterator[bytes]:
    """Java's clients write many small blocks in xerial's framing, and librdkafka one bare block."""
    if not data.startswith(_XERIAL_MAGIC):
        yield data
        return
    at = _XERIAL_HEADER_BYTES
    while at < len(data):
        start = at + 4
        at = start + int.from_bytes(data[at:start])
        yield data[start:at]


class _SnappyFile(io.RawIOBase):
    """A block can only be unpacked whole, but never to more than 22 times its size."""

    def __init__(self, packed: io.BytesIO) -> None:
        self._blocks = _snappy_blocks(packed.getvalue())
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest and (block := next(self._blocks, None)) is not None:
            self._rest = memoryview(cramjam.snappy.decompress_raw(block))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


_FILES: dict[int, Callable[[io.BytesIO], Any]] = {
    NONE: lambda packed: packed,
    GZIP: gzip.open,
    SNAPPY: _SnappyFile,
    LZ4: lz4.frame.open,
    ZSTD: zstd.open,
}
_DECOMPRESSORS: dict[int, Callable[[], Any]] = {
    GZIP: partial(zlib.decompressobj, 16 + zlib.MAX_WBITS),
    LZ4: lz4.frame.LZ4FrameDecompressor,
    ZSTD: zstd.ZstdDecompressor,
}


def as_stream(codec: int, data: bytes) -> io.BufferedReader:
    return io.BufferedReader(_FILES[codec](io.BytesIO(data)))


def at_once(codec: int, data: bytes, most: int) -> bytes | None:
    """Quicker than a stream. None if that takes over `most` bytes, or more than one frame."""
    if codec == SNAPPY:
        blocks = list(_snappy_blocks(data))
        fits = sum(map(cramjam.snappy.decompress_raw_len, blocks)) <= most
        return b"".join(map(cramjam.snappy.decompress_raw, blocks)) if fits else None
    decompressor = _DECOMPRESSORS[codec]()
    unpacked: bytes = decompressor.decompress(data, most)
    return unpacked if decompressor.eof and not decompressor.unused_data else None
