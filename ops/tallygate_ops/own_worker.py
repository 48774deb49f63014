"""A worker that a command starts for itself, as the demo and the sandbox do."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tallygate_ops.stack import spawn
from tallygate_worker.errors import Stopped

_START_TIMEOUT_S = 120


def last_words(log_path: Path) -> str:
    return log_path.read_text(encoding="utf-8")[-2000:]


@contextmanager
def own_worker(
    config_path: Path, log_path: Path, environment: dict[str, str]
) -> Iterator[subprocess.Popen[Any]]:
    """Enters once the worker is ready."""
    command = [sys.executable, "-m", "tallygate_ops", "worker", "--config", str(config_path)]
    deadline = time.monotonic() + _START_TIMEOUT_S
    with (
        log_path.open("wb") as log,
        spawn(command, stdout=log, stderr=subprocess.STDOUT, env=environment) as worker,
    ):
        while b'"ready"' not in log_path.read_bytes():
            if worker.poll() is not None or time.monotonic() > deadline:
                said = last_words(log_path).replace(f"{config_path}: ", "")
                raise Stopped(f"The worker did not start:\n{said}")
            time.sleep(0.05)
        yield worker
