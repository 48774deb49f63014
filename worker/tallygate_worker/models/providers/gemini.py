"""Gemini's generateContent."""

from typing import Any
from urllib.parse import quote

from pydantic.alias_generators import to_camel

from tallygate_worker.models.providers.chat import Chat, answer_in, take, unfinished
from tallygate_worker.models.providers.fields import count, first, name, string, table, tables
from tallygate_worker.models.providers.wire import Completion, Ending, Failure

_ENDINGS: dict[str, Ending] = {
    "STOP": "complete",
    "MAX_TOKENS": "truncated",
    "CONTINUATION": "truncated",
    "BLOCKLIST": "refused",
    "ESCALATION": "refused",
    "LANGUAGE": "refused",
    "MODEL_ARMOR": "refused",
    "PROHIBITED_CONTENT": "refused",
    "RECITATION": "refused",
    "SAFETY": "refused",
    "SPII": "refused",
}
_BESIDE_GENERATION_CONFIG = ("cacheControl", "labels", "safetySettings", "serviceTier", "store")


class Gemini(Chat):
    turns_key = "contents"

    def path(self, base: str) -> str:
        model = quote(self.model.model.removeprefix("models/"), safe="@")
        return f"{base.removesuffix('/models') or '/v1beta'}/models/{model}:generateContent"

    def key_header(self) -> str:
        return "x-goog-api-key"

    def request(self, system: str, schema: dict[str, Any]) -> dict[str, Any]:
        # Newer projects log prompts unless told not to. Vertex AI has no such key.
        vertex = self.host_ends_with("aiplatform.googleapis.com")
        sampling = self.sampling() if vertex else self.sampling(store=False)
        # Google's documentation spells each key both ways.
        config = {to_camel(key) if "_" in key else key: value for key, value in sampling.items()}
        request = take(config, *_BESIDE_GENERATION_CONFIG)
        config["maxOutputTokens"] = self.model.max_tokens
        if self.model.output != "prompt":
            config["responseMimeType"] = "application/json"
        if self.model.output == "schema":
            config["responseJsonSchema"] = schema
        return request | {
            "generationConfig": config,
            "systemInstruction": {"parts": [{"text": system}]},
        }

    def turn(self, role: str, text: str) -> dict[str, Any]:
        return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}

    def completion(self, reply: dict[str, Any]) -> Completion | Failure:
        candidate = first(reply.get("candidates"))
        reason = candidate.get("finishReason")
        if reason == "PUP_LIMITED_DISABLED":
            return Failure("unavailable", f"HTTP 200 {reason}", "Google has limited this account")
        blocked = table(reply.get("promptFeedback")).get("blockReason")
        ending = "refused" if blocked else _ENDINGS.get(string(reason))
        if ending is None:
            return unfinished("finishReason", reason)
        parts = tables(table(candidate.get("content")).get("parts"))
        usage = table(reply.get("usageMetadata"))
        thinking = count(usage.get("thoughtsTokenCount"))
        return Completion(
            ending,
            answer_in("".join([string(p.get("text")) for p in parts if not p.get("thought")])),
            model=name(reply.get("modelVersion")),
            input_tokens=count(usage.get("promptTokenCount")),
            cached_tokens=count(usage.get("cachedContentTokenCount")),
            output_tokens=count(usage.get("candidatesTokenCount")) + thinking,
        )
