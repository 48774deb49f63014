"""Compare a run with an earlier one, case by case."""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

from pydantic import ValidationError

from tallygate.faults import describe
from tallygate_ops.evaluation.cases import Case
from tallygate_ops.evaluation.report import CaseScore, Change, Comparison, Report
from tallygate_ops.evaluation.runs import REPLIES, REPORT, file_of
from tallygate_ops.operators.printable import one_line
from tallygate_worker.errors import Stopped
from tallygate_worker.gate.verdicts import listed


def read_baseline(run: Path, cases: Sequence[Case]) -> Report:
    """Refuses a baseline unless every case of it is among `cases`, unchanged."""
    path = file_of(run, REPORT)
    try:
        baseline = Report.model_validate_json(path.read_text("utf-8-sig", errors="replace"))
    except OSError as error:
        if (run / REPLIES).exists() and not path.exists():
            raise Stopped(f"The baseline {run} is an unfinished run. Finish it first.") from None
        raise Stopped(f"Cannot read the baseline {path}: {error.strerror}.") from None
    except ValidationError as error:
        raise Stopped(f"{path} is not the {REPORT} of a run: {describe(error)}") from None

    digests = {case.case_id: case.digest() for case in cases}
    missing = [each.case_id for each in baseline.cases if each.case_id not in digests]
    changed = [c.case_id for c in baseline.cases if digests.get(c.case_id, c.digest) != c.digest]
    for ids, fault in ((missing, "are missing now"), (changed, "have changed")):
        if ids:
            raise Stopped(
                f"Of the baseline's {len(baseline.cases):,} cases, {len(ids):,} {fault}: "
                f"{one_line(listed(ids))}. Make a baseline of today's cases; --replies does that "
                "without a model, if their rows and questions are the same."
            )
    return baseline


def _right(cases: Sequence[CaseScore]) -> Fraction:
    grades = [outcome.grade for case in cases for outcome in case.outcomes]
    return Fraction(100 * grades.count("right"), len(grades))


def _wrong(case: CaseScore | None) -> set[Decimal]:
    outcomes = case.outcomes if case else []
    return {Decimal(each.value) for each in outcomes if each.value and each.grade == "wrong"}


def _differences(baseline: Report, report: Report) -> list[str]:
    differs = ["the prompt"] * (baseline.prompt != report.prompt)
    for was, now in zip(baseline.models, report.models, strict=False):
        if was.model_dump(mode="json")["settings"] != now.model_dump(mode="json")["settings"]:
            differs.append(f"the settings of {now.name}")
        elif was.reported_as != now.reported_as:
            differs.append(f"the version that {now.name} reports")
    return differs


def compare(baseline: Report, report: Report, max_drop: float) -> Comparison:
    """A wrong accept is new unless the baseline accepted that very amount for that case."""
    before = {case.case_id: case for case in baseline.cases}
    shared = [case for case in report.cases if case.case_id in before]
    was, now = _right(baseline.cases), _right(shared)
    new_wrong = [c.case_id for c in report.cases if _wrong(c) - _wrong(before.get(c.case_id))]
    failures = []
    if new_wrong:
        failures.append(f"New wrong accepts: {listed(new_wrong)}.")
    if was - now > Fraction(str(max_drop)):
        failures.append(
            f"Right accepts fell by {float(was - now):.1f} points; --max-drop is {max_drop:g}."
        )
    return Comparison(
        cases=len(shared),
        added=len(report.cases) - len(shared),
        right_before=round(float(was), 1),
        right_now=round(float(now), 1),
        max_drop=max_drop,
        differs_in=_differences(baseline, report),
        changes=[
            Change(case_id=case.case_id, was=before[case.case_id].summary(), now=case.summary())
            for case in shared
            if {*map(str, case.outcomes)} != {*map(str, before[case.case_id].outcomes)}
        ],
        new_wrong_accepts=new_wrong,
        failures=failures,
    )
