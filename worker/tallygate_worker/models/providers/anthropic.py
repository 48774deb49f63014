"""Anthropic's Messages API."""

from typing import Any, ClassVar

from tallygate_worker.models.providers.chat import Chat, answer_in, unfinished
from tallygate_worker.models.providers.fields import count, name, string, table
from tallygate_worker.models.providers.wire import Completion, Ending, Failure

# `schema_enforcement_failed` is absent on purpose: Anthropic says to discard it and send again.
_ENDINGS: dict[str, Ending] = {
    "end_turn": "complete",
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "refusal": "refused",
}


class Anthropic(Chat):
    own_headers: ClassVar = {"anthropic-version": "2026-10-21"}

    def path(self, base: str) -> str:
        return base.removesuffix("/messages").removesuffix("/v1") + "/v1/messages"

    def key_header(self) -> str:
        return "x-api-key"

    def request(self, system: str, schema: dict[str, Any]) -> dict[str, Any]:
        request = self.sampling(cache_control={"type": "ephemeral"})
        prefix = {"type": "text", "text": system}
        # At the top level it would mark the end of the customer's text, which never recurs.
        if cache_control := request.pop("cache_control", None):
            prefix["cache_control"] = cache_control
        if self.model.output == "schema":
            request["output_config"] = table(request.get("output_config")) | {
                "format": {"type": "json_schema", "schema": schema}
            }
        return request | {
            "model": self.model.model,
            "max_tokens": self.model.max_tokens,
            "system": [prefix],
        }

    def completion(self, reply: dict[str, Any]) -> Completion | Failure:
        reason = reply.get("stop_reason")
        ending = _ENDINGS.get(string(reason))
        if ending is None:
            return unfinished("stop_reason", reason)
        usage = table(reply.get("usage"))
        cached = count(usage.get("cache_read_input_tokens"))
        written = count(usage.get("cache_creation_input_tokens"))
        return Completion(
            ending,
            answer_in(reply.get("content")),
            model=name(reply.get("model")),
            input_tokens=count(usage.get("input_tokens")) + written + cached,
            cached_tokens=cached,
            output_tokens=count(usage.get("output_tokens")),
        )
