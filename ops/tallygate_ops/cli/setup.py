"""Commands that set a deployment up and run it."""

from pathlib import Path

import click

from tallygate._io.config_file import file_in_use
from tallygate_ops.cli.options import config_path, json_option
from tallygate_ops.cli.shell import print_json, run
from tallygate_ops.doctor import examine
from tallygate_ops.presets import PRESETS, render_config
from tallygate_ops.set_up import create_tables_and_topics
from tallygate_worker.config import Config
from tallygate_worker.service import run_worker
from tallygate_worker.telemetry.logs import configure_logs

_PRESET = click.Choice(list(PRESETS))


@click.command()
@click.option("--first", type=_PRESET, default="openai", show_default=True, help="One provider.")
@click.option("--second", type=_PRESET, default="anthropic", show_default=True, help="The other.")
def init(first: str, second: str) -> None:
    """Write a commented configuration."""
    path = config_path() or Path("tallygate.toml")
    try:
        text = render_config(first, second)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise click.ClickException(f"{path} exists. Name another file with --config.") from None
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Wrote {path}. Edit it, then run `tallygate migrate` and `tallygate doctor`.")


@click.command()
@json_option
@click.option("--document", help="Also read this document from each source, and check its rows.")
def doctor(as_json: bool, document: str | None) -> None:
    """Test Kafka, Postgres, each source and both models."""
    findings = run(Config, lambda config: examine(config, document))
    colours = {"ok": "green", "warning": "yellow", "failed": "red"}
    for finding in findings:
        if as_json:
            print_json(finding)
        else:
            status = click.style(f"{finding.status:<8}", fg=colours[finding.status])
            click.echo(f"{status}{finding.subject}: {finding.detail}")
    if any(finding.status == "failed" for finding in findings):
        raise SystemExit(1)


@click.command()
def migrate() -> None:
    """Create or upgrade tables and topics. Safe to repeat."""
    run(Config, lambda config: create_tables_and_topics(config.postgres, config.kafka, click.echo))


@click.command()
def worker() -> None:
    """Judge requests until SIGTERM, then drain. Edits to policies and sources apply at once."""
    path = file_in_use(config_path())

    async def job(config: Config) -> None:
        configure_logs(config.worker.log_level)
        await run_worker(config, path)

    run(Config, job)
