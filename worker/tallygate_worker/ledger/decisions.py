"""Turn a verdict into its event, and write both to the ledger."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import orjson

from tallygate.events import Accepted, Held, Rejected
from tallygate.requests import Request
from tallygate_worker.gate.checks import Evidence
from tallygate_worker.gate.claims import Answer
from tallygate_worker.gate.documents import Document
from tallygate_worker.gate.policy import Policy
from tallygate_worker.gate.verdicts import Accept, Hold, Verdict
from tallygate_worker.ledger.database import Ledger, columns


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
) -> Accepted | Held | Rejected:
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


def _stored_document(stored: dict[str, Any]) -> Document:
    fault = stored["fault"]
    return Document(list(map(tuple, stored["rows"])), fault and Hold(**fault))


def stored_evidence(text: str) -> Evidence:
    """Read `decisions.evidence`."""
    stored = orjson.loads(text)
    return Evidence(
        _stored_document(stored["document"]),
        [stored_answer(answer) for answer in stored["answers"]],
        stored["changed"] and _stored_document(stored["changed"]),
        stored["spent"],
        stored.get("version", 1),
    )


def stored_answer(stored: dict[str, Any]) -> Answer:
    failure = stored["failure"]
    return Answer(stored["model"], stored["claim"], failure and Hold(**failure))


@dataclass(slots=True)
class Decision:
    event: Accepted | Held | Rejected
    traceparent: str | None
    evidence: Evidence
    policy: Policy | None

    def spends(self) -> list[str]:
        if self.event.type == "accepted" and self.policy and self.policy.rows == "once":
            return self.event.rows + self.event.minus_rows
        return []


async def write_decisions(ledger: Ledger, decisions: list[Decision]) -> list[bool]:
    """Gives, for each, whether it was written. Raises `RowsSpent`."""
    evidence = [orjson.dumps(decision.evidence).decode() for decision in decisions]
    given = [
        (
            (event := decision.event).request_id,
            event.attempt,
            event.type,
            None if event.type == "accepted" else event.reason,
            event.pipeline_version,
            event.decided_at,
            decision.traceparent,
            event.to_json().decode(),
            text,
            event.policy,
            event.document_id,
            decision.spends(),
        )
        for decision, text in zip(decisions, evidence, strict=True)
    ]
    closed = set(map(tuple, await ledger.fetch("decide", given)))
    return [row[:2] in closed for row in given]


async def read_spent(
    ledger: Ledger, requests: list[Request]
) -> dict[tuple[str, str], dict[str, str]]:
    """By each request's document and policy: the rows that have paid, and for which request."""
    spent: dict[tuple[str, str], dict[str, str]] = {}
    if wanted := list({(request.document_id, request.policy) for request in requests}):
        for document_id, policy, row_id, payee in await ledger.fetch(
            "spent_rows", *columns(wanted, 2)
        ):
            spent.setdefault((document_id, policy), {})[row_id] = payee
    return spent
