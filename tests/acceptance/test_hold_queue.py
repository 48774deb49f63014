"""Operators list, replay, approve, reject, pause and erase. One worker serves every test."""

import asyncio
import json
import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from harness.deployment import ORDER, Deployment, eventually
from harness.operating import ANN, BOB, Desk
from tallygate_ops.operators import erasure, pausing, refusals, replay, review
from tallygate_ops.operators.acting import NotDone, Signature
from tallygate_ops.operators.overview import load_overview
from tallygate_ops.operators.queue import stream_holds
from tallygate_worker.gate.approval import Choice
from tallygate_worker.ledger.refusals import RecordPlace, count_refusals
from tallygate_worker.ledger.search import Filter
from tallygate_worker.models.throttle import Pace

pytestmark = pytest.mark.xdist_group("hold queue")

BOUNDS = {"bounds": {"USD": ["0", "5000"]}}
HOSTILE = "Zebulon \x1b[2J\x9b31m\x07 [bold red]x[/] \u202egnp.exe\rCase closed"
UNSIGNED = Signature("ann", "a test")


@pytest.fixture(scope="module")
def deployment(services, tmp_path_factory):
    with Deployment(services, tmp_path_factory.mktemp("queue")) as deployment:
        deployment.settings["policies"] |= {
            "bulk": BOUNDS,
            "pausable": BOUNDS,
            "careful": BOUNDS | {"approvals": 2},
            "wide": BOUNDS | {"operations": ["sum", "difference"], "review_above": {"USD": "1"}},
        }
        deployment.migrate().start_worker()
        yield deployment


@pytest.fixture
def desk(deployment):
    return Desk(deployment)


def test_an_approval_publishes_the_total_of_exactly_the_rows_named(deployment, desk):
    rows = [("a,1", "Mug", "25.00"), ("a,2", "Mug", "25.00"), ("lid", "Lid", "0.5")]
    request_id = desk.hold(rows, metadata={"ticket": 7})

    [printed] = deployment.run_json(
        *("holds", "approve", request_id, "--rows", 'lid, "a,2"'),
        *("--note", "Second mug.", "--operator", "Ann"),
    )

    _, event = deployment.wait_for_events(2, request_id)
    assert event["event_id"] == printed["event_id"]
    assert (event["value"], event["rows"]) == ("25.50", ["a,2", "lid"])
    assert (event["decided_by"], event["metadata"]) == ("operator:ann", {"ticket": 7})
    assert desk.history(request_id).spent == {"a,2": request_id, "lid": request_id}
    [action] = deployment.run_json("actions", "--request", request_id)
    assert [action[key] for key in ("operator", "action", "note")] == [
        "ann",
        "approve",
        "Second mug.",
    ]


@pytest.mark.parametrize(
    ("fields", "rows", "minus_rows", "cause"),
    [
        ({}, ["r1"], [], "no row r1. Its rows are kettle, toaster, mug"),
        ({}, [], [], "at least one row"),
        ({}, ["mug", "mug"], [], "counts once"),
        ({}, ["kettle"], ["mug"], "a sum has none"),
        ({}, ["fee"], [], "Units are never converted"),
        ({"scope": "all"}, ["mug"], [], "left out"),
        ({"expected": "1"}, ["mug"], [], "reconciliation_break"),
        ({"limit": {"max": "10"}}, ["mug"], [], "limit_breached"),
        ({"row_count": 9}, ["mug"], [], "row_count is 9"),
        ({"policy": "nobody's"}, ["mug"], [], "no policy"),
        ({"unit": "JPY"}, ["mug"], [], "before any rows were read"),
    ],
)
def test_an_approval_that_breaks_a_rule_changes_nothing(desk, fields, rows, minus_rows, cause):
    request_id = desk.hold([*ORDER, ("fee", "Fee", "1.00", "EUR")], **fields)

    with pytest.raises(NotDone, match=cause):
        desk.approve(request_id, rows, minus_rows)

    history = desk.history(request_id)
    assert (history.state, history.actions, history.spent) == ("held", [], {})


