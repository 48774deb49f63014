"""Writing decisions, and reading which rows have paid."""

from datetime import datetime
from typing import NamedTuple, Self

from tallygate.events import Decided
from tallygate.requests import Request
from tallygate_worker.gate.evidence import Evidence
from tallygate_worker.gate.policy import Policy
from tallygate_worker.ledger.database import Ledger, query


class Decision(NamedTuple):
    request_id: str
    attempt: int
    type: str
    reason: str | None
    pipeline_version: str
    decided_at: datetime
    traceparent: str | None
    event: str
    evidence: str
    policy: str
    document_id: str
    spends: list[str]

    @classmethod
    def of(
        cls,
        event: Decided,
        traceparent: str | None,
        evidence: Evidence,
        policy: Policy | None,
    ) -> Self:
        once = policy is not None and policy.rows == "once"
        return cls(
            event.request_id,
            event.attempt,
            event.type,
            None if event.type == "accepted" else event.reason,
            event.pipeline_version,
            event.decided_at,
            traceparent,
            event.to_json().decode(),
            evidence.to_json(),
            event.policy,
            event.document_id,
            event.rows + event.minus_rows if event.type == "accepted" and once else [],
        )


class Approval(NamedTuple):
    action_id: int
    request_id: str
    body: str
    event: str
    evidence: str


@query
async def decide(ledger: Ledger, *, decisions: list[Decision]) -> set[tuple[str, int]]: ...
@query
async def spent_rows(
    ledger: Ledger, *, requests: list[Request]
) -> list[tuple[str, str, str, str]]: ...
@query
async def approvals(
    ledger: Ledger, *, policy: str | None, since: datetime, after: int, limit: int
) -> list[Approval]: ...


async def read_spent(ledger: Ledger, requests: list[Request]) -> list[dict[str, str]]:
    """For each request: the rows of its document that have paid, and for which request."""
    spent: dict[tuple[str, str], dict[str, str]] = {}
    if wanted := list({(each.document_id, each.policy): each for each in requests}.values()):
        for document_id, policy, row_id, payee in await spent_rows(ledger, requests=wanted):
            spent.setdefault((document_id, policy), {})[row_id] = payee
    return [spent.get((each.document_id, each.policy), {}) for each in requests]
