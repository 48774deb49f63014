"""All the rows that the ledger has for a request."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from tallygate_worker.ledger.actions import Action
from tallygate_worker.ledger.database import Ledger, query
from tallygate_worker.ledger.holds import StoredHold

State = Literal["pending", "held", "accepted", "rejected"]


class StoredRequest(NamedTuple):
    request_id: str
    request_hash: bytes
    policy: str
    document_id: str
    traceparent: str | None
    received_at: datetime
    erased_at: datetime | None
    body: str | None


class StoredDecision(NamedTuple):
    request_id: str
    attempt: int
    type: str
    reason: str | None
    policy: str
    pipeline_version: str
    decided_at: datetime
    event: str
    evidence: str | None
    recovered_at: datetime | None


class Summary(NamedTuple):
    request_id: str
    has_text: bool
    reason: str | None
    states: list[tuple[State, int]]


@dataclass(slots=True)
class RequestRecords:
    request_id: str
    request: StoredRequest | None = None
    decisions: list[StoredDecision] = field(default_factory=list)
    """Oldest first. An operator's decision follows the hold of the same attempt."""
    states: list[tuple[State, int]] = field(default_factory=list)
    """Each with its attempt. In a sound ledger there is exactly one."""
    hold: StoredHold | None = None
    actions: list[Action] = field(default_factory=list)
    spent: set[str] = field(default_factory=set)


@query
async def requests_between(ledger: Ledger, *, first: str, last: str) -> list[StoredRequest]: ...
@query
async def decisions_between(ledger: Ledger, *, first: str, last: str) -> list[StoredDecision]: ...
@query
async def holds_between(ledger: Ledger, *, first: str, last: str) -> list[StoredHold]: ...
@query
async def states_between(
    ledger: Ledger, *, first: str, last: str
) -> list[tuple[str, State, int]]: ...
@query
async def actions_between(ledger: Ledger, *, first: str, last: str) -> list[Action]: ...
@query
async def spent_between(ledger: Ledger, *, first: str, last: str) -> list[tuple[str, str]]: ...
@query
async def request_summaries(
    ledger: Ledger, *, request_ids: Sequence[str] = (), document_id: str | None = None
) -> list[Summary]: ...


async def records_between(ledger: Ledger, *, first: str, last: str) -> list[RequestRecords]:
    """As they are at one moment."""
    found: dict[str, RequestRecords] = {}

    def of(request_id: str) -> RequestRecords:
        return found.get(request_id) or found.setdefault(request_id, RequestRecords(request_id))

    async with ledger.snapshot() as moment:
        for request in await requests_between(moment, first=first, last=last):
            of(request.request_id).request = request
        for decision in await decisions_between(moment, first=first, last=last):
            of(decision.request_id).decisions.append(decision)
        for hold in await holds_between(moment, first=first, last=last):
            of(hold.request_id).hold = hold
        for request_id, state, attempt in await states_between(moment, first=first, last=last):
            of(request_id).states.append((state, attempt))
        for action in await actions_between(moment, first=first, last=last):
            of(action.request_id or "").actions.append(action)
        for request_id, row_id in await spent_between(moment, first=first, last=last):
            of(request_id).spent.add(row_id)
    return list(found.values())
