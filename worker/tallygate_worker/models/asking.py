"""Ask one model for its claim, repairing the form of its reply but never the substance."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict

from tallygate import exact_json
from tallygate.events import HoldReason
from tallygate_worker.config.models import Model
from tallygate_worker.gate.claims import SCHEMA, Answer, MalformedClaim, read_claim
from tallygate_worker.gate.verdicts import Hold
from tallygate_worker.models.calls import Call
from tallygate_worker.models.endpoint import Endpoint
from tallygate_worker.models.prompt import CANARY, Prompt
from tallygate_worker.models.providers.wire import Completion, Failure, Turn
from tallygate_worker.outages import Breaker, Outage
from tallygate_worker.telemetry import metrics
from tallygate_worker.telemetry.health import Health

_PATIENCE_S = 3
_Complete = Callable[[Sequence[Turn], str, list[Call]], Awaitable[Completion | Failure]]


class Asker:
    """It is given a task's text and nothing else, so it cannot pass on the other model's reply."""

    def __init__(
        self, model: Model, prompt: Prompt, health: Health, *, patience_s: float = _PATIENCE_S
    ) -> None:
        """A request that has to wait for longer than `patience_s` is postponed."""
        self.name = model.name
        self.breaker = Breaker(f"model {model.name}", self._canary, health, patience_s=patience_s)
        self.endpoint = Endpoint(model, prompt, self.breaker, patience_s)
        self._canary_task = prompt.render(CANARY)
        self._repair_turns = model.repair_turns
        self._lines = prompt.lines
        self._settings = hashlib.sha256(
            exact_json.dumps((model.identity(), asdict(prompt), SCHEMA), sort_keys=True)
        ).digest()[:8]

    def cache_key(self, task_digest: bytes) -> bytes:
        """The task comes first, so that both models' answers share a page of the index."""
        return task_digest[:24] + self._settings

    async def ask(self, task: str, request_id: str, calls: list[Call]) -> Answer:
        """Adds each call to `calls`. Raises `Postponed`.

        An endpoint can be broken and still answer 200. So a reply that is no claim is the
        request's answer only if the canary then gets one.
        """
        # A hash, so that the provider learns nothing from the id.
        stem = hashlib.blake2s(f"{self.name}\n{request_id}".encode()).hexdigest()[:32]
        while True:
            outages = self.breaker.outages
            answer = await self._converse(task, stem, calls, self.endpoint.complete)
            if isinstance(answer, Failure):
                return self._failed(answer)
            if answer.claim is None:
                await self.breaker.check()
            if answer.claim or self.breaker.outages == outages:
                return answer

    async def ask_canary(self, calls: list[Call]) -> Answer | Failure:
        return await self._converse(self._canary_task, "", calls, self.endpoint.complete_canary)

    async def _canary(self) -> Outage | None:
        """Any well-formed claim passes, even a wrong one."""
        answer = await self.ask_canary([])
        if isinstance(answer, Failure):
            cause = f"{answer.summary}: {answer.message[:300]}".removesuffix(": ")
            return Outage(cause, answer.retry_after_s)
        if answer.failure:
            return Outage(f"even on a harmless task, {answer.failure.detail}")
        return None

    async def _converse(
        self, task: str, stem: str, calls: list[Call], complete: _Complete
    ) -> Answer | Failure:
        turns = [Turn("user", task)]
        for repairs in range(self._repair_turns + 1):
            if repairs:
                metrics.REPAIRS.labels(self.name).inc()
            result = await complete(turns, f"{stem}-{repairs}", calls)
            if isinstance(result, Failure):
                if result.kind == "too_large" and repairs:
                    break
                return result
            if result.ending == "refused":
                return self._no_claim("model_refused", "refused to answer.")
            if result.ending == "truncated":
                advice = "ran out of tokens. Raise its max_tokens, then replay."
                return self._no_claim("model_truncated", advice)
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
                return Answer(self.name, claim)
        return self._no_claim("malformed_claim", f"gave no valid claim: {fault}.")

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
