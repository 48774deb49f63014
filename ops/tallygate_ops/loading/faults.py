"""Faults and notes, each with its line. Only the first few are kept, however many there are."""

from tallygate_worker.errors import Stopped

MOST_SHOWN = 20
_LONGEST_QUOTE = 60


class NotLoaded(Stopped):
    def __init__(self, *causes: str) -> None:
        super().__init__("\n  ".join(("Nothing was loaded.", *causes)))


class BadRow(Exception):
    """One record is at fault. Reading goes on, so that one run reports several."""


def quote(text: str) -> str:
    """A file's text, short and safe to print on a terminal."""
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")


class Remarks:
    def __init__(self) -> None:
        self.count = 0
        self._lines: dict[str, list[int]] = {}

    def add(self, line: int, remark: str) -> None:
        self.count += 1
        if self.count <= MOST_SHOWN:
            self._lines.setdefault(remark, []).append(line)

    def shown(self) -> list[str]:
        """A remark that holds for several lines is given once."""
        shown = [
            f"line {first}{f' (also {str(others)[1:-1]})' if others else ''}: {remark}"
            for remark, (first, *others) in self._lines.items()
        ]
        more = self.count - MOST_SHOWN
        return [*shown, f"and {more:,} more"] if more > 0 else shown
