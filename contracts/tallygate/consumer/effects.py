"""Run a handler in one transaction with the record of its event, so that it takes effect once."""

import asyncio
import logging
import re
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.resources import files
from itertools import islice
from typing import Any, NamedTuple

import asyncpg

from tallygate._io import trace_context
from tallygate._io.postgres_clients import FAILURES, Connection, Connector
from tallygate.errors import HandlerFailed, Unavailable
from tallygate.events import Accepted

Handler = Callable[[Connection, Accepted], Awaitable[object]]

log = logging.getLogger("tallygate")


class PostgresDown(Exception):
    """Postgres failed, and not through the handler's fault."""


class Delivery(NamedTuple):
    event: Accepted
    headers: trace_context.Headers


class _Failed(Exception):
    """The handler's transaction did not commit. The cause says why."""


def _read_queries(schema: str) -> dict[str, str]:
    """Each statement by the name in the `-- name:` line above it."""
    script = files(__package__).joinpath("queries.sql").read_text(encoding="utf-8")
    _, *parts = re.split(r"(?m)^-- name: (\w+)\n", script.replace("{schema}", f'"{schema}"'))
    return dict(zip(parts[::2], parts[1::2], strict=True))


@dataclass
class Effects:
    handler: Handler
    name: str
    dsn: str
    schema: str
    attempts: int
    timeout_s: float
    events_per_transaction: int

    def __post_init__(self) -> None:
        self.handled = 0
        self._sql = _read_queries(self.schema)
        self._connector = Connector(self.dsn, command_timeout=3 * self.timeout_s)
        self._connection: Connection | None = None
        self._failures: dict[str, int] = {}

    def disconnect(self) -> None:
        """This also rolls back, without waiting for a server that may be gone."""
        if self._connection:
            self._connection.terminate()
            self._connection = None

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Connection]:
        """Any failure of Postgres in the block is raised as `PostgresDown`."""
        try:
            self._connection = self._connection or await self._connector.connect()
            yield self._connection
        except FAILURES as error:
            raise PostgresDown from error

    async def fetch(self, query: str, *arguments: Any) -> list[asyncpg.Record]:
        # Outside a transaction, a pooler may prepare on one server and execute on another.
        async with self._connected() as connection, connection.transaction():
            return await connection.fetch(self._sql[query], *arguments)

    async def create_tables(self) -> None:
        """Only if they are missing, so that a role that cannot create tables can still consume."""
        if (await self.fetch("consumer_tables_exist"))[0][0]:
            return
        async with self._connected() as connection:
            try:
                await connection.execute(self._sql["create_consumer_tables"])
            except (asyncpg.InsufficientPrivilegeError, asyncpg.InvalidSchemaNameError) as error:
                raise Unavailable(
                    f"Postgres would not create tallygate_handled and tallygate_offsets: {error}. "
                    "Pass a `schema` that this role can create tables in, or create them yourself."
                ) from None

    async def apply(self, deliveries: Sequence[Delivery], should_stop: Callable[[], bool]) -> bool:
        """Handle each that has not been, in order. False if `should_stop` cut that short."""
        by_id = {each.event.event_id: each for each in deliveries}
        for row in await self.fetch("handled_events", self.name, list(by_id)) if by_id else ():
            del by_id[row[0]]
        waiting = deque(by_id.values())
        size = self.events_per_transaction
        while waiting and not should_stop():
            try:
                await self._commit_each(waiting, size, should_stop)
            except _Failed as failure:
                self.disconnect()
                # To find the event that fails, go on with one event in each transaction.
                if size == 1:
                    await self._before_retry(waiting[0].event, failure.__cause__)
                size = 1
        return not waiting

    async def _commit_each(
        self, waiting: deque[Delivery], size: int, should_stop: Callable[[], bool]
    ) -> None:
        """Takes from `waiting` only what has been committed."""
        sql = self._sql
        idle_ms = str(int(2000 * self.timeout_s))
        async with self._connected() as connection:
            # Started through asyncpg, so that a handler's own `transaction()` becomes a savepoint.
            transaction = connection.transaction()
            await transaction.start()
            await connection.execute(sql["forbid_commit"])
            while waiting and not should_stop():
                batch = list(islice(waiting, size))
                ids = [each.event.event_id for each in batch]
                rows = await connection.fetch(sql["record_events"], self.name, ids, idle_ms)
                new = {row[0] for row in rows}
                await self._handle(connection, [d for d in batch if d.event.event_id in new])
                self.handled += len(new)
                for _ in batch:
                    waiting.popleft()
            await transaction.rollback()

    async def _handle(self, connection: Connection, batch: list[Delivery]) -> None:
        try:
            for event, headers in batch:
                with trace_context.continuing(headers):
                    async with asyncio.timeout(self.timeout_s):
                        await self.handler(connection, event)
                if not connection.is_in_transaction():
                    break
            else:
                await connection.execute(self._sql["commit_and_begin"] + self._sql["forbid_commit"])
                return
        except (Exception, asyncio.CancelledError) as error:
            # A handler can also pass on the cancellation of a task of its own.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            if connection.is_closed():
                raise PostgresDown from error
            # A failed commit leaves no transaction either, but has changed nothing.
            if connection.is_in_transaction() or isinstance(error, asyncpg.PostgresError):
                raise _Failed from error
        if connection.is_closed():
            raise PostgresDown from ConnectionError("the connection was lost")
        raise HandlerFailed(
            f"The handler ended its transaction on {_named(event)}. What it wrote afterwards is "
            "committed with no record of the event: check that before you start again."
        )

    async def _before_retry(self, event: Accepted, cause: BaseException | None) -> None:
        failures = self._failures.get(event.event_id, 0) + 1
        self._failures = {event.event_id: failures}
        if isinstance(cause, asyncpg.InFailedSQLTransactionError):
            why = (
                "it caught the error of a statement, which had already spoilt the transaction; "
                "put that statement in `async with connection.transaction()`"
            )
        elif isinstance(cause, TimeoutError):
            why = f"it timed out (timeout_s is {self.timeout_s:g})"
        else:
            why = repr(cause)
        if failures >= self.attempts:
            raise HandlerFailed(
                f"The handler failed on {_named(event)}, at attempt {failures}: {why}. Nothing of "
                "it was committed, and it is tried again when the consumer next starts."
            ) from cause
        log.warning("The handler failed on %s and will be tried again: %s", _named(event), why)
        await asyncio.sleep(min(0.1 * 2 ** min(failures - 1, 10), 30))


def _named(event: Accepted) -> str:
    return f"request {event.request_id!r} (event {event.event_id})"
