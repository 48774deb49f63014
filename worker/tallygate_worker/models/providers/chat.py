"""What all four APIs share: one POST whose JSON ends in a list of turns, and one JSON reply."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar
from urllib.parse import urlsplit

import orjson

from tallygate import exact_json
from tallygate_worker.config.models import Model
from tallygate_worker.models.providers.failures import garbled, understand_error
from tallygate_worker.models.providers.fields import code, string, tables
from tallygate_worker.models.providers.wire import Completion, Failure, Turn


class Chat(ABC):
    """An adapter. A subclass says how its API spells a request and a completion.

    Build it once: it serialises all that calls have in common.
    """

    turns_key: ClassVar[str] = "messages"
    own_headers: ClassVar[dict[str, str]] = {}

    def __init__(
        self,
        model: Model,
        *,
        api_key: str | None,
        system: str,
        schema: dict[str, Any],
        examples: Sequence[Turn] = (),
        grammar: str = "",
    ) -> None:
        self.model = model
        self.grammar = grammar
        url = urlsplit(model.base_url)
        self.url = url._replace(path=self.path(url.path.rstrip("/")), fragment="").geturl()
        self.headers = {"content-type": "application/json", **self.own_headers}
        if api_key is not None:
            header = (model.api_key_header or self.key_header()).lower()
            self.headers[header] = f"Bearer {api_key}" if header == "authorization" else api_key

        # The turns go last, so each body is these bytes, the call's own turns and a brace.
        request = self.request(system, schema)
        opening = request[self.turns_key] = request.pop(self.turns_key, [])
        opening += [self.turn(role, text) for role, text in examples]
        self._head = exact_json.dumps(request).removesuffix(b"]}") + (b"," if opening else b"")

    @abstractmethod
    def path(self, base: str) -> str:
        """The path to post to, given that of `base_url` without a final slash."""

    def key_header(self) -> str:
        return "authorization"

    @abstractmethod
    def request(self, system: str, schema: dict[str, Any]) -> dict[str, Any]:
        """The body without the conversation."""

    def turn(self, role: str, text: str) -> dict[str, Any]:
        return {"role": role, "content": text}

    @abstractmethod
    def completion(self, reply: dict[str, Any]) -> Completion | Failure:
        """Understand a 2xx JSON object that has no `error`, whatever else it holds."""

    def sampling(self, **defaults: Any) -> dict[str, Any]:
        """The operator's `sampling` over the defaults that `omit` does not name."""
        kept = {key: value for key, value in defaults.items() if key not in self.model.omit}
        return kept | (self.model.sampling or {})

    def host_ends_with(self, *domains: str) -> bool:
        return (urlsplit(self.url).hostname or "").endswith(domains)

    def body(self, turns: Sequence[Turn]) -> bytes:
        """The JSON to post for a conversation that starts and ends with a user turn."""
        spelt = [self.turn(role, text) for role, text in turns]
        return b"".join((self._head, orjson.dumps(spelt)[1:], b"}"))

    def read(self, status: int, headers: Mapping[str, str], body: bytes) -> Completion | Failure:
        """Understand any response at all. Never raises."""
        try:
            reply = orjson.loads(body)
        except orjson.JSONDecodeError:
            reply = None
        if 200 <= status < 300:
            if not isinstance(reply, dict):
                return garbled(status, body)
            if not reply.get("error"):
                return self.completion(reply)
        return understand_error(status, headers, reply, body)


def take(sampling: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Move out the keys that an API wants beside its table of options, not in it."""
    return {key: sampling.pop(key) for key in keys if key in sampling}


def unfinished(key: str, reason: object) -> Failure:
    """The reply gives no reason for stopping that is known to mean anything."""
    return Failure("transient", f"HTTP 200 with {key} {code(reason) or 'missing'}")


def answer_in(content: object) -> str:
    """The text of a string or of a list of typed blocks, without any thinking."""
    if not isinstance(content, str):
        blocks = tables(content)
        content = "".join([string(b.get("text")) for b in blocks if b.get("type") == "text"])
    if not content.lstrip().startswith("<think>"):
        return content
    # Thinking that never closes leaves no answer.
    return content.partition("</think>")[2].lstrip()
