"""Search past decisions and operators' actions, newest first."""

from collections.abc import AsyncIterator
from typing import Any

from tallygate import exact_json
from tallygate_ops.operators.damage import decoding
from tallygate_ops.operators.queue import PAGE
from tallygate_worker.ledger import search
from tallygate_worker.ledger.actions import Action, search_actions
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.search import LATEST, Filter, Found, OutcomeCount


def _event(request_id: str, stored: str) -> dict[str, Any]:
    with decoding(f"an event of {request_id}"):
        return dict(exact_json.loads(stored))


async def stream_decisions(
    ledger: Ledger, wanted: Filter, *, page: int = PAGE
) -> AsyncIterator[list[dict[str, Any]]]:
    """Each decision's event, as it was published."""
    find = search.search_decisions if wanted.document_id is None else search.search_document
    before = Found(LATEST, "", "")
    while True:
        async with ledger.snapshot() as snapshot:
            rows = await find(snapshot, wanted=wanted, before=before, limit=page)
        if rows:
            yield [_event(row.request_id, row.event) for row in rows]
        if len(rows) < page:
            return
        before = rows[-1]


async def count_decisions(ledger: Ledger, wanted: Filter) -> list[OutcomeCount]:
    count = search.count_decisions if wanted.document_id is None else search.count_document
    async with ledger.snapshot() as snapshot:
        return await count(snapshot, wanted=wanted)


async def stream_actions(
    ledger: Ledger, *, page: int = PAGE, **wanted: Any
) -> AsyncIterator[list[Action]]:
    """`wanted` are the filters of `search_actions`."""
    before = 2**63 - 1
    while actions := await search_actions(ledger, before=before, limit=page, **wanted):
        yield actions
        before = actions[-1].action_id
