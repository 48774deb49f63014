"""`tallygate dev`: the local stack, and a configuration that points at it."""

import shlex
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import tomlkit

from tallygate_ops.cli.shell import STOPPED_DEV_CONFIG
from tallygate_ops.stack import Stack, local_stack, planned_downloads
from tallygate_worker.config import read_toml

# In the tables that the stack writes, which it replaces at each start because ports change.
_OURS = "set by tallygate dev"
_TEMPLATE = """\
# Written by `tallygate dev`, which keeps your edits and updates the addresses at each start.
#
# A worker needs two [[models]] and a policy, such as:
#
#   [policies.refunds]
#   instructions = "Count only the items that the customer says were returned."
#   bounds = { USD = ["0", "5000"] }
"""


def point_at(stack: Stack, settings: tomlkit.TOMLDocument, path: Path) -> None:
    """Write `settings` to `path` with the stack's addresses. Only its owner can read the file."""
    settings.setdefault("kafka", {})["bootstrap_servers"] = stack.kafka.bootstrap_servers
    settings.setdefault("postgres", {})["dsn"] = stack.postgres.dsn
    if stack.models:
        settings["models"] = tomlkit.aot()
        for model in stack.models:
            settings["models"].append(_marked(model))
    draft = path.with_suffix(".draft")
    draft.touch(mode=0o600)
    draft.write_text(tomlkit.dumps(settings), encoding="utf-8")
    draft.replace(path)


def _marked(model: Mapping[str, Any]) -> Any:
    table = tomlkit.item(dict(model))
    table["base_url"].comment(_OURS)
    return table


def run_dev(directory: Path, *, models: bool, start_from: Path | None) -> None:
    path = directory / "tallygate.toml"
    resting = directory / STOPPED_DEV_CONFIG
    if start_from and start_from.resolve() == path.resolve():
        start_from = None
    origin = start_from or next((each for each in (path, resting) if each.exists()), None)
    if origin:
        read_toml(origin)
    settings = tomlkit.parse(origin.read_text(encoding="utf-8-sig") if origin else _TEMPLATE)
    if all(_OURS in table.as_string() for table in settings.get("models", ())):
        settings.pop("models", None)
    models = models and "models" not in settings

    for line in planned_downloads(models=models):
        click.echo(f"First run: {line}", err=True)
    with suppress(KeyboardInterrupt), local_stack(directory, models=models) as stack:
        point_at(stack, settings, path)
        resting.unlink(missing_ok=True)
        try:
            click.echo(f"Kafka     {stack.kafka.bootstrap_servers}")
            click.echo(f"Postgres  127.0.0.1:{stack.postgres.port}")
            for model in stack.models:
                click.echo(f"{model['name']:<9} {model['base_url']}")
            needs = {"models": "two [[models]]", "policies": "a policy"}
            lacks = " and ".join(what for key, what in needs.items() if key not in settings)
            click.echo(f"Ready. Add {lacks} to {path}." if lacks else f"Ready: {path}")
            click.echo("In another terminal:")
            click.echo(f"  export TALLYGATE_CONFIG={shlex.quote(str(path.resolve()))}")
            click.echo("  tallygate migrate && tallygate worker")
            click.echo("Ctrl-C stops the stack and keeps its data.")
            while True:
                signal.pause()
        finally:
            with suppress(FileNotFoundError):
                path.replace(resting)
                click.echo(f"Until the next start, the configuration is kept as {resting}.")
