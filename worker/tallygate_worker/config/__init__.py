"""The configuration: all of it for a worker, and only its addresses for an operator."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from tallygate._io import config_file
from tallygate._io.kafka_settings import Kafka
from tallygate.faults import describe
from tallygate.requests import Name
from tallygate_worker.config.models import Model
from tallygate_worker.errors import BadConfig
from tallygate_worker.gate.policy import Policy


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def _is_a_url(dsn: SecretStr) -> SecretStr:
    if not dsn.get_secret_value().startswith(("postgresql://", "postgres://")):
        raise ValueError("must be a URL such as postgresql://user@host:5432/database")
    return dsn


Dsn = Annotated[SecretStr, AfterValidator(_is_a_url)]


class Postgres(_Section):
    dsn: Dsn = SecretStr("postgresql://localhost/tallygate")
    schema_name: str = Field(
        default="tallygate", alias="schema", pattern=r"^[a-z_][a-z0-9_]{0,62}$"
    )


class SourceAddress(_Section):
    model_config = ConfigDict(extra="ignore")

    dsn: Dsn | None = None


class Source(SourceAddress):
    model_config = ConfigDict(extra="forbid")

    query: str
    timeout_s: PositiveFloat = 10

    @field_validator("query")
    @classmethod
    def _takes_the_document_ids(cls, query: str) -> str:
        if "$1" not in query:
            raise ValueError("must take the document ids as $1, as in `where id = any($1)`")
        return query


class Worker(_Section):
    max_in_flight: int = Field(default=256, ge=1, le=20_000)
    http_host: str = "127.0.0.1"
    http_port: int = Field(default=9464, ge=0, le=65535)
    grace_s: float = Field(default=5, ge=0)
    drain_s: float = Field(default=20, ge=0)
    cache_ttl_s: PositiveFloat = 30 * 24 * 3600
    prompt_file: Path | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"


class Addresses(_Section):
    """What operators' commands take from their own file. Rules come from the ledger, so the rest
    of that file can be outdated, or missing, and change nothing.
    """

    model_config = ConfigDict(extra="ignore")

    kafka: Kafka = Kafka()
    postgres: Postgres = Postgres()
    sources: Mapping[Name, SourceAddress] = {}
    policies: Mapping[Name, Any] = {}
    """Only for their names, so that one can be paused before any worker has run it."""


class Config(Addresses):
    worker: Worker = Worker()
    models: list[Model] = []
    sources: Mapping[Name, Source] = {}
    policies: Mapping[Name, Policy] = {}

    @field_validator("models", mode="before")
    @classmethod
    def _in_order(cls, models: object) -> object:
        """The models come numbered, so that TALLYGATE_MODELS__0__… can reach into one."""
        if not isinstance(models, dict):
            return models
        if not all(key in ("0", "1") for key in models):
            raise ValueError(
                "write [[models]] with two brackets, and start a variable with "
                "TALLYGATE_MODELS__0__ or TALLYGATE_MODELS__1__"
            )
        return [models[key] for key in sorted(models)]

    @field_validator("models")
    @classmethod
    def _two_unrelated_models(cls, models: list[Model]) -> list[Model]:
        if not models:
            return models
        if len(models) != 2:
            raise ValueError(f"there must be exactly two [[models]], not {len(models)}")
        for key in ("name", "family", "model"):
            first, second = (getattr(model, key).strip().casefold() for model in models)
            if first == second:
                raise ValueError(
                    f"both have the same {key}; agreement means something only between "
                    "two different models of different families"
                )
        return models

    @model_validator(mode="after")
    def _sources_exist(self) -> Self:
        for name, policy in self.policies.items():
            if policy.source is not None and policy.source not in self.sources:
                raise ValueError(f"policies.{name}.source: there is no [sources.{policy.source}]")
        return self

    def require_judging(self) -> None:
        """Only judging needs models and policies; the other commands run without them."""
        if not self.models:
            raise BadConfig("models: add two [[models]] tables; `tallygate init` writes examples")
        if not self.policies:
            raise BadConfig("policies: add a [policies.NAME] table, or every request would be held")


Settings = TypeVar("Settings", bound=Addresses)


@contextmanager
def _as_bad_config() -> Iterator[None]:
    try:
        yield
    except config_file.UnusableConfig as error:
        raise BadConfig(str(error)) from None


def read_toml(path: Path) -> dict[str, Any]:
    with _as_bad_config():
        return config_file.read_toml(path)


def load_settings(kind: type[Settings], path: Path | None = None) -> Settings:
    """Read `path`, or the file in use if there is one, and then the environment."""
    path = config_file.file_in_use(path)
    with _as_bad_config():
        tables = config_file.read_settings(path)
    if path is None and not tables:
        raise BadConfig(
            "There is no tallygate.toml here. Write one with `tallygate init`, or name one with "
            "--config or TALLYGATE_CONFIG."
        )
    where = path or "configuration"
    if unknown := sorted(tables.keys() - config_file.SECTIONS):
        raise BadConfig(
            f"{where}: {unknown[0]}: is not one of {', '.join(config_file.SECTIONS)}. Check the "
            "file and the TALLYGATE_ variables."
        )
    try:
        return kind.model_validate(tables)
    except ValidationError as error:
        raise BadConfig(f"{where}: {describe(error)}") from None


def load_config(path: Path | None = None) -> Config:
    return load_settings(Config, path)
