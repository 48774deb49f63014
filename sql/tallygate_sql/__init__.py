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


@cache
def queries(schema: str) -> dict[str, str]:
    """Each statement by the name in the `-- name:` line above it."""
    named: dict[str, str] = {}
    for text in _read("queries", schema).values():
        _, *parts = _NAME.split(text)
        named.update(zip(parts[::2], parts[1::2], strict=True))
    return named
