"""Write a file's rows to the default source in one transaction."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass

from tallygate_ops.loading.faults import MOST_SHOWN, NotLoaded, quote
from tallygate_ops.loading.rows import Row
from tallygate_worker.gate import documents
from tallygate_worker.ledger import loading
from tallygate_worker.ledger.database import BadData, Ledger

_LIMITS = {
    "rows": documents.MAX_ROWS,
    "characters in one description": documents.MAX_DESCRIPTION_CHARACTERS,
    "characters of descriptions": documents.MAX_TEXT_CHARACTERS,
    "bytes of row ids": documents.MAX_ROW_ID_BYTES,
}


@dataclass(frozen=True)
class Stored:
    new: int
    replaced: int
    unchanged: int
    warnings: list[str]


async def store(ledger: Ledger, rows: Iterable[Row], *, replace: bool, dry_run: bool) -> Stored:
    async with ledger.trial() if dry_run else ledger.transaction() as together:
        return await _store(together, rows, replace)


async def _store(ledger: Ledger, rows: Iterable[Row], replace: bool) -> Stored:
    async def refuse(
        find: Callable[..., Awaitable[Sequence[tuple[object, ...]]]], cause: str
    ) -> None:
        if found := await find(ledger, limit=MOST_SHOWN):
            shown = [[quote(v) if isinstance(v, str) else v for v in row] for row in found]
            raise NotLoaded(*(cause.format(*values) for values in shown))

    await loading.begin_load(ledger)
    await ledger.copy("read_rows", rows)
    await loading.compare_loaded_documents(ledger)
    spent = (
        "The document {0} cannot be changed: its row {1} has paid for the request {2}. That holds "
        "even if it has since been erased, or paid from another source. Leave it out of the file."
    )
    await refuse(loading.spent_loaded_documents, spent)
    if not replace:
        await refuse(loading.changed_documents, "The document {0} has other rows. Use --replace.")

    states = await loading.count_loaded_documents(ledger)
    oversized = await loading.oversized_documents(
        ledger, limits=tuple(_LIMITS.values()), limit=MOST_SHOWN
    )
    warnings = [
        f"The document {quote(document_id)} has more than {limit:,} {what}, so a request for it "
        "will be held as too_large."
        for document_id, *sizes in oversized
        for size, (what, limit) in zip(sizes, _LIMITS.items(), strict=True)
        if size > limit
    ]
    try:
        await loading.write_loaded_rows(ledger)
    except BadData:
        await loading.undo_writing(ledger)
        await refuse(
            loading.repeated_row_ids,
            "line {0}: the row id {1} is on line {2} too. Choose another --row-id-column, or "
            "number the rows with --row-id-column none.",
        )
        raise
    if "changed" in states:
        # Whoever read the old rows could still spend them after this commit, and the same items
        # could then pay again under other ids. So look last, while no attempt can open or close.
        await loading.hold_decisions_still(ledger)
        await refuse(
            loading.documents_being_judged,
            "The document {0} is being judged for the request {1}. Try again once that is decided.",
        )
        await refuse(loading.spent_loaded_documents, spent)
    return Stored(states.get("new", 0), states.get("changed", 0), states.get("same", 0), warnings)
