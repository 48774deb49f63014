"""Import rows into the default source."""

import re
from collections.abc import Iterator
from typing import IO, Any

import click

from tallygate.amounts import plain
from tallygate_ops.cli.options import json_option
from tallygate_ops.cli.shell import print_json, run
from tallygate_ops.loading.lines import open_lines
from tallygate_ops.loading.options import Options
from tallygate_ops.loading.rows import Row, RowReader
from tallygate_ops.loading.store import Stored, store
from tallygate_ops.stack.progress import step
from tallygate_worker.config import Addresses
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.schema import require_migrated

_ROWS_BETWEEN_REPORTS = 10_000
_READING_SHARE = 0.6


def _line_ranges(_: click.Context, __: click.Parameter, given: tuple[str]) -> tuple[range, ...]:
    ranges = []
    for part in filter(None, ",".join(given).split(",")):
        span = re.fullmatch(r"\s*([0-9]{1,15})(?:-([0-9]{1,15}))?\s*", part)
        if not span or not (lines := range(int(span[1]), int(span[2] or span[1]) + 1)):
            raise click.BadParameter("must be line numbers or ranges, as in 1-4,17")
        ranges.append(lines)
    return tuple(ranges)


def _one_character(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    given = "\t" if given in ("tab", r"\t") else given
    if given is not None and (len(given) != 1 or given in ' "\r\n'):
        raise click.BadParameter("must be `tab` or one character, other than a space or a quote")
    return given


@click.command()
@json_option
@click.argument("file", type=click.File("rb"))
@click.option("--document", metavar="ID", help="The document, unless a column names it.")
@click.option("--unit", metavar="U", help="The amounts' unit, unless the file proves it.")
@click.option("--replace", is_flag=True, help="Replace documents that have other rows.")
@click.option("--dry-run", is_flag=True, help="Check and add up, but change nothing.")
@click.option("--amount-column", metavar="C", help="A title, or a number from 1.")
@click.option("--minus-column", metavar="C", help="A second amount column, counted as negative.")
@click.option("--minus-when", metavar="WORD", help="The word, such as DR, that means negative.")
@click.option("--signed", is_flag=True, help="Take every sign as it is written.")
@click.option(
    "--description-column",
    "description_columns",
    metavar="C",
    multiple=True,
    help="What the models read. May be repeated.",
)
@click.option("--document-column", metavar="C", help="The documents' ids, or `none`.")
@click.option("--row-id-column", metavar="C", help="The rows' ids, or `none` to number them.")
@click.option("--unit-column", metavar="C", help="The rows' units, or `none`.")
@click.option("--encoding", metavar="E", default="utf-8", show_default=True, help="Such as cp1252.")
@click.option("--decimal-mark", type=click.Choice([".", ","]), help="Settles amounts like 1,234.")
@click.option("--delimiter", metavar="D", callback=_one_character, help="A character, or `tab`.")
@click.option("--header-line", type=click.IntRange(0), metavar="N", help="0 if there is no header.")
@click.option(
    "--skip-lines", metavar="1-4,17", multiple=True, callback=_line_ranges, help="Leave these out."
)
@click.option("--keep-totals", is_flag=True, help="Load lines that look like totals as rows.")
def load(file: IO[bytes], as_json: bool, replace: bool, dry_run: bool, **given: Any) -> None:
    """Import rows from CSV or JSON Lines, all or nothing.

    FILE may be - for standard input.
    """
    options = Options(**given)
    if options.minus_when and (options.signed or options.minus_column):
        raise click.UsageError("--minus-when goes with neither --signed nor --minus-column")

    async def job(config: Addresses) -> tuple[RowReader, Stored]:
        with open_lines(file, options) as lines:
            reader = RowReader(lines, options)

            def rows() -> Iterator[Row]:
                for number, row in enumerate(reader, 1):
                    if number % _ROWS_BETWEEN_REPORTS == 0:
                        report(_READING_SHARE * lines.fraction_read())
                    yield row

            async with Ledger(config.postgres) as ledger:
                await require_migrated(ledger)
                with step("Loading") as report:
                    return reader, await store(ledger, rows(), replace=replace, dry_run=dry_run)

    _print_outcome(*run(Addresses, job), as_json=as_json, dry_run=dry_run)


def _print_outcome(reader: RowReader, stored: Stored, *, as_json: bool, dry_run: bool) -> None:
    totals = {unit: plain(total) for unit, total in reader.totals.by_unit.items()}
    documents = {"new": stored.new, "replaced": stored.replaced, "unchanged": stored.unchanged}
    notes = [*reader.notes.shown(), *reader.columns.warnings(), *stored.warnings]
    if as_json:
        counts = {"rows": reader.totals.rows, "totals": totals, "documents": documents}
        print_json(counts | {"dry_run": dry_run, "notes": notes})
        return
    columns = reader.columns
    described = ", ".join(map(columns.label, columns.descriptions)) or "none"
    used = f"Amounts from column {columns.label(columns.amount)}; descriptions from {described}."
    for note in (used, *notes):
        click.echo(note, err=True)
    verb = "Loaded" if stored.new or stored.replaced else "Already loaded:"
    states = ", ".join(f"{count} {state}" for state, count in documents.items() if count)
    rows = f"{reader.totals.rows} row{'s' * (reader.totals.rows != 1)}"
    click.echo(f"{'Would load' if dry_run else verb} {rows} (documents: {states})")
    for unit, total in totals.items():
        click.echo(f"Total: {total} {unit if unit.isprintable() else ascii(unit)}")
