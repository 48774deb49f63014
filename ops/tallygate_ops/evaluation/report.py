"""The report: what report.json holds, and a baseline is read from. It has no text of any case."""

from datetime import datetime
from math import sqrt
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from tallygate.amounts import Amount
from tallygate_ops.evaluation.layers import Grade

_Z = 1.959964


class Share(BaseModel):
    """A count, and Wilson's 95% interval for its share."""

    count: int
    of: int
    low: float
    high: float

    @classmethod
    def measured(cls, count: int, of: int, repeat: int = 1) -> Self:
        """Repeats of a case are not independent, so they do not narrow the interval."""
        if not of:
            return cls(count=0, of=0, low=0, high=1)
        share, size = count / of, of / repeat
        centre = share + _Z**2 / (2 * size)
        spread = _Z * sqrt(share * (1 - share) / size + _Z**2 / (4 * size**2))
        low, high = (abs(centre + side * spread) / (1 + _Z**2 / size) for side in (-1, 1))
        return cls(count=count, of=of, low=round(low, 4), high=round(high, 4))

    @property
    def share(self) -> float:
        return self.count / self.of if self.of else 0

    def __str__(self) -> str:
        if not self.of:
            return "none"
        return f"{self.count:,}/{self.of:,} {self.share:.0%} ({self.low:.1%}-{self.high:.1%})"


class Layer(BaseModel):
    name: str
    right: Share
    wrong: Share
    held: Share


class Group(BaseModel):
    """All the cases, or those of one operation or kind."""

    name: str
    cases: int
    layers: list[Layer]


class ModelScore(BaseModel):
    name: str
    settings: dict[str, Any]
    reported_as: list[str]
    """The names and fingerprints that the endpoint gave."""
    valid_at_once: Share
    valid_after_repair: Share
    correct: Share
    calls: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost: str | None
    median_ms: int | None
    p95_ms: int | None

    def figures(self) -> dict[str, Share | str]:
        waits = [f"{ms / 1000:,.2f} s" for ms in (self.median_ms, self.p95_ms) if ms is not None]
        return {
            "Model": self.name,
            "Valid without repair": self.valid_at_once,
            "Valid after repair": self.valid_after_repair,
            "Correct": self.correct,
            "Calls": f"{self.calls:,}",
            "Input tokens (cached)": f"{self.input_tokens:,} ({self.cached_tokens:,})",
            "Output tokens": f"{self.output_tokens:,}",
            "Cost": self.cost or "no prices set",
            "Latency: median, 95th": ", ".join(waits),
        }


class Mistakes(BaseModel):
    """Among the judgments in which both models gave an amount."""

    both_wrong: Share
    both_wrong_if_independent: float
    same_wrong_amount: Share
    same_wrong_rows: Share


class Outcome(BaseModel):
    grade: Grade
    value: Amount | None
    reason: str | None
    claimed: list[str | None]

    def __str__(self) -> str:
        return f"held ({self.reason})" if self.value is None else f"{self.grade} {self.value}"


class CaseScore(BaseModel):
    case_id: str
    digest: str
    answer: Amount | None
    outcomes: list[Outcome] = Field(min_length=1)
    """One for each round."""

    def summary(self) -> str:
        return ", ".join(dict.fromkeys(map(str, self.outcomes)))


class Change(BaseModel):
    case_id: str
    was: str
    now: str


class Comparison(BaseModel):
    cases: int
    added: int
    right_before: float
    right_now: float
    max_drop: float
    """These three are percentages."""
    differs_in: list[str]
    changes: list[Change]
    new_wrong_accepts: list[str]
    failures: list[str]

    def summary(self) -> str:
        differs = ", ".join(self.differs_in) or "neither prompt nor models"
        return (
            f"Right accepts went from {self.right_before:g}% to {self.right_now:g}%. Cases "
            f"compared: {self.cases:,}; with another outcome: {len(self.changes):,}; added: "
            f"{self.added:,}. The runs differ in {differs}."
        )


class Report(BaseModel):
    format: Literal[1] = 1
    asked_at: datetime
    prompt: str
    """Its digest."""
    repeat: int
    groups: list[Group] = Field(min_length=1)
    holds: dict[str, Share]
    right_by_other_rows: int
    models: list[ModelScore] = Field(min_length=2, max_length=2)
    mistakes: Mistakes
    same_branch: Share | None
    comparison: Comparison | None = None
    cases: list[CaseScore] = Field(min_length=1)

    def title(self) -> str:
        cases = f"{len(self.cases):,} case{'s' * (len(self.cases) > 1)}"
        rounds = f", {self.repeat} times each" * (self.repeat > 1)
        models = " and ".join(model.name for model in self.models)
        when = f"{self.asked_at:%Y-%m-%d %H:%M} UTC"
        return f"{cases}{rounds}, asked of {models} on {when} with prompt {self.prompt}."

    def model_table(self) -> list[tuple[str, Share | str, Share | str]]:
        """Headings first, as in `pair_table`."""
        first, second = (model.figures() for model in self.models)
        return [(name, first[name], second[name]) for name in first]

    def pair_table(self) -> list[tuple[str, Share | str]]:
        mistakes = self.mistakes
        rows: list[tuple[str, Share | str]] = [
            ("Both models", "Cases"),
            ("Both wrong", mistakes.both_wrong),
            ("Both wrong, were they independent", f"{mistakes.both_wrong_if_independent:g}"),
            ("The same wrong amount", mistakes.same_wrong_amount),
            ("The same wrong rows", mistakes.same_wrong_rows),
            ("A right accept from other rows", f"{self.right_by_other_rows:,}"),
        ]
        if self.same_branch:
            rows.append((f"The same outcome all {self.repeat} times", self.same_branch))
        return rows
