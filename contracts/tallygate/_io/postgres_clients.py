"""Connect to Postgres, directly or through a pooler."""

from collections.abc import Mapping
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
_QUERIES = tallygate_sql.queries("")


class BadDsn(ValueError):
    """The DSN cannot be parsed. The message quotes none of it."""


class Connector:
    """`options` go to `asyncpg.connect`. The settings in `session` hold only unless `pooled`: a
    pooler would hand them on to its other clients.
    """

    def __init__(self, dsn: str, session: Mapping[str, str] = {}, **options: Any) -> None:
        self._dsn = dsn
        self._session = session
        self._options: dict[str, Any] = options | {"timeout": _CONNECT_TIMEOUT_S}
        self.pooled = False

    async def connect(self) -> Connection:
        if not self.pooled:
            connection = await self._connect(statement_cache_size=100)
            try:
                direct = await self._set_up(connection)
            except BaseException:
                connection.terminate()
                raise
            if direct:
                return connection
            connection.terminate()
            self.pooled = True
        # A pooler such as PgBouncer makes up the process id that it announces. Behind one, a named
        # statement could turn out to be another client's, so none is kept.
        return await self._connect(statement_cache_size=0)

    async def _set_up(self, connection: Connection) -> bool:
        """Gives whether the connection is direct."""
        statement = await connection.prepare(
            _QUERIES["set_up_session"], name="", timeout=_CONNECT_TIMEOUT_S
        )
        settings = list(self._session), list(self._session.values())
        return bool(
            await statement.fetch(
                connection.get_server_pid(), *settings, timeout=_CONNECT_TIMEOUT_S
            )
        )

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
