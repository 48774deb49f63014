"""Two scripted models in a process of their own, as cheap as an HTTP server in Python can be."""

import asyncio
import math
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from statistics import NormalDist
from typing import Any
from zlib import crc32

import orjson
import uvloop

from speed import orders

MODELS = 2
_NORMAL = NormalDist()
_LAST_QUANTILE = 0.999  # or a run would end with half a minute of waiting for one call


@dataclass(frozen=True)
class Script:
    rows: int = 10
    median_s: float = 0
    p99_s: float = 0
    """Times are log-normal, or all equal to the median if this is 0."""
    quota: int = 0
    """Calls a second that the first model takes, with a second's burst. The rest get a 429."""

    def delay_s(self, order: int, model: int) -> float:
        if not self.p99_s:
            return self.median_s
        spread = math.log(self.p99_s / self.median_s) / _NORMAL.inv_cdf(0.99)
        quantile = (crc32(b"%d" % hash((order, model))) + 0.5) / 2**32
        return self.median_s * math.exp(spread * _NORMAL.inv_cdf(min(quantile, _LAST_QUANTILE)))

    def slower_s(self, order: int) -> float:
        return max(self.delay_s(order, model) for model in range(MODELS))


def _response(status: str, body: Any, headers: str = "") -> bytes:
    content = orjson.dumps(body)
    head = f"HTTP/1.1 {status}\r\ncontent-type: application/json\r\n{headers}"
    return f"{head}content-length: {len(content)}\r\n\r\n".encode() + content


_THROTTLED = _response(
    "429 Too Many Requests",
    {"error": {"message": "Rate limit reached", "code": "rate_limit_exceeded"}},
    "retry-after: 1\r\n",
)


def _completion(order: int, rows: int, model: int) -> bytes:
    message = {"role": "assistant", "content": orders.claim(order, rows, model)}
    body = {
        "id": f"chatcmpl-{order}",
        "object": "chat.completion",
        "created": 1,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 900, "completion_tokens": 60, "total_tokens": 960},
    }
    return _response("200 OK", body)


class _Model:
    def __init__(self, number: int, script: Script) -> None:
        self.answered = self.throttled = 0
        self._number = number
        self._script = script
        self._quota = script.quota if number == 0 else 0
        self._spent_until = 0.0

    def answer(self, body: bytes, transport: asyncio.Transport) -> None:
        if self._quota:
            now = time.monotonic()
            if self._spent_until > now + 1:
                self.throttled += 1
                transport.write(_THROTTLED)
                return
            self._spent_until = max(self._spent_until, now) + 1 / self._quota
        if (at := body.rfind(orders.MARK)) < 0:  # a canary, which any completion passes
            transport.write(_completion(0, 0, 0))
            return
        self.answered += 1
        order = int(body[at + len(orders.MARK) : body.index(b":", at)])
        response = _completion(order, self._script.rows, self._number)
        if delay_s := self._script.delay_s(order, self._number):
            asyncio.get_running_loop().call_later(delay_s, _write, transport, response)
        else:
            transport.write(response)


def _write(transport: asyncio.Transport, response: bytes) -> None:
    if not transport.is_closing():
        transport.write(response)


class _Connection(asyncio.Protocol):
    def __init__(self, model: _Model) -> None:
        self._model = model
        self._received = b""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, blank, body = self._received.partition(b"\r\n\r\n")
        if blank and len(body) >= int(head.lower().partition(b"content-length:")[2].split()[0]):
            self._received = b""
            self._model.answer(body, self._transport)


async def _serve(script: Script, pipe: Connection) -> None:
    loop = asyncio.get_running_loop()
    models = [_Model(number, script) for number in range(MODELS)]
    servers = [
        await loop.create_server(partial(_Connection, model), "127.0.0.1", backlog=4096)
        for model in models
    ]
    pipe.send([server.sockets[0].getsockname()[1] for server in servers])
    while True:
        name = await asyncio.to_thread(pipe.recv)
        pipe.send(sum(getattr(model, name) for model in models))


def _main(script: Script, pipe: Connection) -> None:
    uvloop.run(_serve(script, pipe))


class Endpoints:
    def __init__(self, pid: int, pipe: Connection) -> None:
        self.pid = pid
        self.urls = [f"http://127.0.0.1:{port}/v1" for port in pipe.recv()]
        self._pipe = pipe

    def calls(self, outcome: str) -> int:
        """How many were `answered`, and so paid for, or `throttled`."""
        self._pipe.send(outcome)
        return int(self._pipe.recv())


@contextmanager
def run_endpoints(script: Script) -> Iterator[Endpoints]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_main, args=(script, theirs), daemon=True)
    process.start()
    try:
        yield Endpoints(process.pid or 0, ours)
    finally:
        process.kill()
        process.join()
