"""A policy: the operator's rules for one kind of request."""

from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from tallygate.amounts import Amount, Unit, canonical_unit
from tallygate.events import HoldReason
from tallygate.requests import Operation
from tallygate_worker.gate.claims import Confidence


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    instructions: str = ""
    bounds: Annotated[dict[Unit, tuple[Amount, Amount]], Field(min_length=1)]
    rows: Literal["once", "reusable"] = "once"
    operations: Annotated[list[Operation], Field(min_length=1)] = ["sum"]
    rates: list[Amount] = []
    source: str | None = None
    review_above: dict[Unit, Amount] = {}
    reject_on: list[HoldReason] = []
    min_confidence: Confidence = "medium"
    approvals: Literal[1, 2] = 1

    @field_validator("bounds", "review_above", mode="before")
    @classmethod
    def _names_each_unit_once(cls, by_unit: object) -> object:
        units = [canonical_unit(unit) for unit in by_unit] if isinstance(by_unit, dict) else []
        if twice := [unit for unit in units if units.count(unit) > 1]:
            raise ValueError(f"names {twice[0]} twice")
        return by_unit

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for unit, (low, high) in self.bounds.items():
            if Decimal(low) > Decimal(high):
                raise ValueError(f"bounds.{unit} must be [lowest, highest]")
        if "rate" in self.operations and not self.rates:
            raise ValueError("rates must list the percentages that the rate operation may use")
        for unit, threshold in self.review_above.items():
            if unit not in self.bounds:
                raise ValueError(f"review_above.{unit} names a unit that is not in bounds")
            if Decimal(threshold) < 0:
                raise ValueError(f"review_above.{unit} is a size, so it cannot be negative")
        return self
