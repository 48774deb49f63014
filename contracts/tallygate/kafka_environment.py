"""Find Kafka as the `tallygate` command does, for a program that is given no settings."""

import os
import tomllib
from pathlib import Path

from pydantic import ValidationError

from tallygate.faults import describe
from tallygate.kafka_settings import Kafka

_PREFIX = "TALLYGATE_KAFKA_"


def kafka_from_environment() -> Kafka:
    """`[kafka]` in `$TALLYGATE_CONFIG` or `tallygate.toml`, under `TALLYGATE_KAFKA__*`."""
    named = os.environ.get("TALLYGATE_CONFIG")
    path = Path(named or "tallygate.toml")
    table = {}
    if named or path.exists():
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("kafka", {})
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot read {path}: {error}") from None
    for variable, value in os.environ.items():
        name = variable.upper()
        if name.startswith(f"{_PREFIX}_"):
            table[name.removeprefix(f"{_PREFIX}_").lower()] = value
        elif name.startswith(_PREFIX) and name.removeprefix(_PREFIX).lower() in Kafka.model_fields:
            raise ValueError(f"{name}: two underscores follow TALLYGATE_KAFKA")
    try:
        return Kafka.model_validate(table)
    except ValidationError as error:
        raise ValueError(f"the kafka settings: {describe(error)}") from None
