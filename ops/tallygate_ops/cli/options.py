"""`--config`, which every command is given as it is loaded, and `--json`."""

import os
from pathlib import Path

import click

_CONFIG_PATH = "tallygate.config"


def _remember_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is not None:
        context.meta[_CONFIG_PATH] = path


config_option = click.Option(
    ["--config"],
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_remember_config,
    expose_value=False,
    help="Configuration file.  [default: $TALLYGATE_CONFIG, or tallygate.toml]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")


def config_path() -> Path | None:
    """The file that the user named, before or after the command, or in the environment."""
    named = click.get_current_context().meta.get(_CONFIG_PATH) or os.environ.get("TALLYGATE_CONFIG")
    return Path(named) if named else None
