"""Commands that remove text from the ledger."""

from datetime import datetime

import click

from tallygate_ops.cli.listing import cell, progress_bar
from tallygate_ops.cli.operating import moment_option, say, signed, with_ledger
from tallygate_ops.cli.options import json_option
from tallygate_ops.cli.shell import print_json
from tallygate_ops.operators import erasure
from tallygate_ops.operators.acting import Signature
from tallygate_worker.config import Addresses
from tallygate_worker.gate.verdicts import listed
from tallygate_worker.ledger.database import Ledger

_dry_run_option = click.option("--dry-run", is_flag=True, help="Count, and change nothing.")


def _print_out_of_reach(places: list[str]) -> None:
    say("Out of reach:")
    for place in places:
        say(f"  - {place}")


@click.command()
@json_option
@click.option("--document", "document_id", required=True, metavar="ID")
@click.option("--reject-holds", is_flag=True, help="Reject its open holds first. Needs --note.")
@_dry_run_option
@signed
def erase(document_id: str, by: Signature, as_json: bool, **options: bool) -> None:
    """Remove a document's text, prompts, replies and cached answers. It cannot be undone.

    Ids, hashes and amounts stay. A request that is still open is left whole, and named.
    """
    done = with_ledger(
        lambda config, ledger: erasure.erase_document(config, ledger, document_id, by, **options)
    )
    if as_json:
        print_json(done)
    else:
        if done.rejected:
            say(f"{'Would reject' if done.dry_run else 'Rejected'} {listed(done.rejected)}.")
        say(
            f"{'Would erase' if done.dry_run else 'Erased'} the text of requests: {done.erased:,}; "
            f"of source rows: {done.source_rows:,}."
        )
        _print_out_of_reach(done.out_of_reach)
    left = "Error: not erased, since they are still"
    if done.held:
        advice = "Settle them or add --reject-holds, and erase again"
        say(f"{left} held. {advice}: {listed(done.held)}", err=True)
    if done.pending:
        advice = "Erase again once they are closed"
        say(f"{left} being judged. {advice}: {listed(done.pending)}", err=True)
    if done.held or done.pending:
        raise SystemExit(1)


@click.command()
@json_option
@moment_option("--older-than", "An age such as 90d, or a date.", required=True)
@_dry_run_option
@signed
def prune(older_than: datetime, dry_run: bool, by: Signature, as_json: bool) -> None:
    """Erase the text of every request that was closed long enough ago. It cannot be undone."""

    async def job(config: Addresses, ledger: Ledger) -> tuple[int, list[str]]:
        with progress_bar("Pruning", None) as move:
            pruned = await erasure.prune(
                ledger, older_than, by, dry_run=dry_run, on_progress=lambda n: move(advance=n)
            )
        kept = "source_rows, which later requests may need: `tallygate erase` clears a document's"
        return pruned, [kept, *erasure.out_of_reach(config)]

    pruned, places = with_ledger(job)
    if as_json:
        print_json({"erased": pruned, "dry_run": dry_run, "out_of_reach": places})
    else:
        verb = "Would erase" if dry_run else "Erased"
        say(f"{verb} the text of requests closed before {cell(older_than)} UTC: {pruned:,}.")
        _print_out_of_reach(places)
