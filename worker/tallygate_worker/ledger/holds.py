"""The open holds."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from tallygate_worker.ledger.actions import Actor
from tallygate_worker.ledger.database import Ledger, query
from tallygate_worker.ledger.search import Filter


class Place(NamedTuple):
    """A position in the queue, which stays valid when the hold that was there is closed."""

    held_at: datetime
    request_id: str


class AttemptId(NamedTuple):
    request_id: str
    attempt: int


@dataclass(slots=True)
class StoredHold:
    request_id: str
    attempt: int
    reason: str
    held_at: datetime
    policy: str
    document_id: str
    pipeline_version: str
    proposed_by: str | None
    detail: str = ""
    """`open_holds` gives the whole event, since Postgres cannot parse every JSON text."""


@dataclass(frozen=True, slots=True)
class ReasonCount:
    reason: str
    holds: int
    oldest: datetime


class ReplayOutcome(NamedTuple):
    request_id: str
    attempt: int
    type: str | None
    reason: str | None
    parked: bool | None


@query
async def open_holds(
    ledger: Ledger, *, wanted: Filter, after: Place, limit: int
) -> list[StoredHold]: ...
@query
async def count_holds(ledger: Ledger, *, wanted: Filter) -> list[ReasonCount]: ...
@query
async def holds_to_replay(
    ledger: Ledger, *, wanted: Filter
) -> list[tuple[str, int, str, bool]]: ...
@query
async def open_replays(
    ledger: Ledger, *, attempts: list[AttemptId], fresh: bool, by: Actor, details: str
) -> list[AttemptId]: ...
@query
async def replay_outcomes(ledger: Ledger, *, attempts: list[AttemptId]) -> list[ReplayOutcome]: ...
@query
async def share_pending(ledger: Ledger) -> None: ...
@query
async def lock_hold(ledger: Ledger, *, request_id: str, attempt: int) -> bool | None: ...
@query
async def reopen_attempt(ledger: Ledger, *, request_id: str) -> None: ...
@query
async def mark_proposed(ledger: Ledger, *, request_id: str, operator: str) -> None: ...
