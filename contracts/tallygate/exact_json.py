"""JSON that keeps numbers exact and refuses what parsers disagree about.

orjson and pydantic read fractional numbers through a float and let the last of two equal keys
win. Either would change an amount without a word, so untrusted JSON is read here instead.
"""

import json
from collections import Counter
from decimal import Decimal
from typing import Any, NoReturn

import orjson


class BadJson(ValueError):
    """The text is not one unambiguous JSON value. The message quotes none of the text."""

    def __init__(self, cause: str, *, key: str | None = None) -> None:
        super().__init__(cause)
        self.key = key


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise BadJson("a key appears twice in one object", key=key)
    return members


def _integer(digits: str) -> int | Decimal:
    # orjson cannot write an integer past 64 bits.
    return int(digits) if len(digits) < 19 else Decimal(digits)


def _constant(name: str) -> NoReturn:
    raise BadJson(f"{name} is not a JSON number")


DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=Decimal, parse_int=_integer, parse_constant=_constant
)


def loads(text: str) -> Any:
    """Read one JSON value, with a `Decimal` for every fractional or very long number."""
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise BadJson(
            f"not valid JSON ({error.msg}: line {error.lineno}, column {error.colno})"
        ) from None
    except RecursionError:
        raise BadJson("the JSON is nested too deeply") from None
    except ArithmeticError:
        raise BadJson("a number's exponent is too large") from None


def _number(value: object) -> orjson.Fragment:
    if isinstance(value, Decimal) and value.is_finite():
        return orjson.Fragment(str(value))
    raise TypeError


def dumps(value: Any, *, sort_keys: bool = False) -> bytes:
    """Write JSON, with each `Decimal` as a number of exactly its digits."""
    return orjson.dumps(value, default=_number, option=orjson.OPT_SORT_KEYS if sort_keys else 0)
