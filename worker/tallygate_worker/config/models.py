"""One `[[models]]` table."""

import os
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Literal, Self
from urllib.parse import unquote_plus, urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)

from tallygate import exact_json
from tallygate.faults import field_name
from tallygate.requests import Name
from tallygate_worker.errors import BadConfig

# What `sampling` may not set, at any depth, and why. Keys are matched in lower case without
# underscores, because Gemini takes two spellings and Ollama ignores case.
_NOT_SAMPLING = {
    r".*(tool|search).*|functions|functioncall|mcpservers|container|plugins"
    r"|datasources": "the models get no tools and no search",
    r"stream.*": "replies are read whole",
    r"n|ncmpl|bestof|candidatecount": "each model gives one answer",
    r"messages|contents|system|systeminstruction|prompt|documents|cachedcontent|chattemplate"
    r"|continuationtoken|continuefinalmessage|echo": "Tallygate writes the prompt",
    r"truncate.*|shift|contextmanagement|transforms": "a prompt is never cut",
    r"models?|fallbacks": "name the one model with `model`",
    r"format|response(format|mimetype|schema|jsonschema)|outputformat|jsonschema|grammar"
    r"|guided.*|structuredoutputs": "choose the reply's form with `output`",
    r"max(completion|output|new)?tokens|n(um)?predict": "set `max_tokens` beside `sampling`",
    r"options|generationconfig|extrabody": "put its keys directly in `sampling`",
}


class Prices(BaseModel):
    """The price of a million tokens, in a currency of the operator's choice."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: Decimal = Field(ge=0)
    output: Decimal = Field(ge=0)
    cached_input: Decimal | None = Field(default=None, ge=0)


def _key_paths(table: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    for key, value in table.items():
        yield (key,)
        if isinstance(value, dict):
            yield from ((key, *path) for path in _key_paths(value))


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
    proxy: SecretStr | None = None
    max_concurrency: PositiveInt = 256
    requests_per_minute: PositiveFloat | None = None
    timeout_s: PositiveFloat = 120
    max_tokens: PositiveInt = 4096
    max_tokens_key: Literal["max_completion_tokens", "max_tokens"] | None = None
    output: Literal["schema", "json", "prompt", "grammar"] = "schema"
    repair_turns: int = Field(default=2, ge=0, le=10)
    sampling: dict[str, Any] | None = None
    omit: tuple[Literal["temperature", "store", "cache_control"], ...] = ()
    prices: Prices | None = None

    @model_validator(mode="before")
    @classmethod
    def _keeps_no_key(cls, given: object) -> object:
        if isinstance(given, dict) and "api_key" in given:
            raise ValueError("api_key: put the key in a variable, and name that with api_key_env")
        return given

    @field_validator("base_url")
    @classmethod
    def _is_a_url_without_secrets(cls, base_url: str) -> str:
        url = urlsplit(base_url)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("must be a URL that starts with http:// or https://")
        if "@" in url.netloc:
            raise ValueError("must not hold a user or password; name the key with api_key_env")
        return base_url

    @field_validator("sampling")
    @classmethod
    def _only_tunes_the_model(cls, sampling: dict[str, Any] | None) -> dict[str, Any] | None:
        for path in _key_paths(sampling or {}):
            spelling = path[-1].casefold().replace("_", "")
            for pattern, why in _NOT_SAMPLING.items():
                if re.fullmatch(pattern, spelling):
                    raise ValueError(f"{field_name(path)} is not allowed: {why}")
        for key, value in (sampling or {}).items():
            try:
                exact_json.dumps({key: value})
            except TypeError:
                raise ValueError(f"{field_name([key])} holds a value that JSON cannot") from None
        return sampling

    @model_validator(mode="after")
    def _suits_its_api(self) -> Self:
        sampling = self.sampling or {}
        if both := sampling.keys() & self.omit:
            raise ValueError(f"{min(both)} is in both omit and sampling; keep one")
        if self.max_tokens_key and self.api != "openai":
            raise ValueError('max_tokens_key applies only to api = "openai"')
        if self.output == "grammar" and self.api != "openai":
            raise ValueError('output = "grammar" applies only to llama.cpp, under api = "openai"')
        if self.api_key_header and not self.api_key_env:
            raise ValueError("api_key_header needs api_key_env")
        if self.ca_file and not (self.base_url.lower().startswith("https") or self.proxy):
            raise ValueError("ca_file needs a base_url that starts with https://")
        if self.api == "anthropic":
            if self.output == "json":
                raise ValueError('output must be "schema" or "prompt": Anthropic has no JSON mode')
            if refused := sampling.keys() & {"seed", "temperature", "top_k", "top_p"}:
                raise ValueError(f"sampling.{min(refused)} is refused by Anthropic; remove it")
        return self

    def api_key(self) -> str | None:
        if self.api_key_env is None:
            return None
        key = os.environ.get(self.api_key_env, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            # People paste the key itself into this setting, so only a likely name is shown.
            likely = self.api_key_env.isupper() and "_" in self.api_key_env
            variable = self.api_key_env if likely else "that it names"
            fault = "does not hold one line of ASCII" if key else "is not set"
            raise BadConfig(f"models.{self.name}.api_key_env: the variable {variable} {fault}")
        return key

    def address(self) -> str:
        """`base_url` without its query, in which some gateways take a key."""
        return urlsplit(self.base_url)._replace(query="", fragment="").geturl()

    def secrets(self) -> list[str]:
        """What an endpoint may quote back. A very short one is only a placeholder."""
        pairs = [pair.partition("=") for pair in urlsplit(self.base_url).query.split("&")]
        in_query = [value for name, _, value in pairs if name != "api-version"]
        found = {self.api_key() or "", *in_query, *map(unquote_plus, in_query)}
        return sorted((secret for secret in found if len(secret) > 5), key=len, reverse=True)

    def identity(self) -> dict[str, Any]:
        """The settings that can change an answer, as opposed to where and how fast it is sent."""
        return self.model_dump(
            exclude={
                "base_url",
                "api_key_env",
                "api_key_header",
                "ca_file",
                "proxy",
                "max_concurrency",
                "requests_per_minute",
                "timeout_s",
                "prices",
            }
        )
