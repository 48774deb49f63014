"""OpenAI's Chat Completions, which Azure, vLLM, llama.cpp and most gateways also speak."""

from typing import Any

from tallygate_worker.models.providers.chat import Chat, answer_in, unfinished
from tallygate_worker.models.providers.failures import understand_error
from tallygate_worker.models.providers.fields import count, first, name, string, table
from tallygate_worker.models.providers.wire import Completion, Ending, Failure

_ENDINGS: dict[str, Ending] = {
    "stop": "complete",
    "length": "truncated",
    "content_filter": "refused",
}
_AZURE_DOMAINS = (".azure.com", ".azure.us", ".azure.cn", ".azure-api.net")


class OpenAI(Chat):
    def path(self, base: str) -> str:
        # Azure's portal shows the whole URL, and people paste it.
        return base.removesuffix("/chat/completions") + "/chat/completions"

    def key_header(self) -> str:
        azure = self.host_ends_with(*_AZURE_DOMAINS) or "/openai/deployments/" in self.url
        return "api-key" if azure else "authorization"

    def request(self, system: str, schema: dict[str, Any]) -> dict[str, Any]:
        model = self.model
        # An OpenAI project can store prompts by default. Elsewhere the key is needless or an error.
        privacy = {"store": False} if self.host_ends_with(".openai.com") else {}
        request = self.sampling(temperature=0, **privacy)
        prefix: object = system
        if "prompt_cache_options" in request:
            # Models that take this key reuse a prefix only where one is marked.
            mark = {"mode": "explicit"}
            prefix = [{"type": "text", "text": system, "prompt_cache_breakpoint": mark}]
        request |= {
            "model": model.model,
            model.max_tokens_key or "max_completion_tokens": model.max_tokens,
            "messages": [{"role": "system", "content": prefix}],
        }
        if model.output == "schema":
            request["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "claim", "strict": True, "schema": schema},
            }
        elif model.output == "json":
            request["response_format"] = {"type": "json_object"}
        elif model.output == "grammar":
            request["grammar"] = self.grammar
        return request

    def completion(self, reply: dict[str, Any]) -> Completion | Failure:
        fingerprint = name(reply.get("system_fingerprint"))
        if fingerprint == "fp_ollama":
            advice = (
                'this server is Ollama, which cuts long prompts silently under api = "openai"; '
                'set api = "ollama"'
            )
            return Failure("unavailable", advice, advice)
        choice = first(reply.get("choices"))
        if choice.get("error"):
            return understand_error(200, {}, choice, b"")
        message = table(choice.get("message"))
        reason = choice.get("finish_reason")
        refusal = string(message.get("refusal"))
        ending = "refused" if refusal else _ENDINGS.get(string(reason))
        if ending is None:
            return unfinished("finish_reason", reason)
        usage = table(reply.get("usage"))
        return Completion(
            ending,
            refusal or answer_in(message.get("content")),
            model=name(reply.get("model")),
            fingerprint=fingerprint,
            input_tokens=count(usage.get("prompt_tokens")),
            cached_tokens=count(table(usage.get("prompt_tokens_details")).get("cached_tokens")),
            output_tokens=count(usage.get("completion_tokens")),
        )
