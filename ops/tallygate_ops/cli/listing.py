"""Print tables, lists and progress. Every cell is shown as text, whatever it holds."""

import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

import click
from rich.cells import cell_len
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from tallygate_ops.cli.operating import with_ledger
from tallygate_ops.cli.shell import print_json
from tallygate_ops.operators.printable import one_line
from tallygate_ops.operators.queue import PAGE
from tallygate_worker.ledger.database import Ledger

_ON_A_SCREEN = 50


@contextmanager
def progress_bar(
    label: str, total: int | None, *, printing: bool = False
) -> Iterator[Callable[..., None]]:
    """On standard error, and only on a terminal. Move it with `advance=` or `completed=`.

    A job that is `printing` lines to the same terminal needs none: they show progress themselves.
    """
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=total == 0 or not sys.stderr.isatty() or (printing and sys.stdout.isatty()),
    ) as bars:
        yield partial(bars.update, bars.add_task(label, total=total))


def cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else one_line(str(value))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Nothing is cut short, so any id can be copied. A heading that starts with > is set right."""
    lines = [[heading.lstrip(">") for heading in headings], *([*map(cell, row)] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    widths[-1] *= headings[-1].startswith(">")
    for number, line in enumerate(lines):
        cells = []
        for heading, text, width in zip(headings, line, widths, strict=True):
            padding = " " * (width - cell_len(text))
            cells.append(padding + text if heading.startswith(">") else text + padding)
        click.secho("  ".join(cells).rstrip(), bold=number == 0 or None)


def print_pages(
    stream: Callable[..., AsyncIterator[list[Any]]],
    headings: Sequence[str],
    cells: Callable[[Any], Sequence[object]],
    *,
    limit: int | None,
    as_json: bool,
    fields: Callable[[Any], object] = lambda item: item,
    nothing: str,
) -> None:
    """`stream` is given the ledger, and the size of a page as `page`."""
    if limit is None:
        limit = 0 if as_json else _ON_A_SCREEN

    async def job(ledger: Ledger) -> None:
        remaining, empty = limit or sys.maxsize, True
        async for page in stream(ledger, page=min(remaining + 1, PAGE)):
            empty = False
            if as_json:
                print_json(*map(fields, page[:remaining]))
            elif remaining:
                print_table(headings, map(cells, page[:remaining]))
            if len(page) > remaining:
                click.echo("There are more: raise --limit, or filter.", err=True)
                return
            remaining -= len(page)
        if empty and not as_json:
            click.echo(nothing)

    with_ledger(lambda _, ledger: job(ledger))
