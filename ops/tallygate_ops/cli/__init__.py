"""The `tallygate` command. Commands import what they need when they run, so `--help` is quick."""

import click

from tallygate_ops.cli import (
    console,
    decisions,
    erasure,
    evaluation,
    holds,
    load,
    local,
    pausing,
    recover,
    refusals,
    sandbox,
    setup,
    submit,
)
from tallygate_ops.cli.shell import config_option


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="tallygate")
@config_option
def main() -> None:
    """Accept a language model's amount only when two models and exact arithmetic agree."""


for command in (
    local.demo,
    local.dev,
    sandbox.sandbox,
    setup.init,
    setup.doctor,
    setup.migrate,
    setup.worker,
    holds.holds,
    refusals.refusals,
    decisions.decisions,
    decisions.actions,
    decisions.audit,
    pausing.status,
    pausing.waiting,
    pausing.policies,
    pausing.pause,
    pausing.resume,
    erasure.erase,
    erasure.prune,
    console.console,
    console.operators,
    load.load,
    submit.submit,
    evaluation.evaluate,
    evaluation.print_prompt,
    evaluation.export_approvals,
    recover.recover,
):
    main.add_command(command)
