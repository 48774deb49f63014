"""Set a deployment up: its configuration file, its tables and topics, and a worker."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import tomlkit

from tallygate import Kafka
from tallygate_ops.stack.processes import environment_without, spawn_logged
from tallygate_worker.config import Postgres, read_toml
from tallygate_worker.errors import Stopped
from tallygate_worker.kafka.offsets import read_offsets
from tallygate_worker.kafka.topics import create_topics
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.schema import migrate

_START_TIMEOUT_S = 120


def read_config(path: Path) -> tomlkit.TOMLDocument:
    """The file as it was written, with its comments and the digits of its numbers."""
    read_toml(path)  # A bad file is refused in the same words as by every other command.
    return tomlkit.parse(path.read_text(encoding="utf-8-sig"))


def write_config(path: Path, settings: Mapping[str, Any]) -> Path:
    """A running worker never sees half of the file, and only its owner can read it."""
    draft = path.with_suffix(".draft")
    draft.touch(mode=0o600)
    draft.write_text(tomlkit.dumps(settings), encoding="utf-8")
    return draft.replace(path)


def environment_without_overrides() -> dict[str, str]:
    """An override meant for a real deployment must not send another worker there."""
    return environment_without("TALLYGATE_")


async def create_tables_and_topics(
    postgres: Postgres, kafka: Kafka, say: Callable[[str], object] = lambda _: None
) -> None:
    """Safe to repeat. `say` gets one line when Postgres is done, and one when Kafka is."""
    async with Ledger(postgres) as ledger:
        applied = ", ".join(map(str, await migrate(ledger)))
    done = f"applied migrations {applied}" if applied else "up to date"
    say(f"Postgres, schema {postgres.schema_name}: {done}")
    if created := await create_topics(kafka):
        # A new partition answers "not leader" for a moment, and not every client asks again.
        await read_offsets(kafka, created)
    say(f"Kafka: created {', '.join(created)}" if created else "Kafka: the topics exist")


def spawn_worker(
    config_path: Path, log_path: Path, environment: Mapping[str, str]
) -> AbstractContextManager[subprocess.Popen[Any]]:
    command = [sys.executable, "-m", "tallygate_ops", "worker", "--config", str(config_path)]
    return spawn_logged(command, log_path, env=environment)


@contextmanager
def ready_worker(
    config_path: Path, log_path: Path, environment: Mapping[str, str]
) -> Iterator[subprocess.Popen[Any]]:
    """Like `spawn_worker`, but enters only once the worker is ready. The log must be new."""
    deadline = time.monotonic() + _START_TIMEOUT_S
    with spawn_worker(config_path, log_path, environment) as worker:
        while b'"ready"' not in log_path.read_bytes():
            if worker.poll() is not None or time.monotonic() > deadline:
                said = last_words(log_path).replace(f"{config_path}: ", "")
                raise Stopped(f"The worker did not start:\n{said}")
            time.sleep(0.05)
        yield worker


def last_words(log_path: Path) -> str:
    return log_path.read_text(encoding="utf-8")[-2000:]
