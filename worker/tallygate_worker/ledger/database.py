"""Run the ledger's named queries, alone or in a transaction."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, Self

import anyio
import asyncpg

import tallygate_sql
from tallygate_worker.config import Postgres
from tallygate_worker.errors import Stopped
from tallygate_worker.ledger.connections import FAILURES, Connection, Connections, cause_of
from tallygate_worker.ledger.queries import query, statement
from tallygate_worker.outages import backoff
from tallygate_worker.telemetry.health import Health

__all__ = ["WORKER_APPLICATION", "BadData", "Ledger", "PostgresFailed", "RowsSpent", "query"]

# A silent connection is given up well within a request's lease. Each retry gets twice as long, so a
# slow server is not asked for ever for what it cannot do in time.
_FIRST_TIMEOUT_S = 5
_LONGEST_TIMEOUT_S = 60
WORKER_APPLICATION = "tallygate worker"
_WORKER_SESSION = {
    # Planning a statement afresh costs more than running it for a few requests.
    "plan_cache_mode": "force_generic_plan",
    # Such a plan takes each array to hold ten items and each queue to be short. Joins must stay
    # linear for a thousand, and a queue be read in the order of its index.
    "enable_nestloop": "off",
    "enable_bitmapscan": "off",
    "jit": "off",  # The planner's penalty for a nested loop would trigger compilation.
}
_ABOUT_THE_DATA = (
    asyncpg.DataError,
    asyncpg.IntegrityConstraintViolationError,
    asyncpg.ProgramLimitExceededError,
)


class BadData(Exception):
    """A statement failed because of its arguments, and would fail again."""


class RowsSpent(BadData):
    """Another request spent one of these rows first."""


class PostgresFailed(Stopped):
    def __init__(self, error: BaseException) -> None:
        advice = "Check postgres.dsn, or run `tallygate doctor`."
        message = f"Postgres failed: {cause_of(error)}. {advice}"
        if isinstance(error, asyncpg.LockNotAvailableError):
            message = "The ledger is busy with a long transaction. Try again."
        super().__init__(message)


class Ledger:
    """A worker's every write is one statement, which is safe to repeat after a commit whose result
    is unknown.

    With `health`, a query waits out an outage. Without, as in a command, it raises.
    """

    def __init__(
        self, settings: Postgres, health: Health | None = None, *, within: Connection | None = None
    ) -> None:
        """`within` has an open transaction, and then runs every query."""
        self.schema = settings.schema_name
        self._settings = settings
        self._health = health
        self._within = within
        self._queries = tallygate_sql.queries(self.schema)
        self._retrying = 0
        self._connections = Connections(
            settings.dsn,
            timeout_s=None,
            application=WORKER_APPLICATION if health else "tallygate",
            session=_WORKER_SESSION if health else {},
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connections.__aexit__()

    def lend(self) -> AbstractAsyncContextManager[Connection]:
        return nullcontext(self._within) if self._within else self._connections.lend()

    def transaction(self) -> AbstractAsyncContextManager["Ledger"]:
        """All or nothing. Postgres ends it if this process freezes, so no worker waits for long."""
        return self._together("begin_action", "commit")

    def trial(self) -> AbstractAsyncContextManager["Ledger"]:
        """A transaction that is always rolled back."""
        return self._together("begin_action", "roll_back")

    def snapshot(self) -> AbstractAsyncContextManager["Ledger"]:
        """Reads that all see the ledger at one moment."""
        return self._together("begin_snapshot", "commit")

    @asynccontextmanager
    async def _together(self, begin: str, end: str) -> AsyncIterator["Ledger"]:
        try:
            async with self.lend() as connection:
                await connection.execute(self._queries[begin])
                try:
                    yield Ledger(self._settings, within=connection)
                except Exception:
                    # Closing the connection would roll back too, but only after we return.
                    await connection.execute(self._queries["roll_back"])
                    raise
                await connection.execute(self._queries[end])
        except FAILURES as error:
            raise PostgresFailed(error) from None

    async def copy(self, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
        """Into a temporary table of this transaction."""
        async with self.lend() as connection:
            await connection.copy_records_to_table(table, schema_name="pg_temp", records=rows)

    async def run(self, name: str, arguments: dict[str, Any], *, script: bool) -> list[Any]:
        """For `query`. A `script` gives no rows. Without arguments it can be many statements."""
        sql = statement(self._queries[name])
        values = sql.values(arguments)
        timeout_s, failures = _FIRST_TIMEOUT_S if self._health else None, 0
        try:
            while True:
                try:
                    async with self.lend() as connection:
                        send = connection.execute if script else connection.fetch
                        rows = await send(sql.text, *values, timeout=timeout_s)
                    break
                except _ABOUT_THE_DATA as error:
                    if getattr(error, "constraint_name", None) == "rows_pay_once":
                        raise RowsSpent from None
                    raise BadData(f"{name}: {type(error).__name__}") from None
                except FAILURES as error:
                    if self._health is None or timeout_s is None:
                        raise PostgresFailed(error) from None
                    self._retrying += not failures
                    failures += 1
                    self._health.waiting("postgres", cause_of(error))
                    if isinstance(error, TimeoutError):
                        timeout_s = min(2 * timeout_s, _LONGEST_TIMEOUT_S)
                await anyio.sleep(backoff(failures, first_s=0.05, longest_s=2))
        finally:
            self._retrying -= bool(failures)
        if self._health and not self._retrying:
            self._health.resumed("postgres")
        return rows if isinstance(rows, list) else []
