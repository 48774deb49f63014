"""Operators' approvals as cases: the rows that a person chose are the known answer."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any

from tallygate import exact_json, read_request
from tallygate_ops.evaluation.cases import ASKED
from tallygate_ops.operators.damage import decoding
from tallygate_ops.operators.queue import PAGE
from tallygate_worker.gate.evidence import Evidence
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.decisions import approvals
from tallygate_worker.ledger.search import EARLIEST


def _case(body: str, event: str, evidence: str) -> dict[str, Any]:
    request, accepted = read_request(body.encode()), exact_json.loads(event)
    rows = Evidence.stored(evidence).document.rows
    return {
        "case_id": request.request_id,
        "kind": "approved",
        "policy": request.policy,
        **request.model_dump(include=set(ASKED), exclude_defaults=True),
        "rows": [row._asdict() for row in rows],
        "answer": {key: accepted[key] for key in ("value", "rows", "minus_rows")},
    }


async def approved_cases(
    ledger: Ledger, policy: str | None, since: datetime | None
) -> AsyncIterator[dict[str, Any]]:
    """Oldest first."""
    after = 0
    while found := await approvals(
        ledger, policy=policy, since=since or EARLIEST, after=after, limit=PAGE
    ):
        for after, request_id, *stored in found:  # noqa: B007
            with decoding(f"the approval of {request_id}"):
                case = _case(*stored)
            yield case
