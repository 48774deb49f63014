"""The events: what Tallygate says about each record on the request topic."""

import re
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from tallygate import exact_json
from tallygate.amounts import FIXED_POINT
from tallygate.errors import UnreadableEvent
from tallygate.faults import describe

SCHEMA_VERSION = 1
UTC_TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?Z"

HoldReason = Literal[
    "unknown_policy",
    "not_allowed",
    "no_source_rows",
    "source_invalid",
    "too_large",
    "model_error",
    "model_refused",
    "model_truncated",
    "malformed_claim",
    "model_abstained",
    "disagreement",
    "low_confidence",
    "source_changed",
    "unit_mismatch",
    "invalid_rows",
    "recompute_mismatch",
    "excess_precision",
    "out_of_bounds",
    "limit_breached",
    "reconciliation_break",
    "already_counted",
    "needs_review",
]
"""In the order in which the gate applies them."""

UNDECIDED: Final = "undecided"
"""The reason of a rejection by an operator of a request that was still waiting."""

RefusalReason = Literal["invalid_request", "request_conflict"]


_is_utc_time = re.compile(UTC_TIME).fullmatch


def _time(given: object) -> object:
    return (
        datetime.fromisoformat(given) if isinstance(given, str) and _is_utc_time(given) else given
    )


_Reason = Annotated[str, Field(description="For programs. Later versions may add reasons.")]
_Detail = Annotated[str, Field(description="For a person. Its wording may change.")]


class _Event(BaseModel):
    # Later versions may add fields and reasons, so readers ignore the first and take any `reason`.
    model_config = ConfigDict(frozen=True, extra="ignore")

    schema_version: int = Field(
        default=SCHEMA_VERSION,
        description="Rises only when a reader of this version would misread. Stop at a higher one.",
    )
    event_id: str = Field(
        min_length=1, description="The same on any delivery. Record it with your effect."
    )
    decided_at: Annotated[datetime, BeforeValidator(_time)] = Field(description="RFC 3339, in UTC.")

    def to_json(self) -> bytes:
        """The record as it is published."""
        fields = dict(self.__dict__)
        fields["decided_at"] = self.decided_at.isoformat().replace("+00:00", "Z")
        return exact_json.dumps(fields)


class _Decision(_Event):
    request_id: str = Field(description="The request's.")
    attempt: int = Field(description="From 1. Each replay of a hold adds one.")
    policy: str = Field(description="The request's. All policies share the topics.")
    document_id: str = Field(description="The request's.")
    pipeline_version: str = Field(description="A hash of the prompt, policy and models.")
    request_hash: str = Field(description="A hash of the request's content, `metadata` aside.")
    metadata: dict[str, Any] = Field(description="That of the first record with this request.")


class Accepted(_Decision):
    """The amount is safe to act on. Final: a request is accepted at most once."""

    type: Literal["accepted"] = "accepted"
    value: str = Field(
        pattern=f"^{FIXED_POINT}$",
        description="Exact, and padded to the currency's minor unit. Never read it as a float.",
    )
    unit: str = Field(description="The request's, with a currency code in upper case.")
    rows: list[str] = Field(description="The source's ids of the rows that were counted.")
    minus_rows: list[str] = Field(description="The source's ids of the rows that were subtracted.")
    decided_by: str = Field(description="`gate`, or `operator:` and who approved.")

    @property
    def amount(self) -> Decimal:
        """`value` as a number."""
        return Decimal(self.value)


class Held(_Decision):
    """The gate did not pass. Open until an operator acts."""

    type: Literal["held"] = "held"
    reason: _Reason
    detail: _Detail


class Rejected(_Decision):
    """The request is closed without an amount. Final."""

    type: Literal["rejected"] = "rejected"
    reason: _Reason
    detail: _Detail


class Refused(_Event):
    """A record never became a request. It takes no id and changes no decision."""

    type: Literal["refused"] = "refused"
    request_id: str | None = Field(description="Null if the record had no readable id.")
    reason: _Reason
    detail: _Detail
    partition: int = Field(description="The refused record's partition of the request topic.")
    offset: int = Field(description="Its offset. Other records may bear the same `request_id`.")


Decided = Accepted | Held | Rejected
Event = Decided | Refused
_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="type")])


def read_event(record: bytes | None) -> Event:
    """Read a record from either event topic, or raise `UnreadableEvent`."""
    try:
        body = exact_json.loads((record or b"").decode())
    except ValueError as error:
        raise UnreadableEvent(f"the record is not an event: {error}") from None
    version = body.get("schema_version") if isinstance(body, dict) else None
    if type(version) is not int:
        raise UnreadableEvent("the record is not an event: it has no integer schema_version")
    if version != SCHEMA_VERSION:
        raise UnreadableEvent(
            f"the event has schema_version {version}, and this version of tallygate reads "
            f"{SCHEMA_VERSION}; upgrade it"
        )
    try:
        return _EVENT.validate_python(body, strict=True)
    except ValidationError as error:
        raise UnreadableEvent(f"the record is not an event: {describe(error)}") from None
