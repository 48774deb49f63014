"""What the models were shown in each attempt, and what they sent back."""

from dataclasses import dataclass
from typing import Any

import orjson

from tallygate_ops.operators.damage import decoding
from tallygate_ops.operators.history import RequestHistory
from tallygate_ops.operators.policies import load_pipeline
from tallygate_worker.gate.policy import Policy
from tallygate_worker.ledger.answers import calls_of_request
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.models.calls import Call
from tallygate_worker.models.prompt import Prompt, Task


@dataclass(frozen=True, slots=True)
class Exchange:
    model: str
    settings: dict[str, Any]
    calls: list[Call]
    """Empty if the answer came from the cache."""


@dataclass(frozen=True, slots=True)
class Transcript:
    attempt: int
    system: str
    """With the examples."""
    task: str
    exchanges: list[Exchange]


async def load_transcripts(ledger: Ledger, history: RequestHistory) -> list[Transcript]:
    """One for each attempt that reached the models. Prompts are rendered again, not stored."""
    with decoding(f"a reply or the pipeline of {history.request_id}"):
        return await _transcripts(ledger, history)


async def _transcripts(ledger: Ledger, history: RequestHistory) -> list[Transcript]:
    calls: dict[tuple[int, str], list[Call]] = {}
    for attempt, model, stored in await calls_of_request(ledger, request_id=history.request_id):
        calls.setdefault((attempt, model), []).extend(Call(**c) for c in orjson.loads(stored))

    transcripts = []
    for step in history.steps:
        if history.request is None or not step.readings:
            continue
        attempt = step.event.attempt
        contents = await load_pipeline(ledger, step.event.pipeline_version)
        prompt = Prompt(**contents["prompt"])
        policy = Policy.stored(contents["policy"])
        task = Task.of(policy.complete(history.request), policy.instructions, step.rows)
        exchanges = [
            Exchange(model["name"], model, calls.get((attempt, model["name"]), []))
            for model in contents["models"]
        ]
        system = _system_prompt(prompt, exchanges)
        transcripts.append(Transcript(attempt, system, prompt.render(task), exchanges))
    return transcripts


def _system_prompt(prompt: Prompt, exchanges: list[Exchange]) -> str:
    shown = {each.model: str(prompt.opening(each.settings["output"])) for each in exchanges}
    if len(set(shown.values())) == 1:
        return shown.popitem()[1]
    return "\n\n".join(f"[for {model}]\n{text}" for model, text in shown.items())
