"""Scripted model endpoints: real HTTP servers that speak each provider's API.

A script is a function, plain or async, from a `Call` to one of:

    a dict                   a claim, sent as JSON text in the provider's envelope
    a str                    sent as the model's text
    a `Completion`           text with another ending
    an aiohttp response      sent as it is
"""

import asyncio
import inspect
import json
import re
import threading
from dataclasses import dataclass
from decimal import Decimal, localcontext

from aiohttp import web

from tallygate_ops.sandbox.stand_ins import RATE, ROW
from tallygate_worker.models.prompt import default_prompt

EXAMPLES = {example["task"] for example in default_prompt().examples}
BASE_PATHS = {"openai": "/v1", "anthropic": "", "gemini": "", "ollama": ""}


@dataclass
class Completion:
    text: str
    ending: str = "complete"
    fingerprint: str = "fp-1"


class Call:
    """One request to an endpoint, with the task read back out of its prompt."""

    def __init__(self, request, raw):
        self.request = request
        self.headers = request.headers
        self.raw = raw
        self.body = json.loads(raw)
        if "contents" in self.body:
            self.turns = [turn["parts"][0]["text"] for turn in self.body["contents"]]
        else:
            self.turns = [m["content"] for m in self.body["messages"] if m["role"] != "system"]
        while self.turns[0] in EXAMPLES:
            del self.turns[:2]
        self.task = self.turns[0]
        self.question = json.loads(self.task.rpartition("\nQuestion: ")[2])
        self.operation = re.search(r"^Operation: (\w+)", self.task, re.MULTILINE)[1]
        self.rows = {label: (amount, unit) for label, _, amount, unit in ROW.findall(self.task)}
        self.is_canary = self.headers.get("x-client-request-id") == "canary"

    def claim(self, rows=None, minus_rows=(), **changes):
        """A claim that adds up. By default it counts the labels in the question, or every row."""
        if rows is None:
            plus, _, minus = self.question.partition(" less ")
            rows = re.findall(r"\br[0-9]+\b", plus) or list(self.rows)
            minus_rows = re.findall(r"\br[0-9]+\b", minus)
        with localcontext(prec=200):
            value = sum((Decimal(self.rows[label][0]) for label in rows), Decimal(0))
            value -= sum(Decimal(self.rows[label][0]) for label in minus_rows)
            if rate := RATE.search(self.task):
                step = Decimal(1).scaleb(-int(rate[3]))
                value = (value * Decimal(rate[1]) / 100).quantize(step, f"ROUND_{rate[2].upper()}")
        return {
            "rows": [{"id": label, "amount": self.rows[label][0]} for label in rows],
            "minus_rows": [{"id": label, "amount": self.rows[label][0]} for label in minus_rows],
            "value": format(value, "f"),
            "unit": self.rows[rows[0] if rows else "r1"][1],
            "basis": self.operation,
            "confidence": "high",
        } | changes


def envelope(api, completion):
    text, index = completion.text, ("complete", "truncated", "refused").index(completion.ending)
    if api == "anthropic":
        return {
            "type": "message",
            "model": "scripted",
            "content": [{"type": "text", "text": text}],
            "stop_reason": ("end_turn", "max_tokens", "refusal")[index],
            "usage": {"input_tokens": 100, "output_tokens": 20},
        }
    if api == "gemini":
        reason = ("STOP", "MAX_TOKENS", "SAFETY")[index]
        return {
            "modelVersion": "scripted",
            "candidates": [{"content": {"parts": [{"text": text}]}, "finishReason": reason}],
            "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 20},
        }
    message = {"role": "assistant", "content": text}
    reason = ("stop", "length", "content_filter")[index]
    if api == "ollama":
        usage = {"prompt_eval_count": 100, "eval_count": 20}
        return {
            "model": "scripted",
            "message": message,
            "done": True,
            "done_reason": reason,
        } | usage
    return {
        "model": "scripted",
        "system_fingerprint": completion.fingerprint,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 20},
    }


def error(status, code="failed", message="It failed.", headers=None):
    body = {"error": {"type": code, "code": code, "message": message}}
    return web.json_response(body, status=status, headers=headers)


def reset(call):
    call.request.transport.abort()
    return web.Response()


class Endpoint:
    """Serves on loopback from a thread. `scripts` is by question; `script` takes the rest."""

    def __init__(self, name, api="openai", *, ssl_context=None, keep_calls=True):
        self.name = name
        self.api = api
        self.script = Call.claim
        self.scripts = {}
        self.calls = []
        self.port = 0
        self._ssl_context = ssl_context
        self.keeps_calls = keep_calls
        self._runner = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def start(self):
        """Listen, on the same port as before."""
        asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()

    def stop(self):
        """Drop every connection and refuse new ones."""
        if runner := self._runner:
            self._runner = None
            asyncio.run_coroutine_threadsafe(runner.cleanup(), self._loop).result()

    def settings(self, **changes):
        """Its [[models]] table."""
        scheme = "https" if self._ssl_context else "http"
        return {
            "name": self.name,
            "family": f"{self.name}-family",
            "api": self.api,
            "base_url": f"{scheme}://127.0.0.1:{self.port}{BASE_PATHS[self.api]}",
            "model": f"{self.name}-model",
        } | changes

    def asked(self, question):
        return [call for call in self.calls if call.question == question]

    @staticmethod
    async def until(condition):
        """For a script that must wait for the test."""
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    def hold_answers(self):
        """Keep every call in flight until the list that this gives is not empty."""
        released = []

        async def answer(call):
            await self.until(lambda: released)
            return call.claim()

        self.script = answer
        return released

    async def _listen(self):
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        site = web.TCPSite(
            self._runner, "127.0.0.1", self.port, ssl_context=self._ssl_context, backlog=2048
        )
        await site.start()
        self.port = self._runner.addresses[0][1]

    async def _handle(self, request):
        call = Call(request, await request.content.read())
        if self.keeps_calls:
            self.calls.append(call)
        reply = self.scripts.get(call.question, self.script)(call)
        if inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, dict):
            reply = json.dumps(reply)
        if isinstance(reply, str):
            reply = Completion(reply)
        if isinstance(reply, Completion):
            return web.json_response(envelope(self.api, reply))
        return reply
