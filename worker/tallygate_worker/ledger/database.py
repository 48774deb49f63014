"""Run the ledger's named queries."""

from typing import Any

import anyio
import asyncpg

import tallygate_sql
from tallygate_worker.backoff import backoff
from tallygate_worker.batching import MemberAtFault
from tallygate_worker.config import Postgres
from tallygate_worker.errors import Stopped
from tallygate_worker.ledger.connections import FAILURES, Connections, cause_of
from tallygate_worker.telemetry.health import Health

# A silent connection is given up well within a claim's lease. Each retry gets twice as long, so a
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
    "jit": "off",  # A loop that cannot be avoided now looks dear enough to compile.
}
_ABOUT_THE_DATA = (
    asyncpg.DataError,
    asyncpg.IntegrityConstraintViolationError,
    asyncpg.ProgramLimitExceededError,
)


class RowsSpent(MemberAtFault):
    """Another request spent one of these rows first."""


class PostgresFailed(Stopped):
    def __init__(self, error: BaseException) -> None:
        super().__init__(
            f"Postgres failed: {cause_of(error)}. Check postgres.dsn, or run `tallygate doctor`."
        )


class Ledger(Connections):
    """A worker's every write is one statement, which is safe to repeat after a commit whose result
    is unknown.

    With `health`, a query waits out an outage. Without, as in a command, it raises.
    """

    def __init__(self, settings: Postgres, health: Health | None = None) -> None:
        super().__init__(
            settings.dsn,
            timeout_s=None,
            application=WORKER_APPLICATION if health else "tallygate",
            session=_WORKER_SESSION if health else {},
        )
        self.schema = settings.schema_name
        self.queries = tallygate_sql.queries(self.schema)
        self._health = health
        self._retrying = 0

    async def fetch(self, name: str, *arguments: Any) -> list[asyncpg.Record]:
        try:
            rows = await self._fetch_once(
                name, arguments, _FIRST_TIMEOUT_S if self._health else None
            )
        except FAILURES as error:
            if self._health is None:
                raise PostgresFailed(error) from None
            rows = await self._retry(name, arguments, error, self._health)
        if self._health and not self._retrying:
            self._health.resumed("postgres")
        return rows

    async def _retry(
        self, name: str, arguments: tuple[Any, ...], error: Exception, health: Health
    ) -> list[asyncpg.Record]:
        timeout_s, failures = _FIRST_TIMEOUT_S, 0
        self._retrying += 1
        try:
            while True:
                failures += 1
                health.waiting("postgres", cause_of(error))
                if isinstance(error, TimeoutError):
                    timeout_s = min(2 * timeout_s, _LONGEST_TIMEOUT_S)
                await anyio.sleep(backoff(failures, first_s=0.05, longest_s=2))
                try:
                    return await self._fetch_once(name, arguments, timeout_s)
                except FAILURES as again:
                    error = again
        finally:
            self._retrying -= 1

    async def _fetch_once(
        self, name: str, arguments: tuple[Any, ...], timeout_s: float | None
    ) -> list[asyncpg.Record]:
        try:
            async with self.lend() as connection:
                return await connection.fetch(self.queries[name], *arguments, timeout=timeout_s)
        except _ABOUT_THE_DATA as error:
            if getattr(error, "constraint_name", None) == "rows_pay_once":
                raise RowsSpent from None
            raise MemberAtFault(f"{name}: {type(error).__name__}") from None

    async def value(self, name: str, *arguments: Any) -> Any:
        """The first column of the first row, or `None` if there is no row."""
        rows = await self.fetch(name, *arguments)
        return rows[0][0] if rows else None


def columns(rows: list[tuple[Any, ...]], width: int) -> list[tuple[Any, ...]]:
    """Turn rows into the parallel arrays that `unnest` takes."""
    return list(zip(*rows, strict=True)) if rows else [()] * width
