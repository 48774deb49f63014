"""`tallygate refusals`: records that never became requests."""

from functools import partial
from typing import Any

import click

from tallygate_ops.cli.listing import print_pages
from tallygate_ops.cli.operating import limit_option, say, signed, with_ledger
from tallygate_ops.cli.options import json_option
from tallygate_ops.operators import refusals as refused
from tallygate_ops.operators.acting import Signature
from tallygate_ops.operators.refusals import stream_refusals

_reason_option = click.option(
    "--reason", type=click.Choice(["invalid_request", "request_conflict"])
)


@click.group()
def refusals() -> None:
    """List or dismiss records that never became requests."""


@refusals.command("list")
@json_option
@_reason_option
@click.option("--all", "dismissed_too", is_flag=True, help="Dismissed ones too.")
@limit_option
def list_(limit: int | None, as_json: bool, **wanted: Any) -> None:
    """List refused records, oldest first."""
    print_pages(
        partial(stream_refusals, **wanted),
        ["refused (UTC)", "record", "request", "reason", "detail"],
        lambda refusal: (
            refusal.event.decided_at,
            refusal.record,
            refusal.event.request_id,
            refusal.event.reason + (" (dismissed)" if refusal.dismissed_at else ""),
            refusal.event.detail,
        ),
        limit=limit,
        as_json=as_json,
        fields=lambda refusal: dict(refusal.event) | {"dismissed_at": refusal.dismissed_at},
        nothing="There are no refused records to look at.",
    )


@refusals.command()
@click.argument("records", metavar="[PARTITION:OFFSET]...", nargs=-1)
@_reason_option
@click.option("--all", "everything", is_flag=True)
@signed
def dismiss(records: tuple[str, ...], reason: str | None, everything: bool, by: Signature) -> None:
    """Take refused records off the list. Their events stay."""
    if bool(records) + bool(reason) + everything != 1:
        raise click.UsageError("Give records, or --reason, or --all.")
    dismissed = with_ledger(
        lambda _, ledger: refused.dismiss(
            ledger, [*map(refused.read_place, records)] or None, by, reason=reason
        )
    )
    say(f"Dismissed {dismissed:,}.")
