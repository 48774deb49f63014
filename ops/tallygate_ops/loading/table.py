"""A file as numbered records of text cells, whatever its format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

SAMPLE_RECORDS = 500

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
