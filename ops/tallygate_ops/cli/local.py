"""Commands that run everything on this machine."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from tallygate_ops.cli.shell import config_option, config_path, plain_errors


@contextmanager
def stack_errors() -> Iterator[None]:
    from tallygate_ops.stack import StackError

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        with plain_errors():
            yield
    except StackError as error:
        raise click.ClickException(str(error)) from None


@click.command()
@config_option
@click.option(
    "--models",
    type=click.Choice(["live", "recorded"]),
    default="live",
    show_default=True,
    help="live runs two small models here, or the [[models]] of --config. recorded plays back "
    "replies of the small models.",
)
@click.option("--record", type=click.Path(path_type=Path), hidden=True)
def demo(models: str, record: Path | None) -> None:
    """Start everything, judge some samples, work a hold, and stop."""
    from tallygate_ops.demo.running import run_demo

    with stack_errors():
        run_demo(recorded=models == "recorded", own_config=config_path(), record_to=record)


@click.command()
@config_option
@click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(".tallygate"),
    show_default=True,
    help="Where the data, the logs and tallygate.toml go.",
)
@click.option("--no-models", is_flag=True, help="Run only Kafka and Postgres.")
def dev(directory: Path, no_models: bool) -> None:
    """Run Kafka, Postgres and two models until interrupted. Starts no worker.

    DIR/tallygate.toml is written once they are ready. It keeps your edits, or starts from --config.
    If it names models of your own, none is downloaded.
    """
    from tallygate_ops.dev import run_dev

    with stack_errors():
        run_dev(directory, models=not no_models, start_from=config_path())
