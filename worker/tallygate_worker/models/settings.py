"""One `[[models]]` table."""

import os
from decimal import Decimal
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from tallygate.requests import Name
from tallygate_worker.errors import BadConfig


class Prices(BaseModel):
    """The price of a million tokens, in a currency of the operator's choice."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: Decimal = Field(ge=0)
    output: Decimal = Field(ge=0)
    cached_input: Decimal | None = Field(default=None, ge=0)


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Name
    family: Name
    api: Literal["openai", "anthropic", "gemini", "ollama"] = "openai"
    base_url: str
    model: str = Field(min_length=1)
    api_key_env: str | None = Field(default=None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    api_key_header: str | None = Field(default=None, pattern=r"^[A-Za-z][A-Za-z0-9-]*$")
    ca_file: FilePath | None = None
    max_concurrency: PositiveInt = 256
    requests_per_minute: PositiveFloat | None = None
    timeout_s: PositiveFloat = 120
    max_tokens: PositiveInt = 4096
    max_tokens_key: Literal["max_completion_tokens", "max_tokens"] | None = None
    output: Literal["schema", "json", "prompt"] = "schema"
    repair_turns: int = Field(default=2, ge=0, le=10)
    sampling: dict[str, Any] | None = None
    omit: tuple[Literal["temperature", "store", "cache_control"], ...] = ()
    prices: Prices | None = None

    @field_validator("base_url")
    @classmethod
    def _is_a_url_without_secrets(cls, base_url: str) -> str:
        url = urlsplit(base_url)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("must be a URL that starts with http:// or https://")
        if "@" in url.netloc:
            raise ValueError("must not hold a user or password; name the key with api_key_env")
        return base_url

    def api_key(self) -> str | None:
        if self.api_key_env is None:
            return None
        key = os.environ.get(self.api_key_env, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            # Not repeated here: people paste the key itself into this setting.
            raise BadConfig(
                f"models.{self.name}.api_key_env: the environment variable that it names is not "
                "set, or does not hold one line of ASCII"
            )
        return key

    def identity(self) -> dict[str, Any]:
        """The settings that can change an answer, as opposed to where and how fast it is sent."""
        return self.model_dump(
            exclude={
                "base_url",
                "api_key_env",
                "api_key_header",
                "ca_file",
                "max_concurrency",
                "requests_per_minute",
                "timeout_s",
                "prices",
            }
        )
