"""`tallygate eval` against scripted endpoints, with no Kafka or Postgres."""

import json
from collections import Counter
from pathlib import Path

import pytest
import tomlkit
from click.testing import CliRunner

from harness.endpoints import Call, Endpoint, error
from tallygate_ops.cli import main
from tallygate_ops.evaluation.cases import GOLDEN, read_cases
from tallygate_ops.evaluation.report import Share

ROWS = [
    {"row_id": name, "description": name.title(), "amount": amount, "unit": "USD"}
    for name, amount in (("kettle", "39.90"), ("toaster", "54.00"), ("mug", "25.00"))
]


def case(name, **changes):
    """The scripted models count the labels in its question."""
    answer = {"value": "64.9", "rows": ["kettle", "mug"]}
    fields = {"case_id": name, "question": f"{name}: r1 r3", "unit": "USD"}
    return fields | {"rows": ROWS, "answer": answer} | changes


def toaster(call):
    return call.claim(["r2"])


class Bench:
    def __init__(self, first, second):
        self.first, self.second = self.both = first, second
        self.configure()

    def configure(self, model=None, **sections):
        models = [each.settings(**model or {}) for each in self.both]
        Path("tallygate.toml").write_text(tomlkit.dumps({"models": models} | sections))

    def cases(self, *cases):
        lines = (json.dumps(case(each) if isinstance(each, str) else each) for each in cases)
        Path("cases.jsonl").write_text("\n".join(lines))

    def script(self, name, first, second=None):
        for endpoint, script in zip(self.both, (first, second or first), strict=True):
            endpoint.scripts[f"{name}: r1 r3"] = script

    def run(self, *options, status=0):
        result = CliRunner().invoke(
            main, ["eval", "cases.jsonl", *map(str, options)], catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    def report(self, *options, status=0):
        return json.loads(self.run("--json", *options, status=status).stdout)

    def calls(self):
        return sum(not call.is_canary for each in self.both for call in each.calls)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TALLYGATE_CONFIG", raising=False)
    with Endpoint("one") as first, Endpoint("two", "anthropic") as second:
        yield Bench(first, second)


def counts(shares, *keys):
    return [shares[key]["count"] for key in keys]


def test_each_layer_is_scored_from_the_same_replies(bench):
    def slip(call):
        return call.claim(value="65.90")

    def chatter(call):
        return call.claim() if len(call.turns) > 1 else "Sure!"

    def abstain(call):
        return call.claim(basis="cannot_answer")

    bench.configure({"prices": {"input": 1, "output": 10}})
    names = ["right", "slip", "same-slip", "rows", "same-rows", "repaired", "malformed"]
    bench.cases(*names, case("unanswerable", answer=None), case("limit", limit={"max": "1"}))
    bench.script("slip", slip, Call.claim)
    bench.script("same-slip", slip)
    bench.script("rows", toaster, Call.claim)
    bench.script("same-rows", toaster)
    bench.script("repaired", Call.claim, chatter)
    bench.script("malformed", Call.claim, lambda _: "No.")
    bench.script("unanswerable", Call.claim, abstain)

    report = bench.report()

    layers = report["groups"][0]["layers"]
    assert {each["name"]: counts(each, "right", "wrong", "held") for each in layers} == {
        "one alone": [4, 5, 0],
        "two alone": [5, 2, 2],
        "one with recompute": [4, 3, 2],
        "two with recompute": [5, 1, 3],
        "agreement alone": [3, 2, 4],
        "full gate": [2, 1, 6],
    }
    assert {reason: share["count"] for reason, share in report["holds"].items()} == {
        "disagreement": 2,
        "recompute_mismatch": 1,
        "malformed_claim": 1,
        "model_abstained": 1,
        "limit_breached": 1,
    }
    two = report["models"][1]
    assert counts(two, "valid_at_once", "valid_after_repair", "correct") == [7, 8, 6]
    assert [two[key] for key in ("calls", "input_tokens", "cost")] == [12, 1200, "0.0036"]
    mistakes = report["mistakes"]
    assert counts(mistakes, "both_wrong", "same_wrong_amount", "same_wrong_rows") == [2, 2, 1]
    assert mistakes["both_wrong_if_independent"] == round(4 * 2 / 7, 1)
    assert report == json.loads(Path("eval-runs/0001/report.json").read_text())
    assert not any(b"64.9" in call.raw for call in bench.first.calls)


def test_intervals_are_wilsons_and_repeats_do_not_narrow_them():
    # Newcombe, Statistics in Medicine 17 (1998), table II.
    for count, of, ends in ((81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611))):
        for repeat in (1, 5):
            share = Share.measured(count * repeat, of * repeat, repeat)
            assert (share.low, share.high) == ends


