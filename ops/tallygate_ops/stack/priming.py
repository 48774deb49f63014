"""Have a model read the system prompt once, and keep what it computed for later runs.

On a small CPU that reading takes a minute, which the first request of every run would pay.
"""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx

from tallygate_worker.models.prompt import default_prompt

from .cache import CacheEntry
from .parallel import pause
from .processes import Server
from .progress import step

_SLOT_FILE = {"filename": "slot.bin"}
OUTPUT = "grammar"
"""Held to the schema, these models could not work a sum out before they give its value."""


def primed_state(name: str, program: Path, weights: Path) -> CacheEntry:
    """Where the server keeps the state. It is good for one prompt, program and file of weights."""
    key = (default_prompt().opening(OUTPUT), program.stat().st_mtime, weights.parent.name)
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:12]
    return CacheEntry(f"primed-{name}-{digest}", f"Reading the system prompt with {name}")


def prime(server: Server, url: str, state: CacheEntry, sampling: Mapping[str, Any]) -> None:
    """Load `state` into a server whose `--slot-save-path` it is, computing it if need be."""

    def compute(_: Path) -> None:
        system, examples = default_prompt().opening(OUTPUT)
        turns = [("system", system), *examples, ("user", "?")]
        messages = [{"role": role, "content": text} for role, text in turns]
        with step(state.description):
            request = {"messages": messages, "max_tokens": 1, **sampling}
            _post(server, f"{url}/v1/chat/completions", request)
            _post(server, f"{url}/slots/0?action=save", _SLOT_FILE)

    state.ensure(compute, resume=True)
    _post(server, f"{url}/slots/0?action=restore", _SLOT_FILE)


def _post(server: Server, url: str, body: Mapping[str, Any]) -> None:
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(httpx.post, url, json=body, timeout=None, trust_env=False)
        try:
            while not call.done():
                pause()
        except BaseException:
            server.kill()  # nothing else ends the call
            raise
    try:
        call.result().raise_for_status()
    except httpx.HTTPError as error:
        raise server.failure(f"failed at {url}") from error
