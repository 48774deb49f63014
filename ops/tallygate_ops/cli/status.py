"""Commands that show what the workers are doing, and that stop and start a policy."""

import click

from tallygate_ops.cli.listing import cell, print_pages, print_table
from tallygate_ops.cli.operating import limit_option, say, signed, with_ledger
from tallygate_ops.cli.options import json_option
from tallygate_ops.cli.shell import print_json
from tallygate_ops.operators import pausing
from tallygate_ops.operators.acting import Signature
from tallygate_ops.operators.overview import load_overview
from tallygate_ops.operators.policies import PolicyVersion, policy_history
from tallygate_ops.operators.waiting import stream_waiting


@click.command()
@click.argument("policy")
@signed
def pause(policy: str, by: Signature) -> None:
    """Accept nothing under a policy. Its requests wait in the ledger; others go on."""
    was_running = with_ledger(lambda config, ledger: pausing.pause(config, ledger, policy, by))
    say(f"Paused {policy}." if was_running else f"{policy} was already paused.")


@click.command()
@click.argument("policy")
@signed
def resume(policy: str, by: Signature) -> None:
    """Judge a paused policy's requests again."""
    waiting = with_ledger(lambda config, ledger: pausing.resume(config, ledger, policy, by))
    if waiting is None:
        say(f"{policy} was not paused.")
    else:
        say(f"Resumed {policy}. Requests that were waiting: {waiting:,}.")


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show the queue, the workers, and what is paused or waited for."""
    overview = with_ledger(lambda _, ledger: load_overview(ledger))
    if as_json:
        print_json(overview)
        return
    oldest = overview.oldest
    since = f", the oldest ({oldest.request_id}) since {cell(oldest.held_at)} UTC" if oldest else ""
    say(f"Open holds: {overview.holds:,}{since}")
    say(f"Refused records: {overview.refusals:,}")
    say("Pending: {live:,} live, {replays:,} replays, {parked:,} paused".format(**overview.pending))
    say(f"Workers: {overview.workers}")
    if not overview.workers:
        say(
            "No worker is running, so nothing is being judged or published. Run `tallygate doctor`."
        )
    for service, cause in overview.waiting.items():
        say(f"Waiting for {service}: {cause}")
    for request in overview.oldest_waiting:
        say(f"Request {request.request_id} waits since {cell(request.since)} UTC: {request.why}")
    for warning in overview.warnings:
        say(warning)
    for each in overview.pauses:
        note = f": {each.note}" if each.note else ""
        say(f"Policy {each.policy} paused by {each.operator} at {cell(each.paused_at)} UTC{note}")


@click.command()
@json_option
@limit_option
def waiting(limit: int | None, as_json: bool) -> None:
    """List requests without a decision, oldest first, and why they wait.

    `holds reject` closes one.
    """
    print_pages(
        stream_waiting,
        ["since (UTC)", "request", ">attempt", "policy", "document", "why"],
        lambda r: (r.since, r.request_id, r.attempt, r.policy, r.document_id, r.why),
        limit=limit,
        as_json=as_json,
        nothing="No request in the ledger is waiting.",
    )


@click.command()
@json_option
def policies(as_json: bool) -> None:
    """List each version of each policy that workers have run, and what changed.

    --json also prints its rules.
    """

    def cells(version: PolicyVersion) -> tuple[object, ...]:
        until = cell(version.until) + " (in force)" * version.in_force
        if version.workers:
            until = f"now, on {version.workers} worker{'s' * (version.workers > 1)}"
        changed = "; ".join(version.changed)
        return version.policy, version.pipeline_version, version.since, until, changed

    history = with_ledger(lambda _, ledger: policy_history(ledger))
    if as_json:
        print_json(*history)
    elif history:
        print_table(["policy", "pipeline", "since (UTC)", "until", "changed"], map(cells, history))
    else:
        say("No worker has run on this ledger.")
