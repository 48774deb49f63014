"""`tallygate holds`: work the hold queue."""

import csv
from dataclasses import asdict
from functools import partial
from typing import Any

import click

from tallygate_ops.cli.history_view import history_json, print_history, print_transcripts
from tallygate_ops.cli.listing import print_pages, print_table
from tallygate_ops.cli.operating import (
    filtered,
    limit_option,
    say,
    signed,
    summary_option,
    with_ledger,
)
from tallygate_ops.cli.options import json_option
from tallygate_ops.cli.replay_view import ReplayCommand
from tallygate_ops.cli.shell import print_json
from tallygate_ops.operators import review
from tallygate_ops.operators.acting import NotDone, Signature
from tallygate_ops.operators.history import load_history
from tallygate_ops.operators.queue import stream_holds
from tallygate_ops.operators.replay import plan_ids, plan_matching
from tallygate_ops.operators.transcripts import load_transcripts
from tallygate_worker.config import Addresses
from tallygate_worker.gate.approval import OVERRIDABLE, Choice
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.holds import count_holds
from tallygate_worker.ledger.search import Filter

_proposed_option = click.option(
    "--proposed", is_flag=True, help="Only those that wait for a second operator."
)


@click.group()
def holds() -> None:
    """List, show, replay, approve or reject holds."""


@holds.command("list")
@json_option
@filtered
@_proposed_option
@summary_option
@limit_option
def list_(wanted: Filter, summary: bool, limit: int | None, as_json: bool) -> None:
    """List open holds, oldest first."""
    if summary:
        counts = with_ledger(lambda _, ledger: count_holds(ledger, wanted=wanted))
        if as_json:
            print_json(*counts)
        else:
            rows = [(count.holds, count.reason, count.oldest) for count in counts]
            total = sum(count.holds for count in counts), "in all", None
            print_table([">holds", "reason", "oldest (UTC)"], [*rows, total])
        return
    proposer = ["proposed by"] if wanted.proposed else []
    print_pages(
        partial(stream_holds, wanted=wanted),
        ["held (UTC)", "request", ">attempt", "policy", "reason", *proposer, "detail"],
        lambda h: (
            *(h.held_at, h.request_id, h.attempt, h.policy, h.reason),
            *([h.proposed_by] if proposer else []),
            h.detail,
        ),
        limit=limit,
        as_json=as_json,
        nothing="No open hold matches." if wanted != Filter() else "There are no open holds.",
    )


@holds.command()
@json_option
@click.argument("request_id", metavar="ID")
@click.option("--prompts", is_flag=True, help="Also what the models were shown.")
@click.option("--replies", is_flag=True, help="Also their raw replies.")
def show(request_id: str, prompts: bool, replies: bool, as_json: bool) -> None:
    """Show a request, held or not: its rows, both claims and every attempt."""

    async def job(_: Addresses, ledger: Ledger) -> None:
        history = await load_history(ledger, request_id)
        transcripts = await load_transcripts(ledger, history) if prompts or replies else None
        if as_json:
            more = {} if transcripts is None else {"transcripts": transcripts}
            print_json(history_json(history) | more)
            return
        print_history(history)
        if transcripts is not None:
            print_transcripts(history, transcripts, prompts=prompts, replies=replies)

    with_ledger(job)


@holds.command()
@json_option
@click.argument("request_ids", metavar="[ID]...", nargs=-1)
@filtered
@_proposed_option
@click.option("--all", "everything", is_flag=True, help="Every open hold.")
@click.option("--dry-run", is_flag=True, help="Count, and change nothing.")
@click.option("--wait", is_flag=True, help="Wait, and report how many were accepted or held again.")
@click.option(
    "--timeout", "timeout_s", type=click.FloatRange(min=0), help="Most seconds for --wait."
)
@click.option("--fresh", is_flag=True, help="Ask the models again despite the cache. Needs --note.")
@signed
def replay(request_ids: tuple[str, ...], wanted: Filter, everything: bool, **options: Any) -> None:
    """Judge holds again with today's configuration and rows, behind live traffic.

    It is safe to interrupt and to repeat.
    """
    if bool(request_ids) + (wanted != Filter()) + everything != 1:
        raise click.UsageError("Give ids, or filters, or --all.")

    async def job(_: Addresses, ledger: Ledger) -> bool:
        plan = plan_ids(ledger, request_ids) if request_ids else plan_matching(ledger, wanted)
        return await ReplayCommand(**options).run(ledger, await plan)

    if not with_ledger(job):
        raise SystemExit(1)


def _row_ids(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    try:
        return [row_id for line in csv.reader(given, skipinitialspace=True) for row_id in line]
    except csv.Error as error:
        raise click.BadParameter(str(error)) from None


_attempt_option = click.option(
    "--attempt", type=click.IntRange(min=1), help="The attempt that you reviewed."
)


@holds.command()
@json_option
@click.argument("request_id", metavar="ID")
@click.option(
    "--rows",
    required=True,
    multiple=True,
    callback=_row_ids,
    metavar="A,B",
    help='Source row ids. Put "double quotes" round one that has a comma.',
)
@click.option("--minus-rows", multiple=True, callback=_row_ids, metavar="C", help="To subtract.")
@_attempt_option
@click.option(
    "--override", "overrides", multiple=True, metavar="REASON", help="Pass this failing rule."
)
@signed
def approve(
    request_id: str, attempt: int | None, by: Signature, as_json: bool, **chosen: list[str]
) -> None:
    """Accept the total of the rows that you name. Code computes it and applies the rules."""

    async def job(config: Addresses, ledger: Ledger) -> review.Approval:
        choice = Choice(**chosen)
        try:
            return await review.approve(config, ledger, request_id, choice, by, attempt=attempt)
        except review.RuleBroken as error:
            reasons = dict.fromkeys(hold.reason for hold in error.obstacles)
            if not reasons.keys() <= set(OVERRIDABLE):
                raise
            flags = " ".join(f"--override {reason}" for reason in reasons)
            raise NotDone(f"{error} To approve it all the same, add {flags}.") from None

    approval = with_ledger(job)
    amount = f"{approval.total.value} {approval.unit}"
    if approval.event and as_json:
        print_json(dict(approval.event))
    elif approval.event:
        say(f"Accepted {request_id}: {amount}.")
    elif as_json:
        proposal = {"type": "proposed", "request_id": request_id} | asdict(approval.total)
        print_json(proposal | {"repeated": approval.repeated, "differing": approval.differing})
    else:
        did = "You had already proposed" if approval.repeated else "Proposed"
        say(f"{did} {amount} for {request_id}. A second operator must approve the same rows.")
        for earlier in approval.differing:
            own = earlier.operator == by.operator
            which = "replaces your own" if own else f"differs from {earlier.operator}'s"
            say(f"It {which} proposal: {earlier.summary()}.")


@holds.command()
@json_option
@click.argument("request_ids", metavar="ID...", nargs=-1, required=True)
@_attempt_option
@signed
def reject(request_ids: tuple[str, ...], attempt: int | None, by: Signature, as_json: bool) -> None:
    """Close holds, or requests that wait, without an amount. It is final."""

    async def job(config: Addresses, ledger: Ledger) -> bool:
        by.require_note("to reject")
        all_done = True
        for request_id in dict.fromkeys(request_ids):
            try:
                event = await review.reject(config, ledger, request_id, by, attempt=attempt)
            except NotDone as error:
                say(f"Error: {error}", err=True)
                all_done = False
            else:
                print_json(dict(event)) if as_json else say(f"Rejected {request_id}.")
        return all_done

    if not with_ledger(job):
        raise SystemExit(1)
