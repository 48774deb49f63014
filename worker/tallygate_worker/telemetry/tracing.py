"""OpenTelemetry traces, if the standard OTEL_ variables ask for them.

Otherwise none of it is imported. No span holds a question, a row, a reply, an amount or an
error's message.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from tallygate_worker.telemetry.logs import log

Attributes = dict[str, str | int | list[str] | None]
_FLUSH_S = 2

tracer: Any = None
"""Set while spans are being exported."""


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()


def _provider() -> Any:
    endpoint = _setting("EXPORTER_OTLP_TRACES_ENDPOINT") or _setting("EXPORTER_OTLP_ENDPOINT")
    exporter = _setting("TRACES_EXPORTER") or ("otlp" if endpoint else "none")
    if exporter == "none" or _setting("SDK_DISABLED") == "true":
        return None
    # Platforms set these variables for every program, so none of this stops the worker.
    protocol = _setting("EXPORTER_OTLP_TRACES_PROTOCOL") or _setting("EXPORTER_OTLP_PROTOCOL")
    if exporter != "otlp" or protocol not in ("", "http/protobuf"):
        log.warning("no traces: only the otlp exporter over http/protobuf is supported")
        return None
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider, export
    except ImportError:
        log.warning("no traces: OTEL_ variables are set, but the `otel` extra is not installed")
        return None
    ours = Resource.create({"service.name": "tallygate", "service.version": version("tallygate")})
    resource = ours.merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter()))
    return provider


@contextmanager
def exporting_spans() -> Iterator[None]:
    global tracer
    provider = _provider()
    tracer = provider and provider.get_tracer("tallygate")
    try:
        yield
    finally:
        if provider:
            # A collector that is down would be retried for longer than a worker may take to stop.
            flush = threading.Thread(target=provider.shutdown, daemon=True)
            flush.start()
            flush.join(_FLUSH_S)


@contextmanager
def span(
    name: str, attributes: Attributes, *, traceparent: str | None = None, usual: Any = ()
) -> Iterator[None]:
    """With a `traceparent`, even an empty one, it is a consumer's span; otherwise a client's.

    `attributes` are read when the block ends. It fails if they have an `error.type`, or if the
    block raises anything but `usual`.
    """
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    parent, kind = None, trace.SpanKind.CLIENT
    if traceparent is not None:
        carrier, kind = {"traceparent": traceparent}, trace.SpanKind.CONSUMER
        parent = TraceContextTextMapPropagator().extract(carrier, context.Context())
    silent = {"record_exception": False, "set_status_on_exception": False}
    with tracer.start_as_current_span(name, parent, kind, **silent) as current:
        try:
            yield
        except Exception as error:
            attributes["error.type"] = None if isinstance(error, usual) else type(error).__name__
            raise
        finally:
            current.set_attributes({k: v for k, v in attributes.items() if v is not None})
            if attributes.get("error.type"):
                current.set_status(trace.StatusCode.ERROR)
