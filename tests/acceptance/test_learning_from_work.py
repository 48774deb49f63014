"""From a worker's holds to cases, and from a prompt that was tried to the workers."""

import json

from harness.commands import invoke
from harness.operating import Desk


def test_approvals_become_cases_and_eval_asks_exactly_what_the_worker_did(deployment, tmp_path):
    prompt = tmp_path / "prompt.toml"
    prompt.write_text(invoke(deployment, "prompt").stdout.replace("You answer", "Please answer"))
    deployment.settings["worker"]["prompt_file"] = str(prompt)
    deployment.start_worker()
    desk = Desk(deployment)
    kept, erased, rejected, _ = desk.holds(4, context="The mug only.", metadata={"ticket": 7})
    desk.approve(kept["request_id"], ["mug"])
    desk.approve(erased["request_id"], ["kettle"])
    desk.reject(rejected["request_id"])
    invoke(deployment, "erase", "--document", erased["document_id"], "--note", "Asked to.")

    exported = invoke(deployment, "export-approvals").stdout

    [case] = map(json.loads, exported.splitlines())
    assert (case["case_id"], case["context"]) == (kept["request_id"], "The mug only.")
    assert case["answer"] == {"value": "25.00", "rows": ["mug"], "minus_rows": []}
    assert "ticket" not in exported
    assert not invoke(deployment, "export-approvals", "--policy", "another").stdout

    cases = tmp_path / "cases.jsonl"
    cases.write_text(exported)
    report = json.loads(invoke(deployment, "eval", cases, "--out", tmp_path / "a", "--json").stdout)
    assert list(report["holds"]) == ["disagreement"]
    by_worker, by_eval = deployment.first.asked(kept["question"])
    assert by_worker.raw == by_eval.raw
    assert b"Please answer" in by_worker.raw
