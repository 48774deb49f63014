"""W3C trace context, from and to OpenTelemetry in a program that uses it."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

TRACEPARENT = "00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}"
Headers = Sequence[tuple[str, bytes]]


def headers_for(traceparent: str | None) -> Headers:
    """The header for `traceparent`, or else for the current span if there is one."""
    if traceparent is None and "opentelemetry.trace" in sys.modules:
        carrier: dict[str, str] = {}
        import_module("opentelemetry.propagate").inject(carrier)
        traceparent = carrier.get("traceparent")
    if traceparent is None:
        return []
    if not re.fullmatch(TRACEPARENT, traceparent):
        raise ValueError("traceparent: must be 00-<32 hex digits>-<16>-<2>, in lower case")
    return [("traceparent", traceparent.encode())]


@contextmanager
def continuing(headers: Headers) -> Iterator[None]:
    """Spans that start in the block join the record's trace."""
    if "opentelemetry.trace" not in sys.modules:
        yield
        return
    context = import_module("opentelemetry.context")
    carrier = {name: value.decode(errors="replace") for name, value in headers if value}
    token = context.attach(import_module("opentelemetry.propagate").extract(carrier))
    try:
        yield
    finally:
        context.detach(token)
