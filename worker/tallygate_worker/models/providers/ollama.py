"""Ollama's native API, the only one in which it can be told not to cut a prompt."""

from typing import Any

from tallygate_worker.models.providers.chat import Chat, answer_in, take, unfinished
from tallygate_worker.models.providers.fields import count, name, string, table
from tallygate_worker.models.providers.wire import Completion, Ending, Failure

_ENDINGS: dict[str, Ending] = {"stop": "complete", "length": "truncated"}


class Ollama(Chat):
    def path(self, base: str) -> str:
        # `/v1` is left over when only `api` was changed from "openai".
        return base.removesuffix("/v1").removesuffix("/chat").removesuffix("/api") + "/api/chat"

    def request(self, system: str, schema: dict[str, Any]) -> dict[str, Any]:
        options = self.sampling(temperature=0)
        request = take(options, "keep_alive", "think")
        if self.model.output != "prompt":
            request["format"] = schema if self.model.output == "schema" else "json"
        return request | {
            "model": self.model.model,
            "stream": False,
            # Without these it drops rows to make the prompt fit, or to make room for the answer.
            "truncate": False,
            "shift": False,
            "options": options | {"num_predict": self.model.max_tokens},
            "messages": [self.turn("system", system)],
        }

    def completion(self, reply: dict[str, Any]) -> Completion | Failure:
        reason = reply.get("done_reason")
        ending = _ENDINGS.get(string(reason))
        if ending is None:
            return unfinished("done_reason", reason)
        return Completion(
            ending,
            answer_in(table(reply.get("message")).get("content")),
            model=name(reply.get("model")),
            input_tokens=count(reply.get("prompt_eval_count")),
            output_tokens=count(reply.get("eval_count")),
        )
