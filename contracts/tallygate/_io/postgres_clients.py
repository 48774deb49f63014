"""Connect to Postgres, directly or through a pooler."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import asyncpg

if TYPE_CHECKING:
    Connection = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
"""All that a call to Postgres can raise when the server is down or refuses it."""

_CONNECT_TIMEOUT_S = 5
# Sets each name in $2 to its value in $3 and gives a row, but only if the server's process is $1.
# A pooler such as PgBouncer makes up the process id that it announces, so behind one it is not.
_SET_UP_SESSION = """
select array(select set_config(name, value, false)
             from unnest($2::text[], $3::text[]) as setting (name, value))
where pg_backend_pid() = $1::bigint
"""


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
                if await self._set_up(connection):
                    return connection
            except BaseException:
                connection.terminate()
                raise
            connection.terminate()
            self.pooled = True
        # Behind a pooler, a named statement could be another client's, so none is kept.
        return await self._connect(statement_cache_size=0)

    async def _set_up(self, connection: Connection) -> bool:
        """Gives whether the connection is direct."""
        statement = await connection.prepare(_SET_UP_SESSION, name="", timeout=_CONNECT_TIMEOUT_S)
        arguments = connection.get_server_pid(), list(self._session), list(self._session.values())
        return bool(await statement.fetch(*arguments, timeout=_CONNECT_TIMEOUT_S))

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
