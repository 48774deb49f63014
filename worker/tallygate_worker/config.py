"""`tallygate.toml` and the `TALLYGATE_*` variables that override it."""

import os
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from tallygate.faults import describe
from tallygate.kafka_settings import Kafka
from tallygate.requests import Name
from tallygate_worker.errors import BadConfig
from tallygate_worker.gate.policy import Policy
from tallygate_worker.models.settings import Model

DEFAULT_PATH = Path("tallygate.toml")


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class _Database(_Section):
    @field_validator("dsn", check_fields=False)
    @classmethod
    def _is_a_url(cls, dsn: SecretStr | None) -> SecretStr | None:
        if dsn is not None and not dsn.get_secret_value().startswith(
            ("postgresql://", "postgres://")
        ):
            raise ValueError("must be a URL such as postgresql://user@host:5432/database")
        return dsn


class Postgres(_Database):
    dsn: SecretStr = SecretStr("postgresql://localhost/tallygate")
    schema_name: str = Field(
        default="tallygate", alias="schema", pattern=r"^[a-z_][a-z0-9_]{0,62}$"
    )


class Source(_Database):
    query: str
    dsn: SecretStr | None = None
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


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TALLYGATE_", env_nested_delimiter="__", extra="forbid", frozen=True
    )

    kafka: Kafka = Kafka()
    postgres: Postgres = Postgres()
    worker: Worker = Worker()
    models: list[Model] = []
    policies: dict[Name, Policy] = {}
    sources: Annotated[dict[Name, Source], Field(default_factory=dict)]

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @field_validator("models", mode="before")
    @classmethod
    def _in_order(cls, models: object) -> object:
        """`load_config` numbers the models, so that TALLYGATE_MODELS__0__… can reach into one."""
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


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"), parse_float=Decimal)
    except OSError as error:
        raise BadConfig(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadConfig(f"{path} is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise BadConfig(f"{path} is not valid TOML: {error}") from None


def _refuse_misspelt_variables(config: Config) -> None:
    """A variable that was meant as an override must not be ignored."""
    keys = {model.api_key_env for model in config.models}
    for variable in os.environ.keys() - keys:
        for section in Config.model_fields:
            start = f"TALLYGATE_{section.upper()}_"
            if variable.startswith(start) and not variable.startswith(f"{start}_"):
                meant = f"{start}_{variable.removeprefix(start)}"
                raise BadConfig(f"{variable}: two underscores follow the section, as in {meant}")


def load_config(path: Path | None = None) -> Config:
    """Read `path`, or `tallygate.toml` if there is one, and then the environment."""
    if path is None and DEFAULT_PATH.exists():
        path = DEFAULT_PATH
    sections = tuple(f"TALLYGATE_{section.upper()}" for section in Config.model_fields)
    if path is None and not any(variable.upper().startswith(sections) for variable in os.environ):
        raise BadConfig(
            "There is no tallygate.toml here. Write one with `tallygate init`, or name one with "
            "--config or TALLYGATE_CONFIG."
        )
    tables = read_toml(path) if path else {}
    # BaseSettings would take keys such as `_env_file` as its own options.
    if unknown := sorted(tables.keys() - Config.model_fields.keys()):
        raise BadConfig(f"{path}: {unknown[0]}: is not one of {', '.join(Config.model_fields)}")
    if isinstance(models := tables.get("models"), list) and len(models) == 2:
        tables["models"] = {"0": models[0], "1": models[1]}
    try:
        config = Config(**tables)
    except ValidationError as error:
        raise BadConfig(f"{path or 'configuration'}: {describe(error)}") from None
    except SettingsError as error:
        raise BadConfig(
            f"a TALLYGATE_ variable for a whole section must be JSON: {error}"
        ) from None
    _refuse_misspelt_variables(config)
    return config
