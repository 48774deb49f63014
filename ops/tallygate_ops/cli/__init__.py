"""The `tallygate` command. A command's module is imported only to run it, so `--help` is quick."""

from importlib import import_module

import click

from tallygate_ops.cli.options import config_option

# Each command's function, and its line in `tallygate --help`.
COMMANDS = {
    "demo": ("local.demo", "Start everything, judge some samples, work a hold, and stop."),
    "dev": ("local.dev", "Run Kafka, Postgres and two models until interrupted."),
    "sandbox": ("local.run_sandbox", "Run a throwaway deployment with stand-ins for the models."),
    "init": ("setup.init", "Write a commented configuration."),
    "migrate": ("setup.migrate", "Create or upgrade tables and topics."),
    "doctor": ("setup.doctor", "Test Kafka, Postgres, each source and both models."),
    "worker": ("setup.worker", "Judge requests until SIGTERM, then drain."),
    "load": ("load.load", "Import rows from CSV or JSON Lines."),
    "submit": ("submit.submit", "Publish requests from a file."),
    "status": ("status.status", "Show the queue, the workers, and what is paused or waited for."),
    "waiting": ("status.waiting", "List requests without a decision, and why they wait."),
    "policies": ("status.policies", "List the versions of each policy, and what changed."),
    "pause": ("status.pause", "Accept nothing under a policy."),
    "resume": ("status.resume", "Judge a paused policy's requests again."),
    "holds": ("holds.holds", "List, show, replay, approve or reject holds."),
    "refusals": ("refusals.refusals", "List or dismiss records that never became requests."),
    "console": ("console.console", "Serve the hold queue to a browser."),
    "operators": ("console.operators", "Give out or revoke tokens for the console."),
    "decisions": ("decisions.decisions", "Search past decisions."),
    "actions": ("decisions.actions", "List what operators did."),
    "audit": ("decisions.audit", "Derive every decision again, and compare with the topics."),
    "erase": ("erasure.erase", "Remove a document's text."),
    "prune": ("erasure.prune", "Remove the text of requests that were closed long ago."),
    "recover": ("recover.recover", "Rebuild the ledger from the topics after a disaster."),
    "eval": ("evaluation.evaluate", "Score the models and the gate on cases with known answers."),
    "prompt": ("evaluation.print_prompt", "Print the built-in prompt."),
    "export-approvals": ("evaluation.export_approvals", "Print approvals as cases for `eval`."),
}


def _with_config(command: click.Command) -> click.Command:
    """--config may stand at any level of a command line, so a group's commands take it too."""
    if config_option not in command.params:
        command.params.insert(0, config_option)
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            _with_config(subcommand)
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        module, function = COMMANDS[name][0].split(".")
        return _with_config(getattr(import_module(f"{__name__}.{module}"), function))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in COMMANDS.items()])


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="tallygate")
def main() -> None:
    """Accept a language model's amount only when two models and exact arithmetic agree."""


main.params.append(config_option)
