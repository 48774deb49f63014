"""Print tables, lists and progress. Every cell is shown as text, whatever it holds."""

import sys
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import click
from rich.cells import cell_len
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from tallygate_ops.cli.shell import print_json
from tallygate_ops.operators.printable import one_line
from tallygate_ops.operators.queue import PAGE

_ON_A_SCREEN = 50


def progress_bar() -> Progress:
    """On standard error, and only on a terminal."""
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    )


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


async def print_pages(
    pages: Callable[[int], AsyncIterator[list[Any]]],
    headings: Sequence[str],
    cells: Callable[[Any], Sequence[object]],
    *,
    limit: int | None,
    as_json: bool,
    fields: Callable[[Any], object] = lambda item: item,
    nothing: str,
) -> None:
    """`pages` is given the size of a page."""
    if limit is None:
        limit = 0 if as_json else _ON_A_SCREEN
    room = limit or sys.maxsize
    empty = True
    async for page in pages(min(room + 1, PAGE)):
        empty = False
        if as_json:
            for item in page[:room]:
                print_json(fields(item))
        elif room:
            print_table(headings, map(cells, page[:room]))
        if len(page) > room:
            click.echo("There are more: raise --limit, or filter.", err=True)
            return
        room -= len(page)
    if empty and not as_json:
        click.echo(nothing)
