"""The parts of the stack, started together."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import kafka_jars, postgres
from . import models as local_models
from .directories import occupy
from .kafka import Kafka, run_kafka
from .models import run_models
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
    planned_downloads(models=models)  # a missing program fails now, not minutes into a download
    with occupy(directory) as folder, ExitStack() as running:
        parts: list[Any] = in_parallel(
            lambda: running.enter_context(run_kafka(folder / "kafka", brokers=brokers)),
            lambda: running.enter_context(run_postgres(folder / "postgres")),
            lambda: running.enter_context(run_models(folder / "models")) if models else [],
        )
        yield Stack(*parts)


def planned_downloads(*, models: bool) -> list[str]:
    """One line, with its size, for each thing that `local_stack` would first download or build.

    Raises StackError if a program is missing and cannot be fetched.
    """
    return [
        *kafka_jars.planned_downloads(),
        *postgres.planned_downloads(),
        *(local_models.planned_downloads() if models else []),
    ]
