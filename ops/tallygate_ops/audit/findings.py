"""What an audit reports."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Finding:
    problem: Literal["altered", "missing", "doubled"]
    request_id: str | None
    detail: str


@dataclass(slots=True)
class Totals:
    """Each decision without a finding is one of `derived`, `erased` and `recovered`."""

    decisions: int = 0
    derived: int = 0
    erased: int = 0
    recovered: int = 0
    refusals: int = 0
    published: int = 0
    unpublished: int = 0
    findings: int = 0
