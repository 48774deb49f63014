"""/metrics, /healthz and /readyz. They are served from a thread, so a blocked event loop shows."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

import orjson
from prometheus_client import make_wsgi_app

from tallygate_worker.config import Worker
from tallygate_worker.errors import BadConfig
from tallygate_worker.telemetry.health import Health


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: Any) -> None:
        """Probes come every few seconds and would drown the log."""


@contextmanager
def serve_monitoring(settings: Worker, health: Health) -> Iterator[int]:
    """Serve until the block ends. Gives the port."""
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
