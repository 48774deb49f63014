"""Whether the worker's loops are turning and what they wait for, and the pages that say so."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

import orjson
from prometheus_client import make_wsgi_app

from tallygate_worker.config import Worker
from tallygate_worker.errors import BadConfig
from tallygate_worker.telemetry import metrics
from tallygate_worker.telemetry.logs import log

STUCK_AFTER_S = 90
_REPEAT_AFTER_S = 15


class Health:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._beats: dict[str, float] = {}
        self._said_at: dict[str, float] = {}
        self._retried_at = -float("inf")
        self.waiting_for: dict[str, str] = {}
        self.config_error: str | None = None
        self.started = False

    def beat(self, loop: str) -> None:
        self._beats[loop] = self._clock()

    def finished(self, loop: str) -> None:
        self._beats.pop(loop, None)

    def waiting(self, service: str, cause: str) -> None:
        """Say why work is held up: at once, and then again every few seconds."""
        now = self._clock()
        if service == "postgres":
            self._retried_at = now
        if service not in self.waiting_for or now - self._said_at[service] >= _REPEAT_AFTER_S:
            self._said_at[service] = now
            log.warning("waiting", service=service, cause=cause)
        self.waiting_for[service] = cause
        metrics.WAITING.labels(service).set(1)

    def resumed(self, service: str) -> None:
        if self.waiting_for.pop(service, None) is not None:
            log.info("resumed", service=service)
            metrics.WAITING.labels(service).set(0)
            if service == "postgres":
                self._beats = dict.fromkeys(self._beats, self._clock())

    def stuck_loops(self) -> list[str]:
        """A restart cures no outage, so a loop that is retrying Postgres is not stuck."""
        long_ago = self._clock() - STUCK_AFTER_S
        if self._retried_at > long_ago:
            return []
        return [loop for loop, beat in self._beats.copy().items() if beat < long_ago]


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: Any) -> None:
        """Probes come every few seconds and would drown the log."""


@contextmanager
def serve_monitoring(settings: Worker, health: Health) -> Iterator[int]:
    """Serve from a thread, so that a blocked event loop shows. Gives the port."""
    serve_metrics = make_wsgi_app()

    def app(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/metrics":
            body: Iterable[bytes] = serve_metrics(environ, respond)
            return body
        if path not in ("/healthz", "/readyz"):
            respond("404 Not Found", [("Content-Type", "text/plain")])
            return [b"try /metrics, /healthz or /readyz\n"]
        stuck, waiting = health.stuck_loops(), health.waiting_for.copy()
        ok = not stuck and (path == "/healthz" or (health.started and not waiting))
        respond(
            "200 OK" if ok else "503 Service Unavailable", [("Content-Type", "application/json")]
        )
        return [orjson.dumps({"ok": ok, "stuck": stuck, "waiting_for": waiting})]

    try:
        server = make_server(settings.http_host, settings.http_port, app, _Server, _Handler)
    except OSError as error:
        raise BadConfig(
            f"worker.http_port: cannot listen on {settings.http_host}:{settings.http_port} "
            f"({error.strerror}). Set TALLYGATE_WORKER__HTTP_PORT=0 to take any free port."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
