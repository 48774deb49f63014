"""Connect to Postgres, directly or through a pooler."""

from typing import TYPE_CHECKING, Any, cast

import asyncpg

import tallygate_sql

if TYPE_CHECKING:
    Connection = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
"""All that a call to Postgres can raise when the server is down or refuses it."""

_CONNECT_TIMEOUT_S = 5
_BACKEND_PID = tallygate_sql.queries("")["backend_pid"]


class BadDsn(ValueError):
    """The DSN cannot be parsed. The message quotes none of it."""


class Connector:
    """`options` go to `asyncpg.connect`."""

    def __init__(self, dsn: str, **options: Any) -> None:
        self._dsn = dsn
        self._options: dict[str, Any] = options | {"timeout": _CONNECT_TIMEOUT_S}
        self._pooled = False

    async def connect(self) -> Connection:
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
        try:
            return cast(Connection, await asyncpg.connect(self._dsn, **self._options, **options))
        except OSError:
            raise
        except ValueError:
            # The driver's message would quote the part that it tripped on, often the password.
            raise BadDsn(
                "dsn: not a valid Postgres URL. Check its port and options, and percent-encode "
                "special characters in the password."
            ) from None
