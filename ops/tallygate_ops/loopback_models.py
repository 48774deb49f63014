"""Serve something in place of a model, over HTTP, to this machine only."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import orjson

Answerer = Callable[[dict[str, Any]], dict[str, Any] | None]
"""From a Chat Completions body to the reply's body, or `None` for a 404."""


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


@contextmanager
def serve_on_loopback(answer: Answerer) -> Iterator[str]:
    """Gives the `base_url`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = -1  # One write for each reply, or a delayed ACK would hold up its body.

        def do_POST(self) -> None:
            call = orjson.loads(self.rfile.read(int(self.headers["content-length"])))
            reply = answer(call)
            body = orjson.dumps(reply)
            self.send_response(200 if reply else 404)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            """The worker logs its calls."""

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
