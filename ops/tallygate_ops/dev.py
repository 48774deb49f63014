"""`tallygate dev`: the local stack, and a configuration that points at it."""

import shlex
import signal
from contextlib import suppress
from pathlib import Path
from typing import cast

import click
import tomlkit
from tomlkit.items import AoT

from tallygate_ops import set_up
from tallygate_ops.cli.shell import STOPPED_DEV_CONFIG
from tallygate_ops.stack.assembly import Stack, local_stack, planned_downloads

# In the tables that the stack writes, which it replaces at each start because ports change.
_STACK_MARK = "set by tallygate dev"
_TEMPLATE = """\
# Written by `tallygate dev`, which keeps your edits and updates the addresses at each start.
#
# A worker needs two [[models]] and a policy, such as:
#
#   [policies.refunds]
#   instructions = "Count only the items that the customer says were returned."
#   bounds = { USD = ["0", "5000"] }
"""


def point_at(stack: Stack, settings: tomlkit.TOMLDocument) -> None:
    """Put the stack's addresses in `settings`."""
    settings.setdefault("kafka", {})["bootstrap_servers"] = stack.kafka.bootstrap_servers
    settings.setdefault("postgres", {})["dsn"] = stack.postgres.dsn
    if stack.models:
        settings["models"] = stack.models
        for table in cast(AoT, settings["models"]):
            table["base_url"].comment(_STACK_MARK)


def run_dev(directory: Path, *, models: bool, start_from: Path | None) -> None:
    path = directory / "tallygate.toml"
    stopped = directory / STOPPED_DEV_CONFIG
    if start_from and start_from.resolve() == path.resolve():
        start_from = None
    origin = start_from or next((each for each in (path, stopped) if each.exists()), None)
    settings = set_up.read_config(origin) if origin else tomlkit.parse(_TEMPLATE)
    if all(_STACK_MARK in table.as_string() for table in settings.get("models", ())):
        settings.pop("models", None)
    models = models and "models" not in settings

    for line in planned_downloads(models=models):
        click.echo(f"First run: {line}", err=True)
    with suppress(KeyboardInterrupt), local_stack(directory, models=models) as stack:
        point_at(stack, settings)
        set_up.write_config(path, settings)
        stopped.unlink(missing_ok=True)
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
                path.replace(stopped)
                click.echo(f"Until the next start, the configuration is kept as {stopped}.")
