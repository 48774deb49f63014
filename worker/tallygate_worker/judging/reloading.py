"""Take up edits to the policies and sources: on SIGHUP, and when the file changes."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from anyio.abc import TaskGroup

from tallygate_worker.batching import wait_for
from tallygate_worker.config import load_config
from tallygate_worker.errors import BadConfig
from tallygate_worker.judging.rules import Rules
from tallygate_worker.telemetry import metrics
from tallygate_worker.telemetry.health import Health
from tallygate_worker.telemetry.logs import log

_LOOK_EVERY_S = 0.5
_UNCHANGED_FOR_S = 3
_RELOADED = ("policies", "sources")


def _contents(path: Path | None) -> bytes | None:
    """A pipe can be read only once, so it counts as no file."""
    with suppress(OSError):
        return path.read_bytes() if path and path.is_file() else None
    return None


async def follow_file(
    path: Path | None, hangup: asyncio.Event, rules: Rules, tasks: TaskGroup, health: Health
) -> NoReturn:
    """Half of a file can be a valid and looser one, so it must first stay the same for a while."""
    seen, seen_at = _contents(path), time.monotonic()
    loaded = None  # It may have changed while the worker was starting.
    while True:
        await wait_for(hangup, _LOOK_EVERY_S)
        if (contents := _contents(path)) != seen:
            seen, seen_at = contents, time.monotonic()
        if hangup.is_set() or (seen != loaded and time.monotonic() - seen_at > _UNCHANGED_FOR_S):
            hangup.clear()
            loaded = seen
            health.config_error = await _reload(path, rules, tasks)
            metrics.CONFIG_ERROR.set(health.config_error is not None)


async def _reload(path: Path | None, rules: Rules, tasks: TaskGroup) -> str | None:
    """Gives why the file was not taken up."""
    running = rules.current.config
    try:
        config = load_config(path)
        config.require_judging()
    except BadConfig as error:
        log.error("the configuration does not load; nothing has changed", cause=str(error))
        return str(error)
    changed = [name for name, section in config if section != getattr(running, name)]
    if later := [name for name in changed if name not in _RELOADED]:
        log.warning("these sections change only at a restart", sections=later)
    if now := {name: getattr(config, name) for name in changed if name in _RELOADED}:
        await rules.adopt(running.model_copy(update=now), tasks)
        versions = {name: each.version for name, each in rules.current.pipelines.items()}
        log.info("reloaded", policies=versions)
    return None