def test_repeats_show_a_case_that_changes_branch(bench):
    scripts = iter([Call.claim, toaster, Call.claim])
    bench.cases("steady", "fickle")
    bench.script("fickle", lambda call: next(scripts)(call), Call.claim)

    report = bench.report("--repeat", "3")

    assert (report["same_branch"]["count"], report["same_branch"]["of"]) == (1, 2)
    assert counts(report["groups"][0]["layers"][-1], "right", "held") == [5, 1]


def test_an_outage_stops_the_run_and_the_same_command_pays_only_for_the_rest(bench, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "a-secret-key")
    bench.configure({"max_concurrency": 1, "api_key_env": "MODEL_KEY"})
    bench.cases("a", "b", "c")
    replies = Path("eval-runs/0001/replies.jsonl")

    async def refuse(_):
        await Endpoint.until(lambda: replies.read_text().count("\n") == 1 + 4)
        return error(401, message="Bad key a-secret-key")

    bench.first.script = refuse
    bench.script("a", Call.claim)

    stopped = bench.run("--patience", "0", status=1)
    assert "Waiting for model one: HTTP 401" in stopped.stderr
    assert "unfinished" in bench.run("--baseline", replies.parent, status=1).stderr
    assert "lacks replies to 2" in bench.run("--replies", replies.parent, status=1).stderr
    assert "differs in its repeat" in (
        bench.run("--out", replies.parent, "--repeat", "2", status=1).stderr
    )
    with replies.open("a") as file:
        file.write('{"model": "one", "ta')
    bench.first.script = Call.claim
    before = bench.calls()

    assert bench.report()["groups"][0]["layers"][-1]["right"]["count"] == 3
    assert bench.calls() == before + 2
    saved = [path.read_text() for path in Path("eval-runs").glob("*/re*")]
    assert len(saved) == 3
    assert not any("a-secret-key" in text for text in [stopped.output, *saved])


def test_a_finished_run_is_never_reused_or_overwritten_so_drift_shows(bench):
    bench.cases("a", "b")
    bench.run()
    saved = Path("eval-runs/0001/report.json").read_bytes()
    assert "Baseline passed" in bench.run("--baseline", "eval-runs/0001").stdout
    bench.script("b", toaster)

    drifted = bench.report("--baseline", "eval-runs/0001", "--max-drop", "100", status=1)

    assert drifted["comparison"]["new_wrong_accepts"] == ["b"]
    assert "Baseline passed" in bench.run("--baseline", "eval-runs/0003/report.json").stdout
    assert "finished run" in bench.run("--out", "eval-runs/0001", status=1).stderr
    assert "other files" in bench.run("--out", ".", status=1).stderr
    assert Path("eval-runs/0001/report.json").read_bytes() == saved
    bench.cases("a", "b", case("added", answer=None))
    assert "accepts: added" in bench.run("--baseline", "eval-runs/0003", status=1).stderr


def test_a_prompt_files_grammar_goes_only_to_a_model_that_asks_for_one(bench):
    Path("prompt.toml").write_text("grammar = 'root ::= [^x]+'")
    bench.cases("a")
    for output in ("grammar", "prompt"):
        bench.configure(models=[bench.first.settings(output=output), bench.second.settings()])
        bench.run("--prompt", "prompt.toml")

    bodies = [call.body for each in bench.both for call in each.calls if not call.is_canary]
    assert [body.get("grammar") for body in bodies] == ["root ::= [^x]+", None, None, None]
    assert "response_format" not in bodies[0]


def test_a_worse_prompt_fails_the_baseline_past_the_threshold(bench):
    bench.cases("a", "b", "c", "d")
    bench.script("a", lambda c: toaster(c) if b"Guess." in c.raw else c.claim(), Call.claim)
    bench.run("--out", "base")
    Path("worse.toml").write_text('\ufeffsystem = "Guess."\r\n')
    worse = ("--baseline", "base", "--prompt", "worse.toml")

    comparison = bench.report(*worse, status=1)["comparison"]

    assert comparison["failures"] == ["Right accepts fell by 25.0 points; --max-drop is 2."]
    assert comparison["differs_in"] == ["the prompt"]
    assert [change["case_id"] for change in comparison["changes"]] == ["a"]
    bench.run(*worse, "--max-drop", "25")


