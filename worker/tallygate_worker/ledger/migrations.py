"""Create or upgrade the ledger, and check that Postgres is fit to hold it."""

import tallygate_sql
from tallygate_worker.errors import NotReady
from tallygate_worker.ledger.connections import FAILURES
from tallygate_worker.ledger.database import Ledger, PostgresFailed


def _refuse_a_newer_ledger(ledger: Ledger, applied: list[int]) -> None:
    if set(applied) - tallygate_sql.migrations(ledger.schema).keys():
        raise NotReady(
            f"The ledger in schema {ledger.schema} was migrated by a newer Tallygate. Upgrade."
        )


async def migrate(ledger: Ledger) -> list[int]:
    """Apply the missing migrations in one transaction. Gives their numbers."""
    query = ledger.queries
    try:
        async with ledger.lend() as connection, connection.transaction(isolation="read_committed"):
            await connection.execute(query["lock_migrations"])
            # `if not exists` would still need the right to create schemas.
            if not await connection.fetchval(query["schema_exists"]):
                await connection.execute(query["create_schema"])
            await connection.execute(query["create_migrations"])
            applied = await connection.fetchval(query["applied_migrations"])
            _refuse_a_newer_ledger(ledger, applied)
            scripts = tallygate_sql.migrations(ledger.schema)
            missing = [number for number in scripts if number not in applied]
            for number in missing:
                await connection.execute(scripts[number])
                await connection.execute(query["record_migration"], number)
    except FAILURES as error:
        raise PostgresFailed(error) from None
    return missing


async def require_migrated(ledger: Ledger) -> None:
    applied = await ledger.value("applied_migrations") if await ledger.value("is_migrated") else []
    _refuse_a_newer_ledger(ledger, applied)
    if len(applied) < len(tallygate_sql.migrations(ledger.schema)):
        state = "is out of date" if applied else "does not exist"
        raise NotReady(f"The ledger in schema {ledger.schema} {state}. Run `tallygate migrate`.")


async def check_server(ledger: Ledger) -> list[str]:
    """Raise `NotReady` for a setting that breaks a promise. Gives warnings about the rest."""
    [settings] = await ledger.fetch("server_settings")
    if settings["synchronous_commit"] == "off":
        raise NotReady(
            "synchronous_commit is off, so a crash of Postgres could forget a decision that was "
            "already published. Run: ALTER ROLE CURRENT_USER SET synchronous_commit = on"
        )
    if settings["encoding"] != "UTF8":
        raise NotReady(
            f"The database's encoding is {settings['encoding']}, which cannot hold every request. "
            "Use a database created with ENCODING 'UTF8'."
        )
    warnings = []
    if settings["fsync"] == "off":
        warnings.append("fsync is off: unless the storage makes up for it, a power cut loses data")
    if settings["read_only"]:
        warnings.append("Postgres is a standby or read-only: nothing is decided until that changes")
    return warnings
