"""What each peer is started with."""

import argparse
import gc
import tomllib
from collections.abc import Awaitable, Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import asyncpg

Judge = Callable[[bytes], Awaitable[tuple[str, bytes, bytes]]]
"""From a request's record to its event's topic (`accepted` or `holds`), key and value."""

_ROWS = """select line_no::text as row_id, title, amount::text, currency
           from bench.order_lines where order_id = $1 order by line_no"""

_parser = argparse.ArgumentParser()
_parser.add_argument("--config", type=Path, required=True)
_parser.add_argument("--judge", choices=["by_sdk", "by_gate"], required=True)
_parser.add_argument("--concurrency", type=int, required=True)
_arguments = _parser.parse_args()

CONFIG: dict[str, Any] = tomllib.loads(_arguments.config.read_text())
CONCURRENCY: int = _arguments.concurrency
SERVERS: str = CONFIG["kafka"]["bootstrap_servers"]
PREFIX: str = CONFIG["kafka"]["topic_prefix"]
SESSION_TIMEOUT_MS = 6000
STATE_FOLDER: Path = _arguments.config.with_suffix(".state")


async def open_judge() -> Judge:
    pool = await asyncpg.create_pool(CONFIG["postgres"]["dsn"], reset=_leave_as_it_is)

    def read_rows(document_id: str) -> Awaitable[list[asyncpg.Record]]:
        return pool.fetch(_ROWS, document_id)

    judge: Judge = import_module(f"speed.peers.{_arguments.judge}").judge_with(CONFIG, read_rows)
    gc.freeze()  # the worker's own tuning of the collector
    gc.set_threshold(50_000, 10, 10)
    return judge


async def _leave_as_it_is(_: object) -> None:
    """By default the pool spends a second round trip on each query, to reset its connection."""
