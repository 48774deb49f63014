"""Adapters between a conversation and each provider's HTTP API."""

from tallygate_worker.models.providers.anthropic import Anthropic
from tallygate_worker.models.providers.chat import Chat
from tallygate_worker.models.providers.gemini import Gemini
from tallygate_worker.models.providers.ollama import Ollama
from tallygate_worker.models.providers.openai import OpenAI

ADAPTERS: dict[str, type[Chat]] = {
    "openai": OpenAI,
    "anthropic": Anthropic,
    "gemini": Gemini,
    "ollama": Ollama,
}
"""By a model's `api`."""
