"""Adapters between a conversation and each provider's HTTP API."""

from collections.abc import Sequence
from typing import Any

from tallygate_worker.config.models import Model
from tallygate_worker.models.providers.anthropic import Anthropic
from tallygate_worker.models.providers.chat import Chat
from tallygate_worker.models.providers.gemini import Gemini
from tallygate_worker.models.providers.ollama import Ollama
from tallygate_worker.models.providers.openai import OpenAI
from tallygate_worker.models.providers.wire import Turn

_BY_API: dict[str, type[Chat]] = {
    "openai": OpenAI,
    "anthropic": Anthropic,
    "gemini": Gemini,
    "ollama": Ollama,
}


def adapter_for(
    model: Model,
    *,
    api_key: str | None,
    system: str,
    schema: dict[str, Any],
    examples: Sequence[Turn] = (),
    grammar: str = "",
) -> Chat:
    """The adapter for `model.api`. Build it once: it serialises all that calls have in common."""
    return _BY_API[model.api](model, api_key, system, schema, examples, grammar)
