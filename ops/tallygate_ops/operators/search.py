"""Search past decisions and operators' actions, newest first."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tallygate import exact_json
from tallygate_ops.operators.acting import Action
from tallygate_ops.operators.damage import decoding
from tallygate_ops.operators.filters import EARLIEST, LATEST, Filter
from tallygate_ops.operators.queue import PAGE
from tallygate_ops.operators.transactions import snapshot
from tallygate_worker.ledger.database import Ledger


@dataclass(frozen=True, slots=True)
class OutcomeCount:
    type: str
    reason: str | None
    decisions: int


def _event(request_id: str, stored: str) -> dict[str, Any]:
    with decoding(f"an event of {request_id}"):
        return dict(exact_json.loads(stored))


async def stream_decisions(
    ledger: Ledger, wanted: Filter, *, page: int = PAGE
) -> AsyncIterator[list[dict[str, Any]]]:
    """Each decision's event, as it was published."""
    query = "search_decisions" if wanted.document_id is None else "search_document"
    before: tuple[Any, ...] = LATEST, "", ""
    while True:
        async with snapshot(ledger) as moment:
            rows = await moment.fetch(query, *wanted.parameters(), wanted.type, *before, page)
        if rows:
            yield [_event(row["request_id"], row["event"]) for row in rows]
        if len(rows) < page:
            return
        before = tuple(rows[-1])


async def count_decisions(ledger: Ledger, wanted: Filter) -> list[OutcomeCount]:
    query = "count_decisions" if wanted.document_id is None else "count_document"
    async with snapshot(ledger) as moment:
        rows = await moment.fetch(query, *wanted.parameters(), wanted.type)
    return [OutcomeCount(*row) for row in rows]


async def stream_actions(
    ledger: Ledger,
    *,
    request_id: str | None = None,
    operator: str | None = None,
    action: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    page: int = PAGE,
) -> AsyncIterator[list[Action]]:
    wanted = request_id, operator, action, since or EARLIEST, until or LATEST
    before = 2**63 - 1
    while rows := await ledger.fetch("search_actions", *wanted, before, page):
        with decoding("an action"):
            actions = [Action.stored(row) for row in rows]
        yield actions
        before = rows[-1]["action_id"]
