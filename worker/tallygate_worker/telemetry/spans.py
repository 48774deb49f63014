"""A span for each try at an attempt, and one inside it for each call to a model.

No span holds a question, a row, a reply, an amount or an error's message.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from urllib.parse import urlsplit

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tallygate.events import Accepted
from tallygate_worker.judging.attempt import Judge, Outcome
from tallygate_worker.ledger.decisions import Attempt
from tallygate_worker.models.calls import Call
from tallygate_worker.models.endpoint import Endpoint
from tallygate_worker.models.providers.wire import Completion, Failure
from tallygate_worker.outages import Postponed

_FLUSH_S = 2
_PROVIDERS = {"gemini": "gcp.gemini"}
_PROPAGATOR = TraceContextTextMapPropagator()


@contextmanager
def exporting_spans(judge: Judge) -> Iterator[None]:
    """Wraps the judge's methods, so that a worker without tracing has no check to make."""
    ours = Resource.create({"service.name": "tallygate", "service.version": version("tallygate")})
    provider = TracerProvider(
        resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
    )
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    tracer = provider.get_tracer("tallygate")
    _trace_attempts(tracer, judge)
    for asker in judge.askers:
        _trace_calls(tracer, asker.endpoint)
    try:
        yield
    finally:
        # A collector that is down would be retried for longer than a worker may take to stop.
        flush = threading.Thread(target=provider.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_S)


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _trace_attempts(tracer: Tracer, judge: Judge) -> None:
    untraced = judge.judge

    async def traced(attempt: Attempt, *, grace_left_s: float) -> Outcome:
        request, parent = attempt.request, attempt.traceparent
        with tracer.start_as_current_span(
            "judge",
            _PROPAGATOR.extract({"traceparent": parent} if parent else {}, Context()),
            SpanKind.CONSUMER,
            {
                "tallygate.request_id": request.request_id,
                "tallygate.attempt": attempt.number,
                "tallygate.policy": request.policy,
                "tallygate.pipeline_version": judge.rules.current.pipeline(request.policy).version,
            },
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            event = None
            try:
                return (event := await untraced(attempt, grace_left_s=grace_left_s))
            except Exception as error:
                if not isinstance(error, Postponed):
                    _fail(span, type(error).__name__)
                raise
            finally:
                span.set_attribute("tallygate.decision", event.type if event else "none")
                if event and not isinstance(event, Accepted):
                    span.set_attribute("tallygate.reason", event.reason)

    judge.judge = traced  # type: ignore[method-assign]


def _trace_calls(tracer: Tracer, endpoint: Endpoint) -> None:
    model, untraced = endpoint.model, endpoint.caller.send
    url = urlsplit(model.base_url)
    operation = "generate_content" if model.api == "gemini" else "chat"
    start_span = partial(
        tracer.start_as_current_span,
        f"{operation} {model.model}",
        kind=SpanKind.CLIENT,
        attributes={
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _PROVIDERS.get(model.api, model.api),
            "gen_ai.request.model": model.model,
            "gen_ai.request.max_tokens": model.max_tokens,
            "server.address": url.hostname or "",
            "server.port": url.port or (443 if url.scheme == "https" else 80),
            "tallygate.model": model.name,
        },
        record_exception=False,
        set_status_on_exception=False,
    )

    async def traced(body: bytes, call_id: str) -> tuple[Completion | Failure, Call]:
        with start_span() as span:
            result, call = await untraced(body, call_id)
            known: dict[str, str | int | list[str] | None] = {
                "tallygate.call_id": call_id,
                "http.response.status_code": call.status,
            }
            if isinstance(result, Failure):
                _fail(span, result.kind)
            else:
                known |= {
                    "gen_ai.response.model": call.model,
                    "gen_ai.response.finish_reasons": [call.outcome],
                    "gen_ai.usage.input_tokens": call.input_tokens,
                    "gen_ai.usage.cache_read.input_tokens": call.cached_tokens,
                    "gen_ai.usage.output_tokens": call.output_tokens,
                }
            span.set_attributes({key: value for key, value in known.items() if value is not None})
            return result, call

    endpoint.caller.send = traced  # type: ignore[method-assign]
