"""Commands that look back: at decisions, at what operators did, and at whether it all adds up."""

from datetime import datetime
from functools import partial
from typing import Any

import click

from tallygate_ops.audit import walk
from tallygate_ops.audit.findings import Finding, Totals
from tallygate_ops.cli.listing import print_pages, print_table, progress_bar
from tallygate_ops.cli.operating import (
    filtered,
    limit_option,
    moment_option,
    say,
    summary_option,
    with_ledger,
)
from tallygate_ops.cli.options import json_option
from tallygate_ops.cli.shell import print_json
from tallygate_ops.operators.damage import decoding
from tallygate_ops.operators.search import count_decisions, stream_actions, stream_decisions
from tallygate_worker.config import Addresses
from tallygate_worker.ledger.audit import audit_size
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.search import Filter


def _outcome(event: dict[str, Any]) -> str:
    if event["type"] == "accepted":
        return f"{event['value']} {event['unit']} by {event['decided_by']}"
    return str(event["reason"])


def _cells(event: dict[str, Any]) -> tuple[object, ...]:
    with decoding(f"an event of {event.get('request_id', 'some request')}"):
        return (
            datetime.fromisoformat(event["decided_at"]),
            *map(event.get, ("request_id", "attempt", "policy", "pipeline_version", "type")),
            _outcome(event),
        )


@click.command()
@json_option
@filtered
@click.option("--type", type=click.Choice(["accepted", "held", "rejected"]))
@summary_option
@limit_option
def decisions(wanted: Filter, summary: bool, limit: int | None, as_json: bool) -> None:
    """Search past decisions, newest first. --json prints their events."""
    if summary:
        counts = with_ledger(lambda _, ledger: count_decisions(ledger, wanted))
        if as_json:
            print_json(*counts)
        else:
            rows = [(count.decisions, count.type, count.reason) for count in counts]
            rows.append((sum(count.decisions for count in counts), "in all", None))
            print_table([">decisions", "type", "reason"], rows)
        return
    print_pages(
        partial(stream_decisions, wanted=wanted),
        ["decided (UTC)", "request", ">attempt", "policy", "pipeline", "type", "outcome"],
        _cells,
        limit=limit,
        as_json=as_json,
        nothing="No decision matches.",
    )


@click.command()
@json_option
@click.option("--request", "request_id", metavar="ID")
@click.option("--by", "operator", metavar="OPERATOR", type=str.lower)
@click.option("--action", help="Such as approve, propose, reject, replay, pause or erase.")
@moment_option("--since", "An age such as 7d, or a time such as 2027-01-31T14:00 (UTC).")
@moment_option("--until", "Likewise.")
@limit_option
def actions(limit: int | None, as_json: bool, **wanted: Any) -> None:
    """List what operators did, with who, when and why, newest first."""
    print_pages(
        partial(stream_actions, **wanted),
        ["when (UTC)", "operator", "via", "action", "request", "details", "note"],
        lambda a: (a.acted_at, a.operator, a.via, a.label, a.request_id, a.summary(), a.note),
        limit=limit,
        as_json=as_json,
        nothing="No action matches.",
    )


@click.command()
@json_option
def audit(as_json: bool) -> None:
    """Derive every stored decision again, and reconcile the ledger with the topics.

    Names each altered, missing or doubled record, and then exits with 1. Workers may be running.
    """

    def report(finding: Finding) -> None:
        if as_json:
            print_json(finding)
        else:
            say(f"{finding.problem}  {finding.request_id or '(no id)'}  {finding.detail}")

    async def job(config: Addresses, ledger: Ledger) -> Totals:
        with progress_bar("Auditing", 2 * await audit_size(ledger)) as move:
            return await walk.audit(config, ledger, report, lambda done: move(completed=done))

    totals = with_ledger(job)
    if as_json:
        print_json(totals)
    else:
        kinds = {
            "derived again": totals.derived,
            "erased": totals.erased,
            "recovered without evidence": totals.recovered,
        }
        counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
        say(f"Decisions: {totals.decisions:,}{f' ({counts})' if counts else ''}")
        say(f"Refusals: {totals.refusals:,}")
        say(f"Events: {totals.published:,} on the topics, {totals.unpublished:,} in the outbox")
        say(f"Problems: {totals.findings:,}" if totals.findings else "No problems.")
    if totals.findings:
        raise SystemExit(1)
