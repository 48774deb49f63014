"""Run the ledger's named queries."""

from itertools import count
from typing import Any

import anyio
import asyncpg

import tallygate_sql
from tallygate_worker.backoff import backoff
from tallygate_worker.batching import MemberAtFault
from tallygate_worker.config import Postgres
from tallygate_worker.errors import Stopped
from tallygate_worker.health import Health
from tallygate_worker.postgres import FAILURES, Connections, cause_of

_WORKER_TIMEOUT_S = 15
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
    """Every write is one statement, so a frozen process holds no transaction open, and each is
    safe to repeat after a commit whose result is unknown.

    With `health`, a query waits out an outage. Without, as in a command, it raises.
    """

    def __init__(self, settings: Postgres, health: Health | None = None) -> None:
        super().__init__(
            settings.dsn,
            pgbouncer=settings.pgbouncer,
            timeout_s=_WORKER_TIMEOUT_S if health else None,
        )
        self.schema = settings.schema_name
        self.queries = tallygate_sql.queries(self.schema)
        self._health = health

    async def fetch(self, name: str, *arguments: Any) -> list[asyncpg.Record]:
        for failures in count(1):
            try:
                rows = await self._fetch_once(name, arguments)
                break
            except _ABOUT_THE_DATA as error:
                if getattr(error, "constraint_name", None) == "rows_pay_once":
                    raise RowsSpent from None
                raise MemberAtFault(f"{name}: {type(error).__name__}") from None
            except FAILURES as error:
                if self._health is None:
                    raise PostgresFailed(error) from None
                self._health.waiting("postgres", cause_of(error))
                await anyio.sleep(backoff(failures, first_s=0.05, longest_s=2))
        if self._health:
            self._health.resumed("postgres")
        return rows

    async def _fetch_once(self, name: str, arguments: tuple[Any, ...]) -> list[asyncpg.Record]:
        async with self.lend() as connection:
            return await connection.fetch(self.queries[name], *arguments)

    async def value(self, name: str, *arguments: Any) -> Any:
        """The first column of the first row, or `None` if there is no row."""
        rows = await self.fetch(name, *arguments)
        return rows[0][0] if rows else None


def columns(rows: list[tuple[Any, ...]], width: int) -> list[tuple[Any, ...]]:
    """Turn rows into the parallel arrays that `unnest` takes."""
    return list(zip(*rows, strict=True)) if rows else [()] * width
