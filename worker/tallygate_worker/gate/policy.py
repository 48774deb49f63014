"""A policy: the operator's rules for one kind of request."""

from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from tallygate.amounts import MINOR_UNITS, Amount, Unit, canonical_unit
from tallygate.events import HoldReason
from tallygate.requests import Operation, Places, Rate, Request, Rounding
from tallygate_worker.gate.claims import Confidence

_STORED = "stored"


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    instructions: str = ""
    bounds: Annotated[dict[Unit, tuple[Amount, Amount]], Field(min_length=1)]
    rows: Literal["once", "reusable"] = "once"
    operations: Annotated[list[Operation], Field(min_length=1)] = ["sum"]
    rates: list[Amount] = []
    rounding: Rounding | None = None
    places: dict[Unit, Places] = {}
    source: str | None = None
    review_above: dict[Unit, Amount] = {}
    reject_on: list[HoldReason] = []
    min_confidence: Confidence = "medium"
    approvals: int = Field(default=1, ge=1, le=2)

    @classmethod
    def stored(cls, fields: dict[str, Any]) -> Self:
        """One that a worker has run. It stays readable although today's file would be refused."""
        return cls.model_validate(fields, context=_STORED)

    def own_rate(self, percent: str, unit: str) -> Rate:
        """`places` is `None` for a unit that has no minor unit and for which none are set."""
        places = self.places.get(unit, MINOR_UNITS.get(unit))
        return Rate(percent=percent, rounding=self.rounding or "half_up", places=places)

    def complete(self, request: Request) -> Request:
        """`request`, with this policy's rounding where its rate names none."""
        if (rate := request.rate) is None:
            return request
        named = rate.model_dump(exclude_none=True)
        rate = self.own_rate(rate.percent, request.unit).model_copy(update=named)
        return request.model_copy(update={"rate": rate})

    @field_validator("bounds", "review_above", "places", mode="before")
    @classmethod
    def _names_each_unit_once(cls, by_unit: object) -> object:
        units = [canonical_unit(unit) for unit in by_unit] if isinstance(by_unit, dict) else []
        if twice := [unit for unit in units if units.count(unit) > 1]:
            raise ValueError(f"names {twice[0]} twice")
        return by_unit

    @field_validator("approvals", mode="before")
    @classmethod
    def _is_a_count(cls, approvals: object) -> object:
        if isinstance(approvals, bool):
            raise ValueError("must be 1 or 2: the number of operators who approve a hold")
        return approvals

    @model_validator(mode="after")
    def _leaves_no_gap(self, info: ValidationInfo) -> Self:
        if info.context == _STORED:
            return self
        for unit, (low, high) in self.bounds.items():
            if Decimal(low) > Decimal(high):
                raise ValueError(f"bounds.{unit} must be [lowest, highest]")
        if "rate" in self.operations and not self.rates:
            raise ValueError("rates must list the percentages that the rate operation may use")
        for key, by_unit in (("review_above", self.review_above), ("places", self.places)):
            if stray := [unit for unit in by_unit if unit not in self.bounds]:
                raise ValueError(f"{key}.{stray[0]} names a unit that is not in bounds")
        for unit in self.bounds if self.review_above else ():
            if unit not in self.review_above:
                raise ValueError(
                    f"review_above omits {unit}, so no amount in {unit} would be reviewed. Give "
                    "every unit in bounds a threshold; its highest bound means no review"
                )
            if Decimal(self.review_above[unit]) < 0:
                raise ValueError(f"review_above.{unit} is a size, so it cannot be negative")
        return self
