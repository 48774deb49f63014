"""Traces, as an OTLP receiver on loopback gets them."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from structlog.testing import capture_logs

from harness.endpoints import error
from tallygate_ops.stack.ports import free_port
from tallygate_worker.telemetry import tracing

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
def receiver():
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


def attributes(holder):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in holder.attributes}


def test_a_request_s_trace_has_its_attempt_and_each_call_and_none_of_its_text(deployment, receiver):
    url, bodies = receiver
    deployment.environment |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": url,
        "OTEL_SERVICE_NAME": "refund-gate",
        "OTEL_BSP_SCHEDULE_DELAY": "100",
    }
    request = deployment.request(context="Private words", expected="1.00")
    unsampled = deployment.request()
    failures = [error(500, message="Private words")]
    deployment.first.scripts[request["question"]] = lambda call: (
        failures.pop() if failures else call.claim()
    )
    worker = deployment.start_worker()

    deployment.send(request, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    deployment.send(unsampled, headers={"traceparent": f"00-{'1' * 32}-{PARENT}-00"})
    deployment.wait_for_events(2)
    assert worker.stop() == 0

    resources = [r for b in bodies for r in ExportTraceServiceRequest.FromString(b).resource_spans]
    assert attributes(resources[0].resource)["service.name"] == "refund-gate"
    spans = [span for r in resources for scope in r.scope_spans for span in scope.spans]
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    [attempt] = [span for span in spans if span.parent_span_id.hex() == PARENT]
    assert attributes(attempt)["tallygate.request_id"] == request["request_id"]
    assert attributes(attempt)["tallygate.reason"] == "reconciliation_break"
    calls = [attributes(span) for span in spans if span.parent_span_id == attempt.span_id]
    assert sorted(
        (c["gen_ai.request.model"], c.get("error.type", ""), c.get("gen_ai.usage.input_tokens", 0))
        for c in calls
    ) == [("alpha-model", "", 100), ("alpha-model", "transient", 0), ("beta-model", "", 100)]
    for text in ("Private", "what is owed", "Kettle", "64.90"):
        assert text.encode() not in b"".join(bodies)


def test_a_collector_that_is_down_stops_nothing(deployment):
    deployment.environment |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "3600",
    }
    worker = deployment.start_worker()

    assert deployment.judge(deployment.request())["type"] == "accepted"
    assert worker.stop() == 0


@pytest.mark.parametrize(
    ("variables", "warnings"),
    [
        ({"EXPORTER_OTLP_ENDPOINT": ""}, 0),
        ({"SDK_DISABLED": "true"}, 0),
        ({"TRACES_EXPORTER": "none"}, 0),
        ({"EXPORTER_OTLP_PROTOCOL": "grpc"}, 1),
    ],
)
def test_tracing_that_is_off_does_not_touch_the_judge(monkeypatch, variables, warnings):
    for name, value in (
        {"EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"} | variables
    ).items():
        monkeypatch.setenv(f"OTEL_{name}", value)

    with capture_logs() as logs, tracing.exporting_spans():
        assert tracing.tracer is None

    assert len(logs) == warnings
