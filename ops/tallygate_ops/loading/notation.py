"""Amounts as exports write them.

Parsers for prices guess at `1,234`, and those for locales need the locale. Here each value is
tried under both decimal marks, and a column is read under the only one that its values allow.
"""

import re
from typing import NamedTuple

from tallygate_ops.loading.units import is_currency

SIGN_WORDS = {
    "debit": "credit",
    "dr": "cr",
    "db": "cr",
    "d": "c",
    "dbit": "crdt",
    "s": "h",
    "soll": "haben",
    "af": "bij",
    "out": "in",
    "withdrawal": "deposit",
    "expense": "income",
}
"""Words that stand in for a sign: the one that a bank means as minus, and its opposite."""

_MINUS = "-\u2212\u2013\u2012\u2010\u2011\uff0d"
_AFFIX = rf"[^0-9()+{re.escape(_MINUS)}]*"
_SIGN = rf"[(+{re.escape(_MINUS)}]?"
_GROUPING = " \u00a0\u202f\u2009'\u2019"
_parts = re.compile(
    rf"({_SIGN})({_AFFIX}?)({_SIGN})\s*"
    rf"((?:(?<![^\W\d])[.,])?[0-9](?:[0-9.,{_GROUPING}]*[0-9])?)"
    rf"\s*([)+{re.escape(_MINUS)}]?)({_AFFIX})([)+{re.escape(_MINUS)}]?)"
).fullmatch
_SIGNS = {"": False, "+": False, "()": True} | dict.fromkeys(_MINUS, True)


def _grammar(mark: str, other: str) -> re.Pattern[str]:
    """Digits in threes, or in the Indian twos and a three, with one grouping mark throughout."""
    grouped = rf"[1-9][0-9]{{0,2}}(?P<by>[{other}{_GROUPING}])"
    rest = r"(?:(?:[0-9]{3}(?P=by))*|(?:[0-9]{2}(?P=by))+)[0-9]{3}"
    return re.compile(rf"(?P<whole>[0-9]*|{grouped}{rest})(?:[{mark}](?P<fraction>[0-9]+))?")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


class Number(str):
    """A JSON number in fixed point: its point is a decimal point, whatever other rows use."""

    __slots__ = ()


class Written(NamedTuple):
    negative: bool
    digits: str
    labels: list[str]
    """What stands before and after the digits, such as a currency."""

    def under(self, mark: str) -> str | None:
        """Its size in fixed point if `mark` is the decimal mark; `None` if it cannot be."""
        if not (match := _GRAMMARS[mark].fullmatch(self.digits)):
            return None
        whole, by, fraction = match.groups()
        whole = (whole.replace(by, "") if by else whole).lstrip("0") or "0"
        return f"{whole}.{fraction}" if fraction else whole

    def marks(self) -> list[str]:
        return [mark for mark in _GRAMMARS if self.under(mark)]


def take_apart(cell: str) -> Written | None:
    if len(cell) > 200 or not (match := _parts(cell)):
        return None
    first, before, second, digits, third, after, fourth = match.groups()
    if (negative := _SIGNS.get(first + second + third + fourth)) is None:
        return None
    return Written(negative, digits, f"{before} {after}".split())


def is_sign_word(text: str) -> bool:
    word = text.casefold().rstrip(".")
    return word in SIGN_WORDS or word in SIGN_WORDS.values()


def looks_like_amount(cell: str) -> bool:
    written = take_apart(cell)
    return bool(
        written
        and written.marks()
        and all(
            is_currency(label) or (len(label) == 2 and is_sign_word(label))
            for label in written.labels
        )
    )


def looks_like_money(cell: str) -> bool:
    """Whether it is an amount that could not be an id or a count."""
    return not cell.isdecimal() and looks_like_amount(cell)


def only_mark(cell: str) -> str | None:
    """The decimal mark, if the cell can be read under one only."""
    if cell.isdecimal() or isinstance(cell, Number) or not (written := take_apart(cell)):
        return None
    return marks[0] if len(marks := written.marks()) == 1 else None
