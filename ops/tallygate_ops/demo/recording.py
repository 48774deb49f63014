"""Replies that the local models really gave to the samples, played back over HTTP."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import anyio
import orjson

from tallygate_ops.loopback_models import serve_on_loopback
from tallygate_ops.operators.story import load_story
from tallygate_ops.operators.transcripts import load_transcripts
from tallygate_worker.config import Config
from tallygate_worker.errors import Stopped
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.models.prompt import default_prompt

SAMPLES = files(__package__) / "samples.toml"
_RECORDING = files(__package__) / "recording.json"


def _what_was_asked() -> str:
    asked = asdict(default_prompt()), SAMPLES.read_text(encoding="utf-8")
    return hashlib.sha256(orjson.dumps(asked)).hexdigest()


async def save_recording(
    ledger: Ledger, config: Config, request_ids: Iterable[str], path: Path
) -> None:
    calls = [
        call
        for request_id in request_ids
        for transcript in await load_transcripts(ledger, await load_story(ledger, request_id))
        for exchange in transcript.exchanges
        for call in exchange.calls
    ]
    recording = {
        "asked": _what_was_asked(),
        "models": [
            model.model_dump(include={"name", "family", "model"}) for model in config.models
        ],
        "replies": {c.call_id: orjson.loads(c.reply) for c in calls if c.status == 200},
    }
    text = orjson.dumps(recording, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    await anyio.Path(path).write_bytes(text)


@contextmanager
def recorded_models() -> Iterator[list[dict[str, Any]]]:
    """Serve the recording on loopback, and give the `[[models]]` tables that point at it."""
    recording = orjson.loads(_RECORDING.read_bytes())
    if recording["asked"] != _what_was_asked():
        raise Stopped(
            "The recorded replies answer another prompt or other samples. Use live models."
        )

    # A call's id follows from the model, the request and the turn.
    with serve_on_loopback(lambda call_id, _: recording["replies"].get(call_id)) as url:
        yield [model | {"base_url": url} for model in recording["models"]]
