"""Write a file's rows to the default source in one transaction."""

from collections.abc import Iterable
from dataclasses import dataclass

import asyncpg

from tallygate_ops.loading.faults import MOST_SHOWN, NotLoaded, quote
from tallygate_ops.loading.rows import Row
from tallygate_worker.gate import documents
from tallygate_worker.ledger.connections import FAILURES, Connection
from tallygate_worker.ledger.database import Ledger, PostgresFailed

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
    try:
        async with ledger.lend() as connection:
            transaction = connection.transaction(isolation="read_committed")
            await transaction.start()
            stored = await _store(connection, ledger.queries, rows, replace)
            await (transaction.rollback() if dry_run else transaction.commit())
    except asyncpg.LockNotAvailableError:
        raise NotLoaded("The ledger is busy with a long transaction. Try again.") from None
    except FAILURES as error:
        raise PostgresFailed(error) from None
    return stored


async def _store(
    connection: Connection, query: dict[str, str], rows: Iterable[Row], replace: bool
) -> Stored:
    async def refuse(name: str, cause: str) -> None:
        if found := await connection.fetch(query[name], MOST_SHOWN):
            shown = [[quote(v) if isinstance(v, str) else v for v in row] for row in found]
            raise NotLoaded(*(cause.format(*values) for values in shown))

    await connection.execute(query["begin_load"])
    await connection.copy_records_to_table("read_rows", schema_name="pg_temp", records=rows)
    await connection.execute(query["compare_loaded_documents"])
    spent = (
        "The document {0} cannot be changed: its row {1} has paid for the request {2}. That holds "
        "even if it has since been erased, or paid from another source. Leave it out of the file."
    )
    await refuse("spent_loaded_documents", spent)
    if not replace:
        await refuse("changed_documents", "The document {0} has other rows. Use --replace.")

    states = dict(map(tuple, await connection.fetch(query["count_loaded_documents"])))
    oversized = await connection.fetch(query["oversized_documents"], *_LIMITS.values(), MOST_SHOWN)
    warnings = [
        f"The document {quote(document_id)} has more than {limit:,} {what}, so a request for it "
        "will be held as too_large."
        for document_id, *sizes in oversized
        for size, (what, limit) in zip(sizes, _LIMITS.items(), strict=True)
        if size > limit
    ]
    try:
        async with connection.transaction():
            await connection.execute(query["write_loaded_rows"])
    except asyncpg.UniqueViolationError:
        await refuse(
            "repeated_row_ids",
            "line {0}: the row id {1} is on line {2} too. Choose another --row-id-column, or "
            "number the rows with --row-id-column none.",
        )
        raise
    if "changed" in states:
        # Whoever read the old rows could still spend them after this commit, and the same items
        # could then pay again under other ids. So look last, while no attempt can open or close.
        await connection.execute(query["hold_decisions_still"])
        await refuse(
            "documents_being_judged",
            "The document {0} is being judged for the request {1}. Try again once that is decided.",
        )
        await refuse("spent_loaded_documents", spent)
    return Stored(states.get("new", 0), states.get("changed", 0), states.get("same", 0), warnings)
