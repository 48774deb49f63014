"""An eval run that 0.1.0 saved can be scored again, and can be a baseline."""

import json

import pytest

from harness.commands import invoke
from harness.deployment import Deployment


@pytest.fixture
def models(services, tmp_path):
    """A deployment that needs no ledger or topics."""
    with Deployment(services, tmp_path) as deployment:
        yield deployment


@pytest.fixture
def evaluate(release, models, tmp_path):
    """Runs `eval` on the release's cases, and gives the report."""

    def run(*options, status=0):
        cases = release.folder / "eval" / "cases.jsonl"
        invoke(models, "eval", cases, "--out", tmp_path / "run", *options, status=status)
        return json.loads((tmp_path / "run" / "report.json").read_text())

    return run


def test_its_replies_get_the_same_scores(evaluate, models, release):
    run = release.folder / "eval" / "run"
    then = json.loads((run / "report.json").read_text())

    now = evaluate("--replies", run, "--baseline", run)

    assert not models.first.calls
    assert [(case["case_id"], case["outcomes"]) for case in now["cases"]] == [
        (case["case_id"], case["outcomes"]) for case in then["cases"]
    ]
    assert (now["comparison"]["changes"], now["comparison"]["differs_in"]) == ([], [])


def test_a_run_that_is_no_worse_passes_against_it(evaluate, release):
    comparison = evaluate("--baseline", release.folder / "eval" / "run")["comparison"]

    assert [change["case_id"] for change in comparison["changes"]] == ["held"]
    assert (comparison["right_before"], comparison["right_now"]) == (66.7, 83.3)


def test_a_new_wrong_accept_fails_against_it(evaluate, models, release):
    models.script("Case sum: what is r1 and r3?", lambda call: call.claim(["r2"]))

    report = evaluate("--baseline", release.folder / "eval" / "run" / "report.json", status=1)

    assert report["comparison"]["new_wrong_accepts"] == ["sum"]