def test_an_approval_is_the_review_that_a_policy_asks_for_and_can_subtract(desk):
    request_id = desk.hold(policy="wide", operation="difference")

    assert desk.approve(request_id, ["toaster"], ["mug"]).event.value == "29.00"


def test_each_failing_rule_needs_its_own_override_which_is_recorded(desk):
    request_id = desk.hold(expected="1", limit={"max": "10"})
    with pytest.raises(NotDone, match="limit_breached"):
        desk.approve(request_id, ["mug"], overrides=["reconciliation_break"])

    overrides = ["reconciliation_break", "limit_breached", "out_of_bounds"]
    desk.approve(request_id, ["mug"], overrides=overrides)

    [action] = desk.history(request_id).actions
    assert action.details["overrides"] == ["limit_breached", "reconciliation_break"]


def test_nothing_lets_a_row_pay_twice_not_even_a_race(deployment, desk):
    [first] = desk.holds(1)
    others = desk.holds(5, rows=None, document_id=first["document_id"])

    async def approve_all(ledger):
        approvals = [
            review.approve(desk.config, ledger, each["request_id"], Choice(["mug"]), ANN)
            for each in others
        ]
        return await asyncio.gather(*approvals, return_exceptions=True)

    lost = [str(result) for result in desk.run(approve_all) if isinstance(result, NotDone)]

    assert ["already_counted" in cause for cause in lost] == [True] * 4
    assert Counter(desk.history(r["request_id"]).state for r in others) == {
        "accepted": 1,
        "held": 4,
    }
    with pytest.raises(NotDone, match="already_counted cannot be overridden"):
        desk.approve(first["request_id"], ["mug"], overrides=["already_counted"])


def test_a_row_that_has_paid_points_to_an_identical_one_that_has_not(desk):
    [first] = desk.holds(1, [*ORDER, ("twin", "Mug", "25.0"), ("dearer", "Mug", "26.00")])
    second, third = (desk.hold(None, document_id=first["document_id"]) for _ in range(2))
    desk.approve(first["request_id"], ["mug"])

    with pytest.raises(NotDone, match=r"counted: mug\. Identical and not yet paid: twin\.$"):
        desk.approve(second, ["mug"])
    assert desk.approve(second, ["twin"]).event
    with pytest.raises(NotDone, match=r"counted: mug\.$"):
        desk.approve(third, ["mug"])


def test_changed_rows_need_a_replay_and_then_the_attempt_must_be_named(deployment, desk):
    request_id = desk.hold()
    document_id = desk.history(request_id).stored.document_id
    deployment.sql("update source_rows set amount = amount + 1 where document_id = $1", document_id)
    with pytest.raises(review.Stale, match="have changed since attempt 1"):
        desk.approve(request_id, ["mug"])

    assert desk.replay(request_id)["attempt"] == 2

    with pytest.raises(NotDone, match="--attempt 2"):
        desk.approve(request_id, ["mug"])
    with pytest.raises(review.Stale, match="now held at attempt 2"):
        desk.approve(request_id, ["mug"], attempt=1)
    assert desk.approve(request_id, ["mug"], attempt=2).event.value == "26.00"


def test_a_second_operator_must_be_another_person_and_choose_the_same_rows(deployment, desk):
    request_id = desk.hold(policy="careful")
    # A local file that has lost the rule does not lift it.
    lax = desk.config.policies | {"careful": desk.config.policies["refunds"]}
    desk.config = desk.config.model_copy(update={"policies": lax})

    assert desk.approve(request_id, ["mug"]).event is None
    again = desk.approve(request_id, ["mug"], by=Signature("ANN", "a test", "Again."))
    assert (again.event, again.repeated, len(desk.history(request_id).actions)) == (None, True, 1)
    other = "holds", "approve", request_id, "--rows", "kettle", "--operator", "bob", "--note", "No."
    assert "differs from ann's proposal: value 25.00; rows mug." in deployment.run(*other).stdout
    _, waiting = deployment.run("holds", "list", "--proposed").stdout.splitlines()
    assert waiting.split()[2:7] == [request_id, "1", "careful", "disagreement", "bob"]

    assert desk.approve(request_id, ["mug"], by=BOB).event.decided_by == "operator:ann,bob"


