"""Split a file of requests into records: JSON Lines, one JSON object, or an array of them."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from tallygate.requests import MAX_RECORD_BYTES

# Only finds where a value ends. What it holds is read by the worker's own exact reader.
_value_at = json.JSONDecoder(parse_float=str, parse_int=str).raw_decode
_space_at = re.compile(r"[ \t\n]*").match


class Entry(NamedTuple):
    line: int
    text: str
    number: int | None = None
    """Its place in an array, where many can share a line."""

    def place(self, noun: str) -> str:
        return f"line {self.line}" + (f" ({noun} {self.number})" if self.number else "")


class NotJson(ValueError):
    """The file cannot be split beyond this point."""


def entries(file: TextIO) -> Iterator[Entry]:
    """JSON Lines are read one at a time, and a bad one does not hide the rest."""
    head: list[str] = []
    filled: list[str] = []
    while len(filled) < 2 and (line := file.readline()):
        head.append(line)
        if not line.isspace():
            filled.append(line)
    if filled and not filled[0].lstrip().startswith("[") and any(map(_is_object, filled)):
        yield from _lines(head, file)
    else:
        yield from _values("".join(head) + file.read())


def _is_object(line: str) -> bool:
    try:
        return isinstance(_value_at(line.strip())[0], dict)
    except (ValueError, RecursionError):
        return False


def _lines(head: list[str], file: TextIO) -> Iterator[Entry]:
    number = 0
    while line := head.pop(0) if head else file.readline(MAX_RECORD_BYTES + 2):
        number += 1
        if len(line) == MAX_RECORD_BYTES + 2 and not line.endswith("\n"):
            raise NotJson(
                f"line {number}: is longer than a request can be, {MAX_RECORD_BYTES} bytes"
            )
        if not line.isspace():
            yield Entry(number, line.strip(" \t\n"))


def _values(text: str) -> Iterator[Entry]:
    """Objects and arrays of objects, one after another as `jq` writes them."""
    at = counted = number = 0
    line = 1

    def next_character() -> str:
        nonlocal at
        at = _space_at(text, at).end()  # type: ignore[union-attr]
        return text[at : at + 1]

    def value(number: int | None) -> Entry:
        nonlocal at, line, counted
        next_character()
        line, counted = line + text.count("\n", counted, at), at
        at = _value_at(text, at)[1]
        return Entry(line, text[counted:at], number)

    try:
        while character := next_character():
            if character != "[":
                yield value(None)
                continue
            at += 1
            more = next_character() != "]"
            while more:
                yield value(number := number + 1)
                if next_character() not in (",", "]"):
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
                more = text[at] == ","
                at += more
            at += 1
    except json.JSONDecodeError as error:
        raise NotJson(
            f"line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})"
        ) from None
    except RecursionError:
        raise NotJson(f"line {line}: the JSON is nested too deeply") from None
