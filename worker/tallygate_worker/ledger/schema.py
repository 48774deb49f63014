"""Create or upgrade the ledger, and check that Postgres is fit to hold it."""

from typing import NamedTuple

import tallygate_sql
from tallygate_worker.errors import NotReady
from tallygate_worker.ledger.database import Ledger, query


class _Server(NamedTuple):
    synchronous_commit: str
    fsync: str
    encoding: str
    read_only: bool


@query
async def begin_migrating(ledger: Ledger) -> None: ...
@query
async def is_migrated(ledger: Ledger) -> bool: ...
@query
async def applied_migrations(ledger: Ledger) -> list[int]: ...
@query
async def record_migration(ledger: Ledger, *, number: int) -> None: ...
@query
async def server_settings(ledger: Ledger) -> _Server: ...


def _refuse_a_newer_ledger(ledger: Ledger, applied: list[int]) -> None:
    if set(applied) - tallygate_sql.migrations(ledger.schema).keys():
        raise NotReady(
            f"The ledger in schema {ledger.schema} was migrated by a newer Tallygate. Upgrade."
        )


async def migrate(ledger: Ledger) -> list[int]:
    """Apply the missing migrations in one transaction. Gives their numbers."""
    async with ledger.transaction() as together, together.lend() as connection:
        await begin_migrating(together)
        applied = await applied_migrations(together)
        _refuse_a_newer_ledger(ledger, applied)
        scripts = tallygate_sql.migrations(ledger.schema)
        missing = [number for number in scripts if number not in applied]
        for number in missing:
            await connection.execute(scripts[number])
            await record_migration(together, number=number)
    return missing


async def require_migrated(ledger: Ledger) -> None:
    applied = await applied_migrations(ledger) if await is_migrated(ledger) else []
    _refuse_a_newer_ledger(ledger, applied)
    if len(applied) < len(tallygate_sql.migrations(ledger.schema)):
        state = "is out of date" if applied else "does not exist"
        raise NotReady(f"The ledger in schema {ledger.schema} {state}. Run `tallygate migrate`.")


async def check_server(ledger: Ledger) -> list[str]:
    """Raise `NotReady` for a setting that breaks a promise. Gives warnings about the rest."""
    server = await server_settings(ledger)
    if server.synchronous_commit == "off":
        raise NotReady(
            "synchronous_commit is off, so a crash of Postgres could forget a decision that was "
            "already published. Run: ALTER ROLE CURRENT_USER SET synchronous_commit = on"
        )
    if server.encoding != "UTF8":
        raise NotReady(
            f"The database's encoding is {server.encoding}, which cannot hold every request. "
            "Use a database created with ENCODING 'UTF8'."
        )
    warnings = []
    if server.fsync == "off":
        warnings.append("fsync is off: unless the storage makes up for it, a power cut loses data")
    if server.read_only:
        warnings.append("Postgres is a standby or read-only: nothing is decided until that changes")
    return warnings