def test_a_rejection_is_final_and_keeps_its_note_off_the_topic(deployment, desk):
    request_id = desk.hold()
    with pytest.raises(NotDone, match="A note is needed"):
        desk.reject(request_id, UNSIGNED)

    done = deployment.run("holds", "reject", "nope", request_id, "--note", "Zebulon lied", status=1)

    assert "There is no request nope" in done.stderr
    _, event = deployment.wait_for_events(2, request_id)
    assert (event["type"], event["reason"]) == ("rejected", "disagreement")
    assert "Zebulon" not in json.dumps(event)
    with pytest.raises(review.Stale, match="was rejected by"):
        desk.approve(request_id, ["mug"])
    assert desk.run(lambda ledger: replay.replay(ledger, [request_id], ANN)) == []


def test_racing_approvals_replays_and_rejections_give_one_final_event(deployment, desk):
    requests = desk.holds(24)
    for request in requests:
        del deployment.second.scripts[request["question"]]  # So a replay that wins is accepted.
    shuffle = random.Random(1).shuffle

    async def after(seconds, action):
        await asyncio.sleep(seconds)
        try:
            return bool(await action)
        except review.Stale:
            return False

    async def race(ledger):
        winners = []
        for number, request in enumerate(requests):
            name, config = request["request_id"], desk.config
            # The quicker actions start later by turns, so that each kind gets to the lock in time.
            actions = [
                after(0, review.approve(config, ledger, name, Choice(["mug"]), ANN)),
                after(0, review.approve(config, ledger, name, Choice(["kettle"]), BOB)),
                after(number % 4 / 50, review.reject(config, ledger, name, BOB)),
                after(number % 6 / 50, replay.replay(ledger, [name], ANN, fresh=True)),
                after(number % 6 / 50, replay.replay(ledger, [name], BOB, fresh=True)),
            ]
            shuffle(actions)
            winners.append(sum(await asyncio.gather(*actions)))
        return winners

    assert desk.run(race) == [1] * len(requests)
    deployment.settle()
    for request in requests:
        types = Counter(event["type"] for event in deployment.events(request["request_id"]))
        assert types in ({"held": 1, "accepted": 1}, {"held": 1, "rejected": 1})


def test_a_replay_by_filter_reports_its_outcome_and_is_safe_to_repeat(deployment, desk):
    bystander = desk.hold()
    requests = desk.holds(5, rows=None, policy="bulk")
    deployment.add_documents({request["document_id"]: ORDER for request in requests[:4]})
    for request in requests[:3]:
        del deployment.second.scripts[request["question"]]
    command = "holds", "replay", "--policy", "bulk", "--reason", "no_source_rows"

    assert deployment.run_json(*command, "--dry-run")[0]["would_replay"] == 5
    [report] = deployment.run_json(*command, "--wait")

    assert (report["replayed"], report["accepted"]) == (5, 3)
    assert report["held_by_reason"] == {"disagreement": 1, "no_source_rows": 1}
    again = desk.run(lambda ledger: replay.plan_matching(ledger, Filter(policy="bulk")))
    assert sorted(again.holds) == sorted((request["request_id"], 2) for request in requests[3:])
    assert desk.history(bystander).attempt == 1


def test_a_replay_of_an_unknown_id_replays_nothing(desk):
    request_id = desk.hold()

    with pytest.raises(NotDone, match="no request nope"):
        desk.run(lambda ledger: replay.replay(ledger, [request_id, "nope"], ANN))

    assert desk.history(request_id).state == "held"


