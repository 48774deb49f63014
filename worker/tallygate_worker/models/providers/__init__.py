"""Adapters between a conversation and each provider's HTTP API."""

from typing import Any

from tallygate_worker.models.providers.openai import OpenAI
from tallygate_worker.models.providers.wire import Adapter
from tallygate_worker.models.settings import Model

__all__ = ["adapter_for"]


def adapter_for(
    model: Model, *, api_key: str | None, system: str, schema: dict[str, Any]
) -> Adapter:
    """The adapter for `model.api`. Build it once: it serialises all that calls have in common."""
    return OpenAI(model, api_key, system, schema)
