"""OpenTelemetry traces, if the standard OTEL_ variables ask for them."""

import os
from contextlib import AbstractContextManager, nullcontext

from tallygate_worker.judging.attempt import Judge
from tallygate_worker.telemetry.logs import log


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()


def traces(judge: Judge) -> AbstractContextManager[None]:
    """When tracing is off, nothing is imported and no request passes through this module."""
    endpoint = _setting("EXPORTER_OTLP_TRACES_ENDPOINT") or _setting("EXPORTER_OTLP_ENDPOINT")
    exporter = _setting("TRACES_EXPORTER") or ("otlp" if endpoint else "none")
    if exporter == "none" or _setting("SDK_DISABLED") == "true":
        return nullcontext()
    # Platforms set these variables for every program, so none of this stops the worker.
    protocol = _setting("EXPORTER_OTLP_TRACES_PROTOCOL") or _setting("EXPORTER_OTLP_PROTOCOL")
    if exporter != "otlp" or protocol not in ("", "http/protobuf"):
        log.warning("no traces: only the otlp exporter over http/protobuf is supported")
        return nullcontext()
    try:
        from tallygate_worker.telemetry.spans import exporting_spans
    except ImportError:
        log.warning("no traces: OTEL_ variables are set, but the `otel` extra is not installed")
        return nullcontext()
    return exporting_spans(judge)