def test_only_a_fresh_replay_asks_again_and_it_needs_a_note(deployment, desk):
    [request] = desk.holds(1)
    request_id, question = request["request_id"], request["question"]
    del deployment.second.scripts[question]

    assert desk.replay(request_id)["type"] == "held"
    assert len(deployment.second.asked(question)) == 1
    with pytest.raises(NotDone, match="A note is needed"):
        desk.run(lambda ledger: replay.replay(ledger, [request_id], UNSIGNED, fresh=True))
    assert desk.replay(request_id, fresh=True)["type"] == "accepted"
    assert [action.details["fresh"] for action in desk.history(request_id).actions] == [False, True]


def test_pages_of_the_queue_neither_skip_nor_repeat(deployment, desk):
    desk.holds(5)

    async def read(ledger):
        pages = stream_holds(ledger, Filter(), page=2)
        return [hold.request_id async for page in pages for hold in page]

    every = deployment.sql("select request_id from holds order by held_at, request_id")
    assert desk.run(read) == [request_id for (request_id,) in every]


def test_show_marks_each_choice_and_keeps_text_from_steering_the_terminal(deployment, desk):
    [request] = desk.holds(1, [*ORDER[:2], ("mug\x9b", HOSTILE, "25.00")], context=HOSTILE)
    command = "holds", "show", request["request_id"], "--prompts", "--replies"

    shown, as_json = deployment.run(*command).stdout, deployment.run(*command, "--json").stdout

    assert shown.replace("\n", "").isprintable()
    assert r"\x1b[2J\x9b31m\x07 [bold red]x[/] \u202egnp.exe\rCase closed" in shown
    lines = [line.split() for line in shown.splitlines()]
    assert ["+", "+", "kettle", "39.90", "USD", "Kettle"] in lines
    assert ["!", "+", r"mug\x9b", "25.00"] in [line[:4] for line in lines]
    assert ["beta", "39.90", "USD", "sum", "high", "39.90"] in lines
    assert "\x9b" not in as_json
    [transcript] = json.loads(as_json)["transcripts"]
    assert transcript["task"] == deployment.first.asked(request["question"])[0].task


def test_a_paused_policy_accepts_nothing_and_loses_nothing(deployment, desk):
    held = desk.hold(policy="pausable")
    in_flight, later = deployment.requests(2, policy="pausable")
    paused = []

    async def answer_once_paused(call):
        while not paused:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return call.claim()

    deployment.script(in_flight["question"], answer_once_paused)
    deployment.send(in_flight)
    deployment.wait_for_call(in_flight)
    with pytest.raises(NotDone, match="no policy pausible"):
        desk.run(lambda ledger: pausing.pause(desk.config, ledger, "pausible", ANN))

    paused.append(deployment.run("pause", "pausable", "--note", "Bad prompt."))
    deployment.send(later)

    eventually(lambda: len(deployment.sql("select from pending where ready_at = 'infinity'")) == 2)
    assert desk.run(load_overview).pauses[0].note == "Bad prompt."
    assert deployment.judge(deployment.request())["type"] == "accepted"
    with pytest.raises(NotDone, match="is paused"):
        desk.approve(held, ["mug"])
    erased = desk.run(lambda db: erasure.erase_document(desk.config, db, later["document_id"], ANN))
    assert (erased.erased, erased.source_rows, erased.pending) == (0, 0, [later["request_id"]])

    assert desk.run(lambda ledger: pausing.resume(desk.config, ledger, "pausable", ANN)) == 2

    for request in (in_flight, later):
        assert deployment.wait_for_events(1, request["request_id"])[0]["value"] == "64.90"
    assert desk.approve(held, ["mug"]).event


def test_a_refused_record_is_listed_until_it_is_dismissed(deployment, desk):
    event = deployment.judge(deployment.request(limt=1))
    place = event["partition"], event["offset"]
    [listed] = deployment.run_json("refusals", "list")
    assert listed["event_id"] == event["event_id"]

    with pytest.raises(NotDone, match="No record at 9:9"):
        desk.run(
            lambda ledger: refusals.dismiss(ledger, [RecordPlace(*place), RecordPlace(9, 9)], ANN)
        )
    assert desk.run(lambda ledger: refusals.dismiss(ledger, [RecordPlace(*place)], ANN)) == 1

    assert desk.run(count_refusals) == 0


