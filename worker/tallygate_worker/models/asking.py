"""Ask one model for its claim, repairing the form of its reply but never the substance."""

import hashlib
from dataclasses import asdict

from tallygate import exact_json
from tallygate.events import HoldReason
from tallygate_worker import metrics
from tallygate_worker.gate.claims import SCHEMA, Answer, MalformedClaim, read_claim
from tallygate_worker.gate.verdicts import Hold
from tallygate_worker.health import Health
from tallygate_worker.models.calls import Call
from tallygate_worker.models.endpoint import Endpoint
from tallygate_worker.models.prompt import Prompt
from tallygate_worker.models.providers.wire import Failure, Turn
from tallygate_worker.models.settings import Model


class Asker:
    """It is given a task's text and nothing else, so it cannot pass on the other model's reply."""

    def __init__(self, model: Model, prompt: Prompt, health: Health) -> None:
        self.name = model.name
        self.endpoint = Endpoint(model, prompt, health)
        self._repair_turns = model.repair_turns
        self._lines = prompt.lines
        self._settings = hashlib.sha256(
            exact_json.dumps((model.identity(), asdict(prompt), SCHEMA), sort_keys=True)
        ).digest()[:8]

    def cache_key(self, task_digest: bytes) -> bytes:
        """The task comes first, so that both models' answers share a page of the index."""
        return task_digest[:24] + self._settings

    async def ask(self, task: str, request_id: str) -> tuple[Answer, list[Call]]:
        calls: list[Call] = []
        turns = [Turn("user", task)]
        # A hash, so that the provider learns nothing from the id.
        stem = hashlib.blake2s(f"{self.name}\n{request_id}".encode()).hexdigest()[:32]
        for repairs in range(self._repair_turns + 1):
            if repairs:
                metrics.REPAIRS.labels(self.name).inc()
            result = await self.endpoint.complete(turns, f"{stem}-{repairs}", calls)
            if isinstance(result, Failure):
                if result.kind == "too_large" and repairs:
                    break
                return self._failed(result), calls
            if result.ending == "refused":
                return self._no_claim("model_refused", "refused to answer."), calls
            if result.ending == "truncated":
                advice = "ran out of tokens. Raise its max_tokens, then replay."
                return self._no_claim("model_truncated", advice), calls
            try:
                claim = read_claim(result.text)
            except MalformedClaim as error:
                fault = calls[-1].result = str(error)
                turns += [
                    Turn("assistant", result.text.strip() or self._lines["empty_reply"]),
                    Turn("user", self._lines["repair"].format(error=fault)),
                ]
            else:
                calls[-1].result = "claim"
                return Answer(self.name, claim), calls
        return self._no_claim("malformed_claim", f"gave no valid claim: {fault}."), calls

    def _failed(self, failure: Failure) -> Answer:
        if failure.kind == "too_large":
            return self._no_claim(
                "too_large",
                f"cannot take a task of this size ({failure.summary}). Narrow the source query or "
                "raise the model's limit, then replay.",
            )
        return self._no_claim(
            "model_error",
            f"kept failing on this request ({failure.summary}) while it answered others.",
        )

    def _no_claim(self, reason: HoldReason, what: str) -> Answer:
        return Answer(self.name, failure=Hold(reason, f"{self.name} {what}"))
