"""A small `make chaos`. It shares the suite's one broker, so it kills none."""

import pytest

from chaos import safeguards
from chaos.run import Run
from tallygate_ops.stack import run_postgres

FAULTS = [
    "kill after EndTxn",
    "freeze before EndTxn",
    "lose the answer to admit",
    "lose the answer to decide",
    "lose the answer to advance",
    "lose the answer to EndTxn",
    "refuse the events",
    "kill Postgres",
    "an endpoint resets",
    "an endpoint drips",
    "one request is always throttled",
    "the query raises on a document",
]


@pytest.mark.timeout(400)
def test_every_record_has_exactly_its_outcome_in_spite_of_faults(services, tmp_path):
    with run_postgres(tmp_path / "postgres") as postgres:
        run = Run(services | {"dsn": postgres.dsn}, tmp_path, postgres=postgres)
        outcome = run(seed=1, requests=600, faults=len(FAULTS), names=FAULTS)

    assert outcome.passed, outcome
    assert outcome.faults.keys() == set(FAULTS)
    for seen in (
        "replays",
        "held already_counted",
        "held disagreement",
        "refused request_conflict",
    ):
        assert outcome.report.counts[seen], outcome


@pytest.mark.parametrize("name", safeguards.REMOVALS)
def test_each_removal_of_a_safeguard_still_applies_to_the_source(name):
    removal = safeguards.REMOVALS[name]
    assert not any(old in safeguards.edited(removal) for old in removal.edits)
