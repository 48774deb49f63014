"""What the operators' commands share: their options, and a ledger that is ready for use."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, TypeVar, get_args

import click

from tallygate.events import UNDECIDED, HoldReason
from tallygate_ops.cli.shell import plain_errors, run
from tallygate_ops.operators.acting import Signature
from tallygate_ops.operators.moments import read_moment
from tallygate_ops.operators.printable import one_line
from tallygate_worker.config import Addresses
from tallygate_worker.errors import Stopped
from tallygate_worker.ledger.database import BadData, Ledger
from tallygate_worker.ledger.schema import require_migrated
from tallygate_worker.ledger.search import Filter

T = TypeVar("T")
Command = Callable[..., None]


def with_ledger(job: Callable[[Addresses, Ledger], Awaitable[T]]) -> T:
    async def opened(config: Addresses) -> T:
        async with Ledger(config.postgres) as ledger:
            await require_migrated(ledger)
            try:
                return await job(config, ledger)
            except BadData as error:
                raise Stopped(
                    f"Postgres cannot take one of the arguments ({error}). Check that text is "
                    "UTF-8 and that numbers are in range."
                ) from None
            except Stopped as error:  # It may name a row, and a row's id can be anything.
                raise Stopped(one_line(str(error))) from None

    return run(Addresses, opened)


def signed(command: Command) -> Command:
    """Adds --operator and --note, and passes them as `by`."""

    @click.option("--note", default="", help="Why. It is kept for ever: quote no customer.")
    @click.option(
        "--operator",
        envvar="TALLYGATE_OPERATOR",
        help="Who is acting.  [default: $TALLYGATE_OPERATOR, or your account]",
    )
    @wraps(command)
    def with_signature(operator: str | None, note: str, **others: Any) -> None:
        with plain_errors():
            by = Signature.at_a_shell(operator, note)
        command(by=by, **others)

    return with_signature


def _known_reasons(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Any:
    known = (*get_args(HoldReason), UNDECIDED)
    reasons = tuple(reason.strip() for each in given for reason in each.split(","))
    if unknown := [reason for reason in reasons if reason not in known]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(known)}")
    return reasons


def moment_option(name: str, help: str, **options: Any) -> Callable[[Command], Command]:
    return click.option(name, type=read_moment, metavar="WHEN", help=help, **options)


def filtered(command: Command) -> Command:
    """Adds the filters' options, and passes them as `wanted`."""

    @click.option("--reason", "reasons", multiple=True, callback=_known_reasons, help="Repeatable.")
    @click.option("--policy")
    @click.option("--document", "document_id")
    @click.option("--pipeline-version")
    @moment_option("--since", "An age such as 90m or 7d, or a time such as 2027-01-31T14:00 (UTC).")
    @moment_option("--until", "Likewise.")
    @wraps(command)
    def with_filter(**options: Any) -> None:
        fields = {name: options.pop(name) for name in Filter.__match_args__ if name in options}
        command(wanted=Filter(**fields), **options)

    return with_filter


limit_option = click.option(
    "--limit",
    type=click.IntRange(min=0, max=10**9),
    help="At most this many; 0 for all.  [default: 50, or all with --json]",
)
summary_option = click.option("--summary", is_flag=True, help="Count by reason instead.")


def say(sentence: str, *, err: bool = False) -> None:
    click.echo(one_line(sentence), err=err)
