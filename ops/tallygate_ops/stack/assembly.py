"""The parts of the stack, started together."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import kafka_jars, postgres
from .directories import occupy
from .errors import StackError
from .kafka import Kafka, run_kafka
from .parallel import in_parallel
from .postgres import Postgres, run_postgres


@dataclass(frozen=True)
class Stack:
    """A running stack. `models` holds the `[[models]]` tables of a config file."""

    kafka: Kafka
    postgres: Postgres
    models: list[dict[str, Any]]


@contextmanager
def local_stack(directory: Path, *, models: bool, brokers: int = 1) -> Iterator[Stack]:
    """Run Kafka, Postgres and, if asked, two models, with their data and logs in `directory`."""
    if models:
        raise StackError("Local models are not available. Name your own endpoints in the config.")
    with occupy(directory) as folder, ExitStack() as running:
        parts: list[Any] = in_parallel(
            lambda: running.enter_context(run_kafka(folder / "kafka", brokers=brokers)),
            lambda: running.enter_context(run_postgres(folder / "postgres")),
        )
        yield Stack(parts[0], parts[1], [])


def planned_downloads(*, models: bool) -> list[str]:
    """One line, with its size, for each thing that `local_stack` would first download or build.

    Raises StackError if a program is missing and cannot be fetched.
    """
    return [*kafka_jars.planned_downloads(), *postgres.planned_downloads()]