def tables_with(deployment, text):
    tables = deployment.sql(
        "select tablename from pg_tables where schemaname = $1", deployment.name
    )
    return {
        table
        for (table,) in tables
        if deployment.sql(f"select from {table} t where t::text like $1", f"%{text}%")
    }


def test_erasure_leaves_no_text_and_a_resend_is_still_a_duplicate(deployment, desk):
    request = deployment.request([("a", "Gift for Quillon", "5.00")], question="Is Quillon paid?")
    deployment.script(request["question"], lambda call: call.claim(unit="Quillon"))
    request_id, document_id = request["request_id"], request["document_id"]
    deployment.judge(request)
    everywhere = {"requests", "decisions", "calls", "answers", "source_rows"}

    refused = deployment.run("erase", "--document", document_id, status=1)
    assert f"--reject-holds, and erase again: {request_id}" in refused.stderr
    assert tables_with(deployment, "Quillon") == everywhere
    for table in everywhere:
        deployment.sql(f"analyze {table}")
    sampled = "select attname from pg_stats where schemaname = current_schema"
    assert {"body", "evidence", "calls", "answer", "description", "policy"} & {
        row["attname"] for row in deployment.sql(sampled)
    } == {"policy"}

    done = deployment.run("erase", "--document", document_id, "--reject-holds", "--note", "Asked.")

    assert f"{deployment.name}.requests, until its retention ends" in done.stdout
    assert tables_with(deployment, "Quillon") == set()
    deployment.send(request)
    deployment.settle()
    assert [event["type"] for event in deployment.events(request_id)] == ["held", "rejected"]
    assert tables_with(deployment, "Quillon") == set()


def test_all_that_operators_did_passes_audit_before_and_after_pruning(deployment, desk):
    old, still_open, recent = (request["request_id"] for request in desk.holds(3))
    desk.approve(old, ["mug"])
    cutoff = datetime.now(UTC)
    desk.approve(recent, ["mug"])
    findings, before = desk.audit()
    assert findings == []

    would = desk.run(lambda ledger: erasure.prune(ledger, cutoff, ANN, dry_run=True))
    [pruned] = deployment.run_json("prune", "--older-than", cutoff.isoformat())

    assert pruned["erased"] == would
    assert [desk.history(each).request is None for each in (old, still_open, recent)] == [
        True,
        False,
        False,
    ]
    assert desk.history(old).steps[-1].event.value == "25.00"
    assert desk.approve(still_open, ["mug"]).event
    findings, after = desk.audit()
    assert findings == []
    assert after.erased >= before.erased + 2
    assert after.derived + after.erased == after.decisions


def test_replays_leave_most_of_a_small_endpoint_to_live_requests(services, tmp_path):
    async def never(call):
        await asyncio.sleep(3600)

    with Deployment(services, tmp_path) as deployment:
        deployment.settings["models"][0]["max_concurrency"] = 4
        deployment.migrate().start_worker()
        desk = Desk(deployment)
        requests = desk.holds(8)
        deployment.first.scripts = {request["question"]: never for request in requests}
        ids = [request["request_id"] for request in requests]
        desk.run(lambda ledger: replay.replay(ledger, ids, ANN, fresh=True))
        eventually(lambda: len(deployment.first.calls) > len(requests))

        assert deployment.judge(deployment.request())["type"] == "accepted"
        assert len(deployment.first.calls) == len(requests) + 2


def test_replays_book_no_departure_that_a_live_request_would_wait_for():
    pace = Pace(max_concurrency=256, requests_per_minute=60)
    assert pace.room_for_replays(now=100, under_way=0) == 1
    pace.book(100)
    assert [pace.room_for_replays(now, under_way=1) for now in (100.5, 101)] == [0, 1]
