"""Turn a verdict into its event."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import orjson

from tallygate.events import Accepted, Decided, Held, Rejected
from tallygate.requests import Request
from tallygate_worker.gate.verdicts import Accept, Verdict


@dataclass(slots=True)
class Attempt:
    """One try at deciding a request."""

    request: Request
    request_hash: bytes
    traceparent: str | None
    number: int = 1
    fresh: bool = False
    size: int = 0
    """The bytes of the request's record."""


def event_id(*name: object) -> str:
    """A version 8 UUID that depends on nothing but `name`, so any resend has the same one."""
    h = hashlib.sha256(orjson.dumps(name)).hexdigest()
    return f"{h[:8]}-{h[8:12]}-8{h[12:15]}-8{h[15:18]}-{h[18:30]}"


def event_for(
    attempt: Attempt,
    verdict: Verdict,
    *,
    prefix: str,
    pipeline_version: str,
    final: bool,
    decided_by: str = "gate",
) -> Decided:
    """`final` turns a hold into a rejection."""
    request = attempt.request
    fields: dict[str, Any] = {
        "decided_at": datetime.now(UTC),
        "request_id": request.request_id,
        "attempt": attempt.number,
        "policy": request.policy,
        "document_id": request.document_id,
        "pipeline_version": pipeline_version,
        "request_hash": attempt.request_hash.hex(),
        "metadata": request.metadata,
    }
    # A final event's id leaves the attempt out. If a second accept were ever made, from a ledger
    # that had forgotten the first, consumers would still see an id that they had recorded.
    if isinstance(verdict, Accept):
        return Accepted(
            event_id=event_id(prefix, request.request_id, "accepted"),
            value=verdict.value,
            unit=request.unit,
            rows=verdict.rows,
            minus_rows=verdict.minus_rows,
            decided_by=decided_by,
            **fields,
        )
    fields |= {"reason": verdict.reason, "detail": verdict.detail}
    if final:
        return Rejected(event_id=event_id(prefix, request.request_id, "rejected"), **fields)
    return Held(event_id=event_id(prefix, request.request_id, "held", attempt.number), **fields)


def rejection_of(held: Held, *, prefix: str, detail: str) -> Rejected:
    """An operator's. It needs only the hold's event, so a hold can always be closed."""
    changes = {
        "type": "rejected",
        "event_id": event_id(prefix, held.request_id, "rejected"),
        "decided_at": datetime.now(UTC),
        "detail": detail,
    }
    return Rejected(**dict(held) | changes)
