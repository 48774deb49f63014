"""One HTTP call to a model: send it, cap it, count it and keep a record of it."""

import time
from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from decimal import Decimal
from typing import get_args

import httpx

from tallygate_worker.config.models import Model
from tallygate_worker.gate.claims import SCHEMA
from tallygate_worker.models.prompt import Prompt
from tallygate_worker.models.providers import ADAPTERS
from tallygate_worker.models.providers.wire import Completion, Ending, Failure, FailureKind
from tallygate_worker.models.transport import MAX_REPLY_BYTES, Transport, Unanswered, Whole
from tallygate_worker.telemetry import metrics, tracing
from tallygate_worker.telemetry.logs import log

_KEPT_OF_A_FAILURE = 4096


@dataclass  # With slots, orjson would take several times as long over it.
class Call:
    """What the ledger keeps of one call."""

    call_id: str
    sent_at: float
    latency_ms: int
    status: int | None
    outcome: str
    """How the completion ended, or the kind of failure."""
    reply: str
    result: str = ""
    """`claim`, the format error, or the failure's summary."""
    model: str | None = None
    fingerprint: str | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0


class Caller(AbstractAsyncContextManager["Caller"]):
    def __init__(self, model: Model, prompt: Prompt) -> None:
        self._model = model
        self._secrets = model.secrets()
        system, examples = prompt.opening(model.output)
        self.adapter = ADAPTERS[model.api](
            model,
            api_key=model.api_key(),
            system=system,
            schema=SCHEMA,
            examples=examples,
            grammar=prompt.grammar,
        )
        self._url = httpx.URL(self.adapter.url)
        self._transport = Transport(model, self._url, self.adapter.headers)
        self._identity: tuple[str | None, str | None] | None = None
        self._identities_logged: set[tuple[str | None, str | None]] = set()
        outcomes = get_args(Ending) + get_args(FailureKind)
        self._calls = {outcome: metrics.CALLS.labels(model.name, outcome) for outcome in outcomes}
        for counter in (
            metrics.RETRIES,
            metrics.REPAIRS,
            metrics.CACHE_HITS,
            metrics.IDENTITY_CHANGES,
        ):
            counter.labels(model.name)
        self._seconds = metrics.CALL_SECONDS.labels(model.name)
        self._tokens = [metrics.TOKENS.labels(model.name, k) for k in ("input", "cached", "output")]
        self._cost = metrics.COST.labels(model.name)

    async def __aexit__(self, *_: object) -> None:
        await self._transport.aclose()

    def send(self, body: bytes, call_id: str) -> Awaitable[tuple[Completion | Failure, Call]]:
        return (self._send_traced if tracing.tracer else self._send)(body, call_id)

    async def _send_traced(self, body: bytes, call_id: str) -> tuple[Completion | Failure, Call]:
        model, url, gemini = self._model, self._url, self._model.api == "gemini"
        operation = "generate_content" if gemini else "chat"
        about: tracing.Attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": "gcp.gemini" if gemini else model.api,
            "gen_ai.request.model": model.model,
            "gen_ai.request.max_tokens": model.max_tokens,
            "server.address": url.host,
            "server.port": url.port or (443 if url.scheme == "https" else 80),
            "tallygate.model": model.name,
            "tallygate.call_id": call_id,
        }
        with tracing.span(f"{operation} {model.model}", about):
            result, call = await self._send(body, call_id)
            about["http.response.status_code"] = call.status
            if isinstance(result, Failure):
                about["error.type"] = result.kind
            else:
                about |= {
                    "gen_ai.response.model": call.model,
                    "gen_ai.response.finish_reasons": [call.outcome],
                    "gen_ai.usage.input_tokens": call.input_tokens,
                    "gen_ai.usage.cache_read.input_tokens": call.cached_tokens,
                    "gen_ai.usage.output_tokens": call.output_tokens,
                }
            return result, call

    async def _send(self, body: bytes, call_id: str) -> tuple[Completion | Failure, Call]:
        sent_at, started = time.time(), time.monotonic()
        status, reply = None, b""
        result: Completion | Failure
        request = httpx.Request(
            "POST", self._url, headers={"x-client-request-id": call_id}, stream=Whole(body)
        )
        try:
            response = await self._transport.handle_async_request(request)
        except Unanswered as error:
            result = error.failure
        else:
            status, reply = response.status_code, Whole.of(response)
            if len(reply) > MAX_REPLY_BYTES:
                result = Failure("transient", f"a reply of more than {MAX_REPLY_BYTES} bytes")
            else:
                result = self.adapter.read(status, response.headers, reply)
        seconds = time.monotonic() - started
        self._seconds.observe(seconds)

        text = self._without_secrets(reply.decode(errors="replace"))
        call = Call(call_id, sent_at, round(seconds * 1000), status, "", text)
        if isinstance(result, Completion):
            self._note_completion(result, call)
        else:
            result.summary = self._without_secrets(result.summary)
            result.message = self._without_secrets(result.message)
            call.outcome, call.result = result.kind, result.summary
            call.reply = text[:_KEPT_OF_A_FAILURE]
        self._calls[call.outcome].inc()
        return result, call

    def _without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return text

    def _note_completion(self, completion: Completion, call: Call) -> None:
        call.outcome = completion.ending
        identity = call.model, call.fingerprint = completion.model, completion.fingerprint
        used = call.input_tokens, call.cached_tokens, call.output_tokens = (
            completion.input_tokens,
            completion.cached_tokens,
            completion.output_tokens,
        )
        for counter, tokens in zip(self._tokens, used, strict=True):
            if tokens:
                counter.inc(tokens)
        if self._model.prices:
            self._cost.inc(float(cost(self._model, *used)))
        if identity != self._identity:
            self._note_identity(identity)

    def _note_identity(self, identity: tuple[str | None, str | None]) -> None:
        """Providers alternate between fingerprints, so each is logged once and always counted."""
        was, self._identity = self._identity, identity
        fields = {"model": self._model.name, "reported": identity[0], "fingerprint": identity[1]}
        if was is None:
            log.info("model identity", **fields)
            return
        metrics.IDENTITY_CHANGES.labels(self._model.name).inc()
        if identity not in self._identities_logged and len(self._identities_logged) < 1000:
            self._identities_logged.add(identity)
            log.warning("model identity changed", **fields, was=was)


def cost(model: Model, input_tokens: int, cached_tokens: int, output_tokens: int) -> Decimal:
    """What a call cost at the configured prices, or zero if there are none."""
    if (prices := model.prices) is None:
        return Decimal(0)
    cached_price = prices.input if prices.cached_input is None else prices.cached_input
    return (
        max(0, input_tokens - cached_tokens) * prices.input
        + cached_tokens * cached_price
        + output_tokens * prices.output
    ) / 1_000_000
