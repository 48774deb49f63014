"""Connections to Postgres, for the ledger and for sources."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Self

import asyncpg
from pydantic import SecretStr

import tallygate_sql
from tallygate_worker.errors import BadConfig

if TYPE_CHECKING:
    Connection = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
"""All that a call to Postgres can raise when the server is down or refuses it."""

_CONNECT_TIMEOUT_S = 5
# A cached plan that was made while a table was tiny scans all of it once it has grown, until the
# next ANALYZE. Queue tables grow a thousandfold in a burst, so plans are not kept for long.
_PLAN_LIFETIME_S = 2
_BACKEND_PID = tallygate_sql.queries("")["backend_pid"]


def cause_of(error: BaseException) -> str:
    message = error.args[0] if isinstance(error, asyncpg.PostgresError) else str(error)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


class Connections:
    """Lends connections, and never lends one again after an error: its state is unknown.

    asyncpg's own pool resets a connection on release, and after a timeout waits for a cancellation
    that a dead peer never answers. The callers are a few loops, so their number bounds this one.
    """

    def __init__(
        self,
        dsn: SecretStr,
        *,
        timeout_s: float | None,
        application: str = "tallygate",
    ) -> None:
        self._dsn = dsn
        self._idle: list[Connection] = []
        self._pooled = False
        self._options: dict[str, Any] = {
            "timeout": _CONNECT_TIMEOUT_S,
            "command_timeout": timeout_s,
            "max_cached_statement_lifetime": _PLAN_LIFETIME_S,
            "server_settings": {"application_name": application},
        }

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._close_idle()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    async def _take(self) -> Connection:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        if not self._pooled:
            connection = await self._connect(statement_cache_size=100)
            try:
                statement = await connection.prepare(
                    _BACKEND_PID, name="", timeout=_CONNECT_TIMEOUT_S
                )
                direct = (
                    await statement.fetchval(timeout=_CONNECT_TIMEOUT_S)
                    == connection.get_server_pid()
                )
            except BaseException:
                connection.terminate()
                raise
            if direct:
                return connection
            connection.terminate()
            self._pooled = True
        # A pooler such as PgBouncer makes up the process id that it announces. Behind one, a named
        # statement could turn out to be another client's, so none is kept.
        return await self._connect(statement_cache_size=0)

    async def _connect(self, **options: Any) -> Connection:
        connection: Connection
        try:
            connection = await asyncpg.connect(
                self._dsn.get_secret_value(), **self._options, **options
            )
        except OSError:
            raise
        except ValueError:
            # The driver's message would quote the part that it tripped on, often the password.
            raise BadConfig(
                "dsn: not a valid Postgres URL. Check its port and options, and percent-encode "
                "special characters in the password."
            ) from None
        return connection

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[Connection]:
        connection = await self._take()
        try:
            yield connection
        except BaseException as error:
            connection.terminate()
            if isinstance(error, TimeoutError):
                self._close_idle()  # Each would wait as long for the same silent peer.
            raise
        self._idle.append(connection)
