"""Print tables and lists. Every cell is shown as text, whatever it holds."""

import sys
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import click
from rich.cells import cell_len

from tallygate_ops.cli.shell import print_json
from tallygate_ops.operators.printable import one_line

_ON_A_SCREEN = 50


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
    pages: AsyncIterator[list[Any]],
    headings: Sequence[str],
    cells: Callable[[Any], Sequence[object]],
    *,
    limit: int | None,
    as_json: bool,
    fields: Callable[[Any], object] = asdict,
    nothing: str,
) -> None:
    if limit is None:
        limit = 0 if as_json else _ON_A_SCREEN
    room = limit or sys.maxsize
    empty = True
    async for page in pages:
        empty = False
        if as_json:
            for item in page[:room]:
                print_json(fields(item))
        elif room:
            print_table(headings, map(cells, page[:room]))
        if len(page) > room:
            click.echo("There are more: use --limit, a filter or --summary.", err=True)
            return
        room -= len(page)
    if empty and not as_json:
        click.echo(nothing)
