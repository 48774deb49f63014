"""The request: what a producer asks Tallygate to judge."""

import hashlib
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from tallygate import exact_json
from tallygate.amounts import Amount, Unit, shortest
from tallygate.faults import describe, field_name

MAX_RECORD_BYTES = 1_000_000
MAX_ID_CHARACTERS = 256
MAX_QUESTION_CHARACTERS = 20_000
MAX_CONTEXT_CHARACTERS = 500_000
MAX_METADATA_BYTES = 16 * 1024
MAX_METADATA_DEPTH = 32

# No control characters, and no space at either end: "a" and "a " would pay separately.
Id = Annotated[
    str,
    StringConstraints(
        max_length=MAX_ID_CHARACTERS,
        pattern=r"^[^\s\x00-\x1f\x7f-\x9f]([^\x00-\x1f\x7f-\x9f]*[^\s\x00-\x1f\x7f-\x9f])?$",
    ),
]
Name = Annotated[Id, StringConstraints(max_length=64)]
Operation = Literal["sum", "difference", "rate"]
Rounding = Literal["half_up", "half_even", "half_down", "up", "down", "ceiling", "floor"]
Places = Annotated[int, Field(ge=0, le=18)]

_AMOUNT_KEYS = frozenset(("expected", "percent", "min", "max"))


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        """Many serialisers write null for a field that was not set."""
        if isinstance(given, dict) and None in given.values():
            known = cls.model_fields
            return {k: v for k, v in given.items() if v is not None or k not in known}
        return given


class Rate(_Strict):
    """The sum of the rows times `percent`/100, rounded once as the policy says."""

    percent: Amount = Field(description="One of the policy's `rates`.")
    rounding: Rounding | None = Field(default=None, description="If given, the policy's.")
    places: Places | None = Field(default=None, description="If given, the policy's for the unit.")


class Limit(_Strict):
    """A range that the result must fall in, on top of the policy's bounds."""

    min: Amount | None = Field(default=None, description="Must not be above `max`.")
    max: Amount | None = Field(default=None, description="Must not be below `min`.")
    inclusive: bool = Field(default=True, description="Whether a result equal to an end passes.")

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("needs min, max or both")
        if self.min is not None and self.max is not None and Decimal(self.min) > Decimal(self.max):
            raise ValueError("min is above max")
        return self


def _nested_deeper_than(levels: int, value: object) -> bool:
    if not isinstance(value, dict | list):
        return False
    members = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_nested_deeper_than(levels - 1, member) for member in members)


class Request(_Strict):
    """One question about the rows of one document."""

    request_id: Id = Field(
        description="Accepted at most once, ever. A resend is ignored if it differs only in "
        "`metadata` or JSON spelling, and refused otherwise. A correction needs a new id."
    )
    policy: Name = Field(description="A policy in the workers' configuration.")
    document_id: Id = Field(description="Whose rows the policy's source reads.")
    unit: Unit = Field(description="An exact label, never converted. ISO 4217 codes ignore case.")
    question: str = Field(
        max_length=MAX_QUESTION_CHARACTERS, description="What the models are asked."
    )
    context: str = Field(
        default="",
        max_length=MAX_CONTEXT_CHARACTERS,
        description="Free text for the models to read. It is not trusted.",
    )
    operation: Operation = Field(
        default="sum",
        description="`sum` adds signed rows, `difference` takes some rows from others, and `rate` "
        "takes a percentage of the sum.",
    )
    rate: Rate | None = Field(default=None, description="With the `rate` operation, and no other.")
    scope: Literal["selected", "all"] = Field(
        default="selected", description="Whether the models choose rows or every row must count."
    )
    limit: Limit | None = Field(default=None, description="The models never see it.")
    expected: Amount | None = Field(
        default=None, description="A figure that the result must equal. The models never see it."
    )
    row_count: int | None = Field(
        default=None, ge=1, description="How many rows the document must have."
    )
    metadata: dict[str, Any] = Field(
        default_factory=dict,
        description=f"Copied to the events and never read. At most {MAX_METADATA_BYTES} bytes of "
        f"JSON, nested at most {MAX_METADATA_DEPTH} deep.",
    )

    @field_validator("question")
    @classmethod
    def _asks_something(cls, question: str) -> str:
        if not question.strip():
            raise ValueError("is empty")
        return question

    @field_validator("metadata")
    @classmethod
    def _fits_in_an_event(cls, metadata: dict[str, Any]) -> dict[str, Any]:
        if _nested_deeper_than(MAX_METADATA_DEPTH, metadata):
            raise ValueError(f"is nested more than {MAX_METADATA_DEPTH} deep")
        try:
            size = len(exact_json.dumps(metadata))
        except TypeError:
            raise ValueError("holds a lone surrogate or a value that is not JSON") from None
        if size > MAX_METADATA_BYTES:
            raise ValueError(f"is {size} bytes; the limit is {MAX_METADATA_BYTES}")
        return metadata

    @model_validator(mode="after")
    def _rate_goes_with_its_operation(self) -> Self:
        if self.operation == "rate" and self.rate is None:
            raise ValueError('rate: is required when operation is "rate"')
        if self.operation != "rate" and self.rate is not None:
            raise ValueError('rate: is allowed only when operation is "rate"')
        return self

    def to_json(self) -> bytes:
        """The record to publish."""
        return exact_json.dumps(self.model_dump(exclude_defaults=True))

    def content_hash(self) -> bytes:
        """SHA-256 of everything but `metadata`, however the JSON and its amounts were spelt.

        Hashes are kept for ever. Defaults are left out so that a new optional field does not turn
        the resend of an old request into a conflict.
        """
        content = self.model_dump(exclude_defaults=True)
        content.pop("metadata", None)
        for holder in (content, content.get("rate", {}), content.get("limit", {})):
            for key in holder.keys() & _AMOUNT_KEYS:
                holder[key] = shortest(Decimal(holder[key]))
        return hashlib.sha256(exact_json.dumps(content, sort_keys=True)).digest()


class InvalidRequest(ValueError):
    """A record is not a request. The message names the field and the cause."""

    def __init__(self, detail: str, request_id: str | None = None) -> None:
        super().__init__(detail)
        self.request_id = request_id


_ID: TypeAdapter[str] = TypeAdapter(Id)


def _readable_id(body: dict[str, Any]) -> str | None:
    try:
        return _ID.validate_python(body.get("request_id"), strict=True)
    except ValidationError:
        return None


def read_request(record: bytes | None) -> Request:
    """Read a record's value, or raise `InvalidRequest`."""
    if not record:
        raise InvalidRequest("the record is empty")
    if len(record) > MAX_RECORD_BYTES:
        raise InvalidRequest(f"the record is {len(record)} bytes; the limit is {MAX_RECORD_BYTES}")
    try:
        body = exact_json.loads(record.decode().removeprefix("\ufeff"))
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"the record is not UTF-8 (at byte {error.start})") from None
    except exact_json.BadJson as error:
        named = "" if error.key is None else f"{field_name([error.key])}: "
        raise InvalidRequest(f"{named}{error}") from None
    if not isinstance(body, dict):
        raise InvalidRequest("the record must be one JSON object")
    try:
        return Request.model_validate(body)
    except ValidationError as error:
        raise InvalidRequest(describe(error), _readable_id(body)) from None
