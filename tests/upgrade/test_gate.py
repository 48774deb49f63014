"""Today's gate gives each release's verdicts on that release's evidence, so audit stays clean."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from tallygate import Request
from tallygate_worker.gate.checks import derive, is_rejected
from tallygate_worker.gate.evidence import VERSION, Evidence
from tallygate_worker.gate.policy import Policy

RELEASES = sorted(Path(__file__).parent.glob("*/gate.jsonl"))


@pytest.mark.parametrize("path", RELEASES, ids=lambda path: path.parent.name)
def test_every_stored_verdict_is_derived_again(path):
    cases = [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]
    assert cases
    for case in cases:
        request, evidence = (
            Request(**case["request"]),
            Evidence.stored(json.dumps(case["evidence"])),
        )
        policy = case["policy"] and evidence.as_it_ruled(request, Policy.stored(case["policy"]))

        verdict = derive(request, policy, evidence)

        held = "rejected" if is_rejected(verdict, policy) else "held"
        derived = asdict(verdict) | {"type": held if hasattr(verdict, "reason") else "accepted"}
        assert derived | {"detail": None} == case["verdict"] | {"detail": None}, case


def test_evidence_carries_its_version_and_a_later_one_is_not_misread():
    stored = json.loads(Evidence().to_json())
    assert stored["version"] == VERSION
    with pytest.raises(ValueError, match="later release"):
        Evidence.stored(json.dumps(stored | {"version": VERSION + 1}))
