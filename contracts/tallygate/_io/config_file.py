"""Read `tallygate.toml`, and lay the `TALLYGATE_*` variables over it.

A variable that looks like an override either changes the key that it names or is an error. It is
never ignored, and never sets a second key beside the one that was meant.
"""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from tallygate import exact_json

DEFAULT_PATH = Path("tallygate.toml")
SECTIONS = ("kafka", "postgres", "worker", "models", "policies", "sources")

_PREFIX = "TALLYGATE_"
# Their keys are names, so a misspelt one would add an entry and leave the real one as it was.
_TABLES_OF_NAMES = ("policies", "bounds")
# Given whole, they replace the file's: merged, a unit that was left out would stay allowed.
_TABLES_BY_UNIT = ("bounds", "review_above", "places")
# Kubernetes sets these for a Service named tallygate-worker or tallygate-kafka.
_is_service_link = re.compile(r"(SERVICE_(HOST|PORT.*)|PORT(_[0-9]+_.*)?)").fullmatch

Table = dict[str, Any]


class UnusableConfig(ValueError):
    """The message names the file or the variable, and quotes no value."""


def read_toml(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"), parse_float=Decimal)
    except OSError as error:
        raise UnusableConfig(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UnusableConfig(f"{path} is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UnusableConfig(f"{path} is not valid TOML: {error}") from None


def file_in_use(named: Path | None = None) -> Path | None:
    """The file that was named, or that `TALLYGATE_CONFIG` names, or `tallygate.toml` if any."""
    if name := named or os.environ.get("TALLYGATE_CONFIG"):
        return Path(name)
    return DEFAULT_PATH if DEFAULT_PATH.exists() else None


def read_settings(path: Path | None, *, only: str | None = None) -> Table:
    """The tables of `path` with their overrides. `only` leaves other sections' variables alone."""
    in_file = read_toml(path) if path else {}
    tables: Table = _numbered(in_file)
    for variable, keys, text in _overrides(only):
        _set(tables, keys, _value(keys, text), variable, _numbered(in_file))
    _refuse_single_underscores(tables, only)
    return tables


def same_name(one: str, other: str) -> bool:
    """A variable's name has no case, and no character but letters, digits and underscores."""
    return re.sub(r"\W", "_", one).lower() == re.sub(r"\W", "_", other).lower()


def _numbered(value: Any) -> Any:
    """A copy in which a list of tables is keyed by number, so that `MODELS__0__` can reach in."""
    if not isinstance(value, dict):
        return value
    copy = {key: _numbered(each) for key, each in value.items()}
    if isinstance(models := copy.get("models"), list) and len(models) == 2:
        copy["models"] = {str(number): _numbered(each) for number, each in enumerate(models)}
    return copy


def _overrides(only: str | None) -> Iterator[tuple[str, list[str], str]]:
    """A whole table comes before the keys inside it."""
    for variable in sorted(os.environ, key=str.upper):
        if variable.upper().startswith(_PREFIX):
            keys = variable[len(_PREFIX) :].lower().split("__")
            if only in (None, keys[0]) and (keys[0] in SECTIONS or len(keys) > 1):
                yield variable, keys, os.environ[variable]


def _value(keys: list[str], text: str) -> Any:
    is_json = text.lstrip().startswith(("[", "{")) or "sampling" in keys
    if is_json and keys[-1] not in ("sasl_password", "instructions"):
        with suppress(exact_json.BadJson):
            return _numbered({keys[-1]: exact_json.loads(text)})[keys[-1]]
    return text


def _set(table: Table, keys: list[str], value: Any, variable: str, in_file: Any) -> None:
    *parents, last = keys
    above = ""
    for key in parents:
        key = _spelling(table, key, variable, fixed=above in _TABLES_OF_NAMES and bool(in_file))
        table, above = table.setdefault(key, {}), key
        in_file = in_file.get(key) if isinstance(in_file, dict) else None
        if not isinstance(table, dict):
            raise UnusableConfig(f"{variable}: {key} is not a table, so set it as a whole")
    last = _spelling(table, last, variable, fixed=above in _TABLES_OF_NAMES and bool(in_file))
    if (
        isinstance(value, dict)
        and isinstance(table.get(last), dict)
        and last not in _TABLES_BY_UNIT
    ):
        for key, each in value.items():
            _set(table, [last, key], each, variable, in_file)
    else:
        table[last] = value


def _spelling(table: Table, key: str, variable: str, *, fixed: bool) -> str:
    """The key of `table` that `key` means. Unless its keys are `fixed`, that may be a new one."""
    meant = [name for name in table if same_name(name, key)]
    if len(meant) > 1:
        raise UnusableConfig(f"{variable}: could mean {' or '.join(meant)}; set it in the file")
    if fixed and not meant:
        raise UnusableConfig(f"{variable}: the file has no {key} there, only {', '.join(table)}")
    return meant[0] if meant else key


def _refuse_single_underscores(tables: Table, only: str | None) -> None:
    models = tables.get("models")
    models = models.values() if isinstance(models, dict) else ()
    api_keys = [model.get("api_key_env") for model in models if isinstance(model, dict)]
    for variable in os.environ:
        for section in [only] if only else SECTIONS:
            start = f"{_PREFIX}{section.upper()}_"
            rest = variable.upper().removeprefix(start)
            misspelt = variable.upper().startswith(start) and not rest.startswith("_")
            if misspelt and variable not in api_keys and not _is_service_link(rest):
                raise UnusableConfig(
                    f"{variable}: two underscores follow the section and each table's name, "
                    f"as in {start}_{rest}"
                )