@pytest.mark.parametrize(
    ("cases", "cause"),
    [
        (["other"], "2 are missing now: a, b"),
        (["a"], "1 are missing now: b"),
        (["a", case("b", answer={"value": "1"})], "1 have changed: b"),
        (["a", case("b", rows=ROWS[::-1])], "1 have changed: b"),
    ],
)
def test_a_baseline_of_other_cases_is_refused_before_any_call(bench, cases, cause):
    bench.cases("a", "b")
    bench.run("--out", "base")
    bench.cases(*cases)

    assert cause in bench.run("--baseline", "base", status=1).stderr
    assert bench.calls() == 4


def test_replies_are_scored_again_offline_under_todays_policy(bench):
    bench.cases("a", "b")
    bench.script("b", toaster)
    live = bench.report("--out", "live")
    bench.configure(policies={"narrow": {"bounds": {"USD": ["60", "70"]}}})
    narrow = bench.report("--replies", "live", "--policy", "narrow")
    Path("tallygate.toml").unlink()

    assert bench.report("--replies", "live") == live
    assert [each["outcomes"][0]["reason"] for each in narrow["cases"]] == [None, "out_of_bounds"]
    assert "--policy: gone is not in the configuration" in (
        bench.run("--replies", "live", "--policy", "gone", status=1).stderr
    )
    bench.cases("a", case("b", context="Something new."))
    assert "1 of the cases: b" in bench.run("--replies", "live", status=1).stderr
    assert bench.calls() == 4


def test_the_text_of_cases_stays_text(bench):
    hostile = "<script>alert(1)</script>\x1b[2J\u202e"
    rows = [row | {"description": hostile + row["row_id"]} for row in ROWS]
    bench.cases(case("<i>\u202e", rows=rows, context=hostile, answer=None))

    printed = bench.run("--out", "run").output

    page = Path("run/report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert not any(text in page for text in ("<script", "<i>", "\x1b", "\u202e"))
    assert "<i>\\u202e" in printed


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (case("a"), "case_id: a is also at cases.jsonl, line 1"),
        (case("b", expectd="1"), "expectd: is not a known field"),
        ({k: v for k, v in case("b").items() if k != "answer"}, "answer: is required"),
        (case("b", answer={"value": "1", "rows": ["mug"]}), "answer.value: is 1, but its rows"),
        (case("b", answer={"value": "1", "rows": ["r1"]}), "answer: names r1"),
        (case("b", rows=[ROWS[0] | {"amount": "1,5"}]), "rows[0].amount: must be a plain"),
        (case("b", rows=ROWS * 2), "rows: The row_id kettle is repeated"),
        (case("b", operation="rate"), "rate: is required"),
        (case("b", context="\ud800"), "holds a lone surrogate"),
        ([], "a case must be a JSON object"),
    ],
)
def test_a_bad_case_is_named_before_any_call(bench, bad, cause):
    bench.cases("a", bad)

    assert f"cases.jsonl, line 2: {cause}" in bench.run(status=1).stderr
    assert not bench.calls()


def test_the_golden_set_reads_alike_however_it_was_saved(bench):
    golden = read_cases(["golden"])
    text = GOLDEN.read_text()
    Path("saved.jsonl").write_text("\ufeff\n" + text.replace("\n", "\r\n \r\n"))

    assert read_cases(["."]) == golden
    kinds = Counter(each.kind for each in golden)
    assert kinds.keys() == {"normal", "boundary", "ambiguous", "misleading", "orders"}


def test_a_folder_gives_its_json_files_too_and_row_ids_may_be_numbers(bench):
    rows = [row | {"row_id": number} for number, row in enumerate(ROWS, 1)]
    bench.cases("a")
    numbered = case("b", rows=rows, answer={"value": "64.90", "rows": [1, 3]})
    Path("more.JSON").write_text(json.dumps([numbered]))

    first, second = read_cases(["."])

    assert (first.case_id, second.case_id, second.answer.rows) == ("a", "b", ["1", "3"])


def test_an_unknown_policy_is_named_with_its_line(bench):
    bench.configure(policies={"refunds": {"bounds": {"USD": ["0", "70"]}}})
    bench.cases("a", case("b", policy="refund"))

    said = bench.run(status=1).stderr

    assert "line 2: policy: refund is not in the configuration, which has refunds" in said
