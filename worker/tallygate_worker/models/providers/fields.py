"""Read a reply's fields without trusting their types. A field of the wrong type is absent."""

import re
from typing import Any

_MOST_TOKENS = 10**8
_LONGEST_NAME = 200
_CODE = re.compile(r"[A-Za-z][A-Za-z0-9_.]{0,63}")


def table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def tables(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def first(value: object) -> dict[str, Any]:
    return table(value[0]) if isinstance(value, list) and value else {}


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def count(value: object) -> int:
    """A number of tokens, small enough that a few added together fit a Postgres integer."""
    return value if type(value) is int and 0 <= value <= _MOST_TOKENS else 0


def name(value: object) -> str | None:
    """A model's name or fingerprint, fit for a log line and a text column."""
    if isinstance(value, str) and value and value.isprintable():
        # The end is kept because llama.cpp reports a path, whose end tells models apart.
        return value[-_LONGEST_NAME:]
    return None


def code(value: object) -> str:
    """An identifier such as `insufficient_quota`. Prose could quote the prompt, so it is not."""
    return value if isinstance(value, str) and _CODE.fullmatch(value) else ""
