"""Replies that the local models really gave to the samples, played back over HTTP.

The recording is in the form that `tallygate eval` saves and scores again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import orjson

from tallygate import Request
from tallygate_ops.evaluation.recording import Setup, read_recording
from tallygate_ops.loopback_models import serve_on_loopback
from tallygate_worker.errors import Stopped
from tallygate_worker.gate.documents import Row
from tallygate_worker.models.prompt import Task, default_prompt

SAMPLES = files(__package__) / "samples.toml"
RECORDING = Path(__file__).with_name("recording.jsonl")


def _tasks(samples: dict[str, Any]) -> Iterator[str]:
    for scene in (samples["first"], samples["late"]):
        request = Request(**scene["request"])
        document = samples["documents"][request.document_id]
        rows = [Row(row_id, text, amount, request.unit) for row_id, text, amount in document]
        instructions = samples["policies"][request.policy].get("instructions", "")
        yield default_prompt().render(Task.of(request, instructions, rows))


@contextmanager
def recorded_models(samples: dict[str, Any]) -> Iterator[list[dict[str, Any]]]:
    """Serve the recording on loopback, and give the `[[models]]` tables that point at it."""
    recording = read_recording(RECORDING)
    models = recording.setup.settings()
    if recording.setup.differences(Setup.of(models, default_prompt(), list(_tasks(samples)))):
        raise Stopped(
            "The recorded replies answer another prompt or other samples. Use live models."
        )

    def answer(call: dict[str, Any]) -> dict[str, Any] | None:
        [model] = [each for each in models if each.model == call["model"]]
        task, *repairs = call["messages"][1 + len(default_prompt().opening(model.output).turns) :]
        if reply := recording.find(model.name, task["content"]):
            completed = [each for each in reply.calls if each.status == 200]
            return dict(orjson.loads(completed[len(repairs) // 2].reply))
        return None

    with serve_on_loopback(answer) as url:
        yield [model.model_dump(exclude_defaults=True) | {"base_url": url} for model in models]
