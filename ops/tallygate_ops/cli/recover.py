"""The way back from a restored ledger or a swapped Kafka cluster."""

from dataclasses import asdict
from typing import Any

import click

from tallygate_ops.cli.operating import signed, with_ledger
from tallygate_ops.cli.options import json_option
from tallygate_ops.cli.shell import print_json
from tallygate_ops.operators.acting import Signature
from tallygate_ops.recovery import rebuilding
from tallygate_worker.ledger.recovery import Recovery


@click.command()
@json_option
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@click.option("--take-over", type=click.UUID, metavar="ID", help="Replace this lost ledger.")
@click.option("--republish", is_flag=True, help="Send again the events that the topics lack.")
@click.option(
    "--accept-gaps", is_flag=True, help="Go on although events expired or are unreadable."
)
@signed
def recover(by: Signature, as_json: bool, dry_run: bool, **given: Any) -> None:
    """Rebuild the ledger from the topics after a disaster.

    Stop the workers first. See Disasters in docs/guarantees.md.
    """
    consent = rebuilding.Consent(**given)
    done = with_ledger(
        lambda config, ledger: rebuilding.recover(config, ledger, by, consent, dry_run=dry_run)
    )
    if as_json:
        print_json(asdict(done) | {"dry_run": dry_run})
    else:
        _describe(done)
        click.echo("That was a dry run: nothing changed." if dry_run else "Workers can start.")


def _describe(done: Recovery) -> None:
    if done.cause:
        click.echo(done.cause)
    click.echo(
        f"Taken from the topics: {done.accepted:,} accepted, {done.held:,} held, "
        f"{done.rejected:,} rejected and {done.refused:,} refused; {done.rows_spent:,} rows spent."
    )
    if done.republished:
        click.echo(f"Queued to be published again: {done.republished:,} events.")
    if done.withdrawn:
        more = ", and more that --json lists" if done.withdrawn[20:] else ""
        click.echo(
            "Withdrawn, as they were never published and contradict the topics: the decisions on "
            f"{', '.join(done.withdrawn[:20])}{more}."
        )
    if done.holds_without_text:
        click.echo(
            f"Open holds whose request has left the topic: {done.holds_without_text:,}. Reject "
            "them, or have them sent again and then repeat this command."
        )
    if done.accepted or done.held or done.rejected:
        click.echo(
            "The topics do not hold source rows, pauses or erasures. Repeat those made since the "
            "backup before any worker starts."
        )
