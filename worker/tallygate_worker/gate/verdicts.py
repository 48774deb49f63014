"""What the gate can say."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from tallygate.events import HoldReason


@dataclass(frozen=True, slots=True)
class Accept:
    value: str
    rows: list[str]
    minus_rows: list[str]


@dataclass(frozen=True, slots=True)
class Hold:
    """`detail` goes into events and logs. It may name ids, units and amounts, but never quotes a
    question, a description or a model's words."""

    reason: HoldReason | Literal["undecided"]
    detail: str


Verdict = Accept | Hold

_MOST_NAMED = 5


def listed(names: Collection[str]) -> str:
    """The first few names, so that a detail stays one short sentence."""
    text = ", ".join(islice(names, _MOST_NAMED)) or "none"
    return text if len(names) <= _MOST_NAMED else f"{text} and {len(names) - _MOST_NAMED} more"
