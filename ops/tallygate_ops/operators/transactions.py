"""Run several of the ledger's named queries as one transaction."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from tallygate_worker.ledger.connections import FAILURES, Connection
from tallygate_worker.ledger.database import Ledger, PostgresFailed


class _Pinned(Ledger):
    """A ledger whose every query runs on one connection."""

    def __init__(self, ledger: Ledger, connection: Connection) -> None:
        vars(self).update(vars(ledger))
        self._connection = connection

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[Connection]:
        yield self._connection


@asynccontextmanager
async def _within(ledger: Ledger, begin: str) -> AsyncIterator[Ledger]:
    try:
        async with ledger.lend() as connection:
            await connection.execute(ledger.queries[begin])
            try:
                yield _Pinned(ledger, connection)
            except Exception:
                # Closing the connection would roll back too, but only some time after we return.
                await connection.execute(ledger.queries["roll_back"])
                raise
            await connection.execute(ledger.queries["commit"])
    except FAILURES as error:
        raise PostgresFailed(error) from None


def transaction(ledger: Ledger) -> AbstractAsyncContextManager[Ledger]:
    """All or nothing. Postgres ends it if this process freezes, so no worker waits for long."""
    return _within(ledger, "begin_action")


def snapshot(ledger: Ledger) -> AbstractAsyncContextManager[Ledger]:
    """Reads that all see the ledger at one moment."""
    return _within(ledger, "begin_snapshot")
