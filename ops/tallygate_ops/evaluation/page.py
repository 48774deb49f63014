"""The report as one HTML page that needs no other file, and runs no script."""

from collections.abc import Sequence
from pathlib import Path

from tallygate_ops.evaluation.report import Report
from tallygate_ops.evaluation.scoring import Rounds
from tallygate_ops.operators.history import marks
from tallygate_ops.page_templates import page_templates

_MOST_SHOWN = 100


def write_page(report: Report, cases: Sequence[Rounds], path: Path) -> None:
    """Of each case that was not always accepted rightly, it shows the worst round."""
    worst = [
        min(rounds, key=lambda judged: ("wrong", "held", "right").index(judged.grade()))
        for rounds in cases
    ]
    template = page_templates(__package__).get_template("report.html")
    template.stream(
        report=report,
        wrong=[judged for judged in worst if judged.grade() == "wrong"],
        held=[judged for judged in worst if judged.grade() == "held"],
        most=_MOST_SHOWN,
        marks=marks,
    ).dump(str(path), encoding="utf-8")
