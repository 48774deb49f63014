"""Remove text, evidence, replies and cached answers. Ids, hashes and events stay for ever.

Only closed requests are erased: a worker needs the text of a pending one, and a reviewer that of a
hold. Prompts need no erasing, since they are rendered from the request and its evidence.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from tallygate_ops.operators.acting import NotDone, Signature, record
from tallygate_ops.operators.damage import only_state
from tallygate_ops.operators.review import Stale, reject
from tallygate_worker.config import Addresses
from tallygate_worker.ledger import erasure, requests
from tallygate_worker.ledger.database import Ledger

_AT_ONCE = 1000


@dataclass(frozen=True, slots=True)
class Erasure:
    erased: int
    source_rows: int
    rejected: list[str]
    held: list[str]
    pending: list[str]
    dry_run: bool
    out_of_reach: list[str]


def out_of_reach(config: Addresses) -> list[str]:
    """Where copies of the text may remain."""
    return [
        f"the topic {config.kafka.topics.requests}, until its retention ends",
        "ids and metadata in events, and operators' notes, which are kept for ever",
        "your own source tables",
        "Postgres's backups and write-ahead log, and dead rows until they are vacuumed",
        "cases that were exported with `export-approvals`, and the runs of `eval` over them",
        "whatever the model providers keep",
    ]


async def _requests_by_state(ledger: Ledger, document_id: str) -> dict[str, list[str]]:
    states: dict[str, list[str]] = {"closed": [], "held": [], "pending": []}
    for request in await requests.request_summaries(ledger, document_id=document_id):
        state, _ = only_state(request.request_id, request.states)
        states.get(state, states["closed"]).append(request.request_id)
    return states


async def erase_document(
    config: Addresses,
    ledger: Ledger,
    document_id: str,
    by: Signature,
    *,
    reject_holds: bool = False,
    dry_run: bool = False,
) -> Erasure:
    """The rows in `source_rows` lose their descriptions too, once no open request needs them."""
    states = await _requests_by_state(ledger, document_id)
    all_rows, with_text = await erasure.count_source_rows(ledger, document_id=document_id)
    if not (all_rows or any(states.values())):
        raise NotDone(f"The ledger has no request or row of document {document_id}.")

    rejected = []
    if reject_holds and dry_run:
        rejected, states["held"] = states["held"], []
        states["closed"] += rejected
    elif reject_holds:
        by.require_note("to reject the holds")
        for request_id in states["held"]:
            with suppress(Stale):
                await reject(config, ledger, request_id, by)
                rejected.append(request_id)
        states = await _requests_by_state(ledger, document_id)

    closed, held, pending = states["closed"], states["held"], states["pending"]
    source_rows = 0 if held or pending else with_text
    if not dry_run:
        async with ledger.transaction() as together:
            erased = await erasure.erase_requests(together, request_ids=closed)
            if source_rows:
                source_rows = await erasure.erase_descriptions(together, document_id=document_id)
            await record(
                together, by, "erase", document=document_id, requests=len(erased), rows=source_rows
            )
    return Erasure(len(closed), source_rows, rejected, held, pending, dry_run, out_of_reach(config))


async def prune(
    ledger: Ledger,
    closed_before: datetime,
    by: Signature,
    *,
    dry_run: bool = False,
    on_progress: Callable[[int], object] = int,
) -> int:
    """Gives how many requests were erased. It works in small steps, and can be interrupted."""
    if not dry_run:
        await record(ledger, by, "prune", closed_before=closed_before)
    pruned, after = 0, ""
    while True:
        last, request_ids = await erasure.prunable_requests(
            ledger, after=after, closed_before=closed_before, limit=_AT_ONCE
        )
        if last is None:
            return pruned
        after = last
        if request_ids and not dry_run:
            request_ids = await erasure.erase_requests(ledger, request_ids=request_ids)
        pruned += len(request_ids)
        on_progress(len(request_ids))
