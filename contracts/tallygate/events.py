"""The events: what Tallygate says about each record on the request topic."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from tallygate import exact_json
from tallygate.amounts import FIXED_POINT
from tallygate.errors import UnreadableEvent
from tallygate.faults import describe

SCHEMA_VERSION = 1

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

RefusalReason = Literal["invalid_request", "request_conflict"]


class _Event(BaseModel):
    # Later versions may add fields and reasons, so readers ignore the first and take any `reason`.
    model_config = ConfigDict(frozen=True, extra="ignore")

    schema_version: int = SCHEMA_VERSION
    event_id: str
    decided_at: datetime

    def to_json(self) -> bytes:
        """The record as it is published."""
        fields = dict(self.__dict__)
        fields["decided_at"] = self.decided_at.isoformat().replace("+00:00", "Z")
        return exact_json.dumps(fields)


class _Decision(_Event):
    request_id: str
    attempt: int
    policy: str
    document_id: str
    pipeline_version: str
    request_hash: str
    metadata: dict[str, Any]


class Accepted(_Decision):
    """The amount is safe to act on. Final: a request is accepted at most once."""

    type: Literal["accepted"] = "accepted"
    value: str = Field(pattern=f"^{FIXED_POINT}$")
    unit: str
    rows: list[str]
    minus_rows: list[str]
    decided_by: str


class Held(_Decision):
    """The gate did not pass. Open until an operator acts."""

    type: Literal["held"] = "held"
    reason: str
    detail: str


class Rejected(_Decision):
    """The request is closed without an amount. Final."""

    type: Literal["rejected"] = "rejected"
    reason: str
    detail: str


class Refused(_Event):
    """A record never became a request. It claims no id and changes no decision."""

    type: Literal["refused"] = "refused"
    request_id: str | None
    reason: str
    detail: str
    partition: int
    offset: int


Event = Accepted | Held | Rejected | Refused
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
        return _EVENT.validate_python(body)
    except ValidationError as error:
        raise UnreadableEvent(f"the record is not an event: {describe(error)}") from None
