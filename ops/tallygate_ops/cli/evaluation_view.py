"""A run of `tallygate eval` at a terminal: its progress, and then its report."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click

from tallygate_ops.cli.listing import print_table, progress_bar
from tallygate_ops.cli.operating import say
from tallygate_ops.evaluation.report import Report

_MOST_CASES = 20
_LOG_EVERY_S = 15


@contextmanager
def counting(done: int, total: int) -> Iterator[Callable[[], None]]:
    """A bar at a terminal, and a line now and then in a log."""
    said_at, in_a_log = time.monotonic(), not sys.stderr.isatty()
    with progress_bar("Asking", total) as move:
        move(completed=done)

        def advance() -> None:
            nonlocal done, said_at
            move(completed=(done := done + 1))
            if in_a_log and time.monotonic() - said_at > _LOG_EVERY_S:
                said_at = time.monotonic()
                say(f"{done:,} of {total:,} replies", err=True)

        yield advance


def _table(headings: Sequence[object], rows: Sequence[Sequence[object]], most: int = 100) -> None:
    if rows:
        click.echo()
        print_table([*map(str, headings)], rows[:most])
    if len(rows) > most:
        say(f"and {len(rows) - most:,} more")


def print_report(report: Report) -> None:
    say(f"{report.title()} Ranges are 95% intervals.")
    for headings, *rows in (report.model_table(), report.pair_table()):
        _table(headings, rows)
    grades = ["Right", "Wrong", "Held"]
    everything, *parts = report.groups
    _table(["Layer", *grades], [(x.name, x.right, x.wrong, x.held) for x in everything.layers])
    gates = [(part.name, part.layers[-1]) for part in parts]
    _table(["Full gate", *grades], [(name, x.right, x.wrong, x.held) for name, x in gates])
    _table(["Held as", "Cases"], list(report.holds.items()))
    wrong = [
        (case.case_id, case.summary(), case.answer or "a hold")
        for case in report.cases
        if any(outcome.grade == "wrong" for outcome in case.outcomes)
    ]
    _table(["Wrong accept", "Outcome", "Answer"], wrong, _MOST_CASES)
    if against := report.comparison:
        changes = [(change.case_id, change.was, change.now) for change in against.changes]
        _table(["Changed", "Was", "Now"], changes, _MOST_CASES)
        click.echo()
        say(f"Baseline {'failed' if against.failures else 'passed'}. {against.summary()}")
