"""Connections to Postgres, for the ledger and for sources."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Self

import asyncpg
from pydantic import SecretStr

from tallygate._io.postgres_clients import FAILURES, BadDsn, Connection, Connector
from tallygate_worker.errors import BadConfig

__all__ = ["FAILURES", "Connection", "Connections", "cause_of"]

# A cached plan that was made while a table was tiny scans all of it once it has grown, until the
# next ANALYZE. Queue tables grow a thousandfold in a burst, so plans are not kept for long.
_PLAN_LIFETIME_S = 2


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
        session: Mapping[str, str] = {},
    ) -> None:
        self._idle: list[Connection] = []
        self._connector = Connector(
            dsn.get_secret_value(),
            session,
            command_timeout=timeout_s,
            max_cached_statement_lifetime=_PLAN_LIFETIME_S,
            server_settings={"application_name": application},
        )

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
        try:
            return await self._connector.connect()
        except BadDsn as error:
            raise BadConfig(str(error)) from None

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
