"""A file as lines, and as numbered records of text cells, as often as they are asked for."""

import io
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO

from tallygate_ops.loading.faults import NotLoaded
from tallygate_ops.loading.options import Options

LONGEST_LINE = 1_000_000
SAMPLE_RECORDS = 500

not_text = re.compile("[\0\ud800-\udfff]").search
"""What Postgres cannot store, which includes every byte that could not be decoded."""

Record = tuple[int, list[str] | str]
"""The line that it starts on, and its cells without space at either end, or why it has none."""


@dataclass(frozen=True, kw_only=True)
class Table:
    header: list[str] | None
    width: int
    """How many cells a row has."""
    sample: list[list[str]]
    """The first rows, padded to `width`."""
    records: Callable[[], Iterator[Record]]
    """All that follow the header, from the start each time. Blank ones are left out."""
    delimiter: str | None
    """`None` for JSON Lines."""


class Lines:
    """Only one iterator may be in use at a time: each starts the file again."""

    def __init__(self, source: IO[bytes], file: IO[str], options: Options) -> None:
        self._source = source
        self._file = file
        self._options = options
        self._size = source.seek(0, io.SEEK_END)

    def fraction_read(self) -> float:
        return self._source.tell() / max(1, self._size)

    def __iter__(self) -> Iterator[str]:
        """Skipped lines come as empty ones, so that the rest keep their numbers."""
        self._file.seek(0)
        read, skipped, number = self._file.readline, self._options.skip_lines, 0
        try:
            while line := read(LONGEST_LINE):
                number += 1
                if ("\0" in line or not line.isascii()) and (found := not_text(line)):
                    has = "has a NUL, so it " if found[0] == "\0" else ""
                    raise self._undecodable(f"line {number}: {has}")
                if len(line) == LONGEST_LINE:
                    raise NotLoaded(f"line {number}: has {LONGEST_LINE:,} characters or more")
                if skipped and any(number in span for span in skipped):
                    line = "\n"
                yield line.removeprefix("\ufeff")
        except UnicodeError:
            raise self._undecodable("The file ") from None

    def _undecodable(self, where: str) -> NotLoaded:
        return NotLoaded(
            f"{where}is not {self._options.encoding.upper()} text. Name the file's encoding, as "
            "in --encoding cp1252 or --encoding utf-16. Save a spreadsheet as CSV first."
        )


@contextmanager
def open_lines(source: IO[bytes], options: Options) -> Iterator[Lines]:
    with ExitStack() as stack:
        if not source.seekable():
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source, copy)
            source = copy
        try:
            file = io.TextIOWrapper(source, options.encoding, "surrogateescape", newline="")
        except LookupError:
            raise NotLoaded(f"--encoding: there is no encoding {options.encoding!r}") from None
        yield Lines(source, stack.enter_context(file), options)
