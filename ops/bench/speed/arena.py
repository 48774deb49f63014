"""The Kafka and Postgres that all contestants share, with the source's rows."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import asyncpg
import psutil

import tallygate_sql
from speed import orders
from tallygate_ops.stack import local_stack

QUERIES = tallygate_sql.named(Path(__file__).with_name("bench.sql").read_text())


@dataclass
class Arena:
    bootstrap_servers: str
    dsn: str
    folder: Path
    servers: Mapping[str, psutil.Process]

    def _connected(self, method: str, *arguments: Any, **options: Any) -> Any:
        async def job() -> Any:
            connection = await asyncpg.connect(self.dsn)
            try:
                return await getattr(connection, method)(*arguments, **options)
            finally:
                await connection.close()

        return asyncio.run(job())

    def execute(self, query: str, **names: str) -> None:
        self._connected("execute", QUERIES[query].format(**names))

    def fetch(self, query: str, *arguments: Any) -> list[asyncpg.Record]:
        return list(self._connected("fetch", QUERIES[query], *arguments))

    def queue_events(self, schema: str, events: list[tuple[str, bytes, str]]) -> None:
        columns = ("type", "key", "event")
        self._connected(
            "copy_records_to_table", "outbox", schema_name=schema, columns=columns, records=events
        )

    def stock(self, orders_by_rows: Mapping[int, int]) -> None:
        """Fill the source with so many orders of each size."""

        async def chunks() -> AsyncIterator[bytes]:
            for rows, count in orders_by_rows.items():
                step = 100_000 // rows
                for first in range(0, count, step):
                    yield orders.table(rows, range(first, min(count, first + step)))

        self.execute("create_source")
        self._connected("copy_to_table", "order_lines", schema_name="bench", source=chunks())
        self.execute("index_source")
        self.execute("settle_source")


@contextmanager
def open_arena() -> Iterator[Arena]:
    with (
        TemporaryDirectory(prefix="tallygate-bench-") as folder,
        local_stack(Path(folder), models=False) as stack,
    ):
        servers = {"Postgres": stack.postgres.pid, "Kafka": stack.kafka.brokers[0].pid}
        yield Arena(
            stack.kafka.bootstrap_servers,
            stack.postgres.dsn,
            Path(folder),
            {name: psutil.Process(pid) for name, pid in servers.items()},
        )
