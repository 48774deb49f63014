"""The ledger's migrations and named queries. `{schema}` stands for the ledger's schema."""

import re
from functools import cache
from importlib.resources import files

_NAME = re.compile(r"^-- name: (\w+)\n", re.MULTILINE)


def _read(folder: str, schema: str) -> dict[str, str]:
    return {
        file.name: file.read_text(encoding="utf-8").replace("{schema}", f'"{schema}"')
        for file in sorted((files(__name__) / folder).iterdir(), key=lambda file: file.name)
        if file.name.endswith(".sql")
    }


def migrations(schema: str) -> dict[int, str]:
    """Each migration's script by its number, in order."""
    return {int(name[:4]): script for name, script in _read("migrations", schema).items()}


def named(script: str) -> dict[str, str]:
    """Each statement by the name in the `-- name:` line above it."""
    _, *parts = _NAME.split(script)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@cache
def queries(schema: str) -> dict[str, str]:
    scripts = _read("queries", schema).values()
    return {name: query for script in scripts for name, query in named(script).items()}
