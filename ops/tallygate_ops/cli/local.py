"""Commands that run everything on this machine."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from tallygate_ops.cli.options import config_path, json_option
from tallygate_ops.cli.shell import plain_errors, print_json
from tallygate_ops.demo.running import played_demo
from tallygate_ops.dev import run_dev
from tallygate_ops.sandbox import sandbox
from tallygate_ops.stack import StackError


@contextmanager
def stack_errors() -> Iterator[None]:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        with plain_errors():
            yield
    except StackError as error:
        raise click.ClickException(str(error)) from None


@click.command()
@click.option(
    "--models",
    type=click.Choice(["live", "recorded"]),
    default="live",
    show_default=True,
    help="live runs two small models here, or the [[models]] of --config. recorded plays back "
    "replies of the small models.",
)
def demo(models: str) -> None:
    """Start everything, judge some samples, work a hold, and stop."""
    with stack_errors(), played_demo(recorded=models == "recorded", own_config=config_path()):
        click.echo("Next: `tallygate dev` keeps this stack running for requests of your own.")


@click.command()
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
    with stack_errors():
        run_dev(directory, models=not no_models, start_from=config_path())


@click.command("sandbox")
@json_option
def run_sandbox(as_json: bool) -> None:
    """Run a throwaway deployment with stand-ins for the models, until interrupted.

    It takes only the policies and source queries from --config. The stand-ins count the rows that
    a request names in its question or context, as in "[stand-in rows: Kettle; Mug]".
    """
    with stack_errors(), suppress(KeyboardInterrupt), sandbox(config_path()) as box:
        facts = {
            "bootstrap_servers": box.kafka.bootstrap_servers,
            "topic_prefix": box.kafka.topic_prefix,
            "dsn": box.dsn,
            "config": str(box.config_path),
            "log": str(box.log_path),
        }
        if as_json:
            print_json(facts)
        else:
            click.echo("\n".join(f"{name:<18} {value}" for name, value in facts.items()))
        sys.stdout.flush()
        click.echo("Ready. No model is running. Ctrl-C deletes the sandbox.", err=True)
        while True:
            signal.pause()
