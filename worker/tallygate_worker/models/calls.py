"""One HTTP call to a model: send it, cap it, count it and keep a record of it."""

import time
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from ipaddress import ip_address
from typing import Self

import httpx
from pyreqwest.client import ClientBuilder
from pyreqwest.compatibility.httpx import HttpxTransport
from pyreqwest.exceptions import BuilderError, PyreqwestError, RequestTimeoutError
from pyreqwest.proxy import ProxyBuilder

from tallygate_worker import metrics
from tallygate_worker.errors import BadConfig
from tallygate_worker.gate.claims import SCHEMA
from tallygate_worker.logs import log
from tallygate_worker.models.providers import adapter_for
from tallygate_worker.models.providers.wire import Completion, Failure
from tallygate_worker.models.settings import Model

MAX_REPLY_BYTES = 1024 * 1024
_KEPT_OF_A_FAILURE = 4096
_CONNECT_TIMEOUT_S = 10


@dataclass(slots=True)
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


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _transport(model: Model, url: httpx.URL, headers: dict[str, str]) -> httpx.AsyncBaseTransport:
    """httpx's own transport costs tens of times more per call once hundreds are in flight."""
    builder = (
        ClientBuilder()
        .default_headers({"content-type": "application/json", **headers})
        .user_agent("tallygate")
        .timeout(timedelta(seconds=model.timeout_s))  # Until the last byte, however it drips.
        .connect_timeout(timedelta(seconds=min(_CONNECT_TIMEOUT_S, model.timeout_s)))
        .follow_redirects(False)  # A redirect would carry the prompt, and some keys, elsewhere.
    )
    if model.proxy:
        try:
            builder = builder.proxy(ProxyBuilder.all(model.proxy.get_secret_value()))
        except ValueError:
            raise BadConfig(
                f"models.{model.name}.proxy: must be a URL such as http://host:3128"
            ) from None
    elif _is_loopback(url.host):
        builder = builder.no_proxy()
    try:
        if model.ca_file:
            builder = builder.add_root_certificate_pem(model.ca_file.read_bytes())
        return HttpxTransport(builder.build())
    except (BuilderError, OSError) as error:
        raise BadConfig(f"models.{model.name}.ca_file: cannot be used: {error}") from None


def _unanswered(error: Exception) -> Failure:
    cause = error.__cause__ if isinstance(error, httpx.HTTPError) and error.__cause__ else error
    causes = getattr(cause, "details", {}).get("causes") or [{"message": type(cause).__name__}]
    message = str(causes[-1]["message"])
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return Failure("unavailable", "cannot connect", message)
    if isinstance(cause, RequestTimeoutError):
        return Failure("transient", "timed out", "no complete reply within timeout_s")
    return Failure("transient", "connection lost", message)


class Caller(AbstractAsyncContextManager["Caller"]):
    def __init__(self, model: Model, system: str) -> None:
        self._model = model
        self._key = model.api_key()
        self.adapter = adapter_for(model, api_key=self._key, system=system, schema=SCHEMA)
        self._url = httpx.URL(self.adapter.url)
        self._transport = _transport(model, self._url, self.adapter.headers)
        self._identity: tuple[str | None, str | None] | None = None
        self._identities_logged: set[tuple[str | None, str | None]] = set()
        self._completed = metrics.CALLS.labels(model.name, "complete")
        self._seconds = metrics.CALL_SECONDS.labels(model.name)
        self._tokens = [metrics.TOKENS.labels(model.name, k) for k in ("input", "cached", "output")]
        self._cost = metrics.COST.labels(model.name)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.aclose()

    async def send(self, body: bytes, call_id: str) -> tuple[Completion | Failure, Call]:
        sent_at, started = time.time(), time.monotonic()
        status, reply = None, b""
        result: Completion | Failure
        try:
            response, reply = await self._post(body, call_id)
        except (httpx.HTTPError, PyreqwestError) as error:
            result = _unanswered(error)
        else:
            status = response.status_code
            if len(reply) > MAX_REPLY_BYTES:
                result = Failure("transient", f"a reply of more than {MAX_REPLY_BYTES} bytes")
            else:
                result = self.adapter.read(status, response.headers, reply)
        seconds = time.monotonic() - started
        self._seconds.observe(seconds)

        text = self._without_key(reply.decode(errors="replace"))
        call = Call(call_id, sent_at, round(seconds * 1000), status, "", text)
        if isinstance(result, Completion):
            self._note_completion(result, call)
        else:
            result.summary = self._without_key(result.summary)
            result.message = self._without_key(result.message)
            call.outcome, call.result = result.kind, result.summary
            call.reply = text[:_KEPT_OF_A_FAILURE]
            metrics.CALLS.labels(self._model.name, result.kind).inc()
        return result, call

    async def _post(self, body: bytes, call_id: str) -> tuple[httpx.Response, bytes]:
        request = httpx.Request(
            "POST", self._url, content=body, headers={"x-client-request-id": call_id}
        )
        response = await self._transport.handle_async_request(request)
        stream = response.stream
        assert isinstance(stream, httpx.AsyncByteStream)
        reply = b""
        try:
            async for chunk in stream:
                reply += chunk
                if len(reply) > MAX_REPLY_BYTES:
                    break
        finally:
            await stream.aclose()
        return response, reply

    def _without_key(self, text: str) -> str:
        """Some providers quote a key that they refuse. A very short one is only a placeholder."""
        return text.replace(self._key, "[key]") if self._key and len(self._key) > 5 else text

    def _note_completion(self, completion: Completion, call: Call) -> None:
        name = self._model.name
        call.outcome = completion.ending
        identity = call.model, call.fingerprint = completion.model, completion.fingerprint
        used = call.input_tokens, call.cached_tokens, call.output_tokens = (
            completion.input_tokens,
            completion.cached_tokens,
            completion.output_tokens,
        )
        complete = completion.ending == "complete"
        (self._completed if complete else metrics.CALLS.labels(name, completion.ending)).inc()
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
