"""A ledger and topics that 0.1.0 wrote open whole. `make_fixture.py` says what is in them.

The tests share one deployment. Those that need it without a worker come first.
"""

import copy
import hashlib
import json
from collections import Counter

import pytest

from harness.commands import invoke
from harness.deployment import eventually

pytestmark = pytest.mark.xdist_group("upgrade")

SIGNED = "--note", "Seen."


@pytest.fixture(scope="module")
def migrated(restored, release):
    policies = copy.deepcopy(release.manifest["policies"])
    policies["refunds"]["review_above"]["EUR"] = "500"  # As the changelog asks.
    restored.settings["policies"] = policies
    restored.run("migrate")
    return restored


@pytest.fixture
def no_worker_yet(migrated):
    assert not migrated.workers
    return migrated


@pytest.fixture(scope="module")
def running(migrated):
    migrated.start_worker()
    migrated.wait_for_events(1, "unread")
    migrated.wait_for_rows("select from pending having count(*) = 1")
    return migrated


def printed(deployment, *command):
    return [json.loads(line) for line in invoke(deployment, *command, "--json").stdout.splitlines()]


def approve(deployment, request_id, rows, *options, by="bob", status=0):
    command = "holds", "approve", request_id, "--rows", rows, "--operator", by
    return invoke(deployment, *command, *SIGNED, *options, status=status).output


def final_event(deployment, request_id):
    statement = "select event from decisions where request_id = $1 and type <> 'held'"
    [(event,)] = deployment.sql(statement, request_id)
    return json.loads(event)


def sent(release, request_id):
    [row] = [row for row in release.rows("requests") if row["request_id"] == request_id]
    return json.loads(row["body"])


def outcomes(deployment, request_id, how_many):
    """Of its decisions on the topics, in order."""

    def decisions():
        return [event for event in deployment.events(request_id) if event["type"] != "refused"]

    eventually(lambda: len(decisions()) >= how_many)
    in_order = sorted(decisions(), key=lambda event: (event["attempt"], event["type"] != "held"))
    return [event.get("reason") or event["value"] for event in in_order]


def settle(deployment):
    """Like `Deployment.settle`, which would wait for the paused request too."""
    for partition in range(deployment.settings["kafka"]["partitions"]):
        deployment.send(last := deployment.request(), partition=partition)
        deployment.wait_for_events(1, last["request_id"])
    deployment.wait_for_rows("select where not exists (table outbox)")
    [(written,)] = deployment.sql(
        "select (select count(*) from decisions) + (select count(*) from refusals)"
    )
    return deployment.wait_for_events(written)


def test_released_migrations_are_never_edited(release):
    hashes = {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in release.migration_files()}
    assert hashes == release.manifest["migrations"]


# Before a new worker has started


def test_migrating_keeps_every_record_and_audit_derives_them_again(no_worker_yet, release):
    for table in ("requests", "decisions", "holds", "spent_rows", "refusals", "actions", "calls"):
        columns = ", ".join(f'"{column}"' for column in release.rows(table)[0])
        [(differing,)] = no_worker_yet.sql(
            f"""with saved as (select {columns} from json_populate_recordset(null::{table}, $1)),
                     kept as (select {columns} from {table})
                select count(*) from ((table saved except table kept)
                                      union all (table kept except table saved)) differing""",
            json.dumps(release.rows(table)),
        )
        assert differing == 0, table

    [totals] = printed(no_worker_yet, "audit")
    decisions = len(release.rows("decisions"))
    assert totals == {
        "decisions": decisions,
        "derived": decisions - 1,
        "erased": 1,
        "recovered": 0,
        "refusals": 2,
        "published": len(release.records("accepted") + release.records("holds")),
        "unpublished": 2,
        "findings": 0,
    }


def test_the_queues_list_what_was_open(no_worker_yet):
    holds = {hold["request_id"]: hold["reason"] for hold in printed(no_worker_yet, "holds", "list")}
    assert holds == {
        "counted": "already_counted",
        "unknown-policy": "unknown_policy",
        "no-rows": "no_source_rows",
        "malformed": "malformed_claim",
        "rate-held": "reconciliation_break",
        "disagreed": "disagreement",
        "held-twice": "disagreement",
        "proposed": "needs_review",
        "proposed-too": "needs_review",
        "unproposed": "needs_review",
        "too-dear": "out_of_bounds",
    }
    waiting = {each["request_id"] for each in printed(no_worker_yet, "waiting")}
    assert waiting == {"waiting", "waiting-rounded-up", "paused", "replayed"}
    refused = {each["reason"] for each in printed(no_worker_yet, "refusals", "list")}
    assert refused == {"invalid_request", "request_conflict"}


def test_the_rules_are_those_of_the_gates_last_decision_and_not_a_looser_operators(no_worker_yet):
    [(gates,)] = no_worker_yet.sql(
        "select pipeline_version from holds where request_id = 'too-dear'"
    )
    assert final_event(no_worker_yet, "loosely-approved")["pipeline_version"] != gates

    assert "bounds, 0 to 5000" in approve(no_worker_yet, "too-dear", "sofa,rug", status=1)
    assert "Proposed 64.90" in approve(no_worker_yet, "unproposed", "kettle,mug")
    assert "already proposed" in approve(no_worker_yet, "proposed", "kettle,mug", by="ann")
    assert "Accepted" in approve(no_worker_yet, "proposed", "kettle,mug")

    event = final_event(no_worker_yet, "proposed")
    assert (event["decided_by"], event["pipeline_version"]) == ("operator:ann,bob", gates)


def test_a_policy_that_todays_file_could_not_have_still_rules(no_worker_yet):
    assert "already_counted" in approve(no_worker_yet, "counted", "kettle", status=1)
    assert "Accepted disagreed: 64.90 USD" in approve(no_worker_yet, "disagreed", "kettle,mug")


# With a new worker


def test_waiting_requests_are_decided(running):
    assert outcomes(running, "waiting", 1) == outcomes(running, "unread", 1) == ["64.90"]
    assert outcomes(running, "replayed", 2) == ["no_source_rows", "64.90"]
    assert outcomes(running, "waiting-rounded-up", 1) == ["not_allowed"]


def test_a_paused_request_waits_until_its_policy_is_resumed(running):
    assert not running.sql("select from decisions where request_id = 'paused'")
    invoke(running, "resume", "credits")
    assert outcomes(running, "paused", 1) == ["64.90"]


def test_each_event_is_on_the_topics_once_and_byte_for_byte(running, release):
    events = settle(running)
    assert set(Counter(event["event_id"] for event in events).values()) == {1}

    published = {record.value(): record for record, _ in running.records}
    assert [row["type"] for row in release.rows("outbox")] == ["rejected", "accepted"]
    for row, topic in zip(release.rows("outbox"), ("holds", "accepted"), strict=True):
        record = published[row["event"].encode()]
        assert record.topic() == f"{running.name}.{topic}"
        assert record.key() == bytes.fromhex(row["key"].removeprefix("\\x"))
        headers = {"type": row["type"], "schema_version": "1", "traceparent": row["traceparent"]}
        assert {key: value.decode() for key, value in record.headers()} == headers


def test_a_requests_new_events_go_to_the_partition_of_its_old_ones(running, release):
    old = [r["partition"] for r in release.records("holds") if r["key"] == "unpublished-rejection"]
    running.wait_for_events(2, "unpublished-rejection")
    now = [r.partition() for r, _ in running.records if r.key() == b"unpublished-rejection"]
    assert now == old * 2


@pytest.mark.parametrize("paid", ["paid", "difference", "overridden", "loosely-approved"])
def test_paid_rows_stay_paid(running, release, paid):
    again = sent(release, paid) | {"request_id": f"{paid}-again", "limit": None}
    event = running.judge(again | {"question": f"Once more for {paid}: what is r3?"})
    assert event["reason"] == "already_counted"
    assert f"request {paid} already" in event["detail"]


def test_resends_are_duplicates_and_other_content_is_refused(running, release):
    def refusals():
        return Counter(e["request_id"] for e in settle(running) if e["type"] == "refused")

    before = refusals()
    records = {record["key"]: record["value"] for record in release.records("requests")}
    del records["junk"]
    requests = [json.loads(value) for value in records.values()]
    [worker] = running.workers
    duplicates = worker.metric('tallygate_records_total{outcome="duplicate"}')

    running.send(*requests)
    assert refusals() == before
    counted = worker.metric('tallygate_records_total{outcome="duplicate"}')
    assert counted == duplicates + len(requests)

    running.send(*(request | {"context": "A correction."} for request in requests))
    assert refusals() - before == Counter(list(records))


def test_a_proposal_is_seconded(running):
    assert "Accepted" in approve(running, "proposed-too", "kettle,mug")
    assert final_event(running, "proposed-too")["decided_by"] == "operator:ann,bob"
    assert outcomes(running, "proposed-too", 2) == ["needs_review", "64.90"]


def test_an_old_hold_is_not_approved_at_a_rounding_that_the_policy_does_not_name(running):
    override = "--override", "reconciliation_break"
    assert "half_up" in approve(running, "rate-held", "kettle,mug", *override, status=1)


def test_a_replay_takes_the_releases_answers_from_the_cache(running, release):
    invoke(running, "holds", "replay", "held-twice", "--wait")
    assert outcomes(running, "held-twice", 3) == ["disagreement"] * 3
    question = sent(release, "held-twice")["question"]
    assert not any(endpoint.asked(question) for endpoint in running.endpoints)


def test_prompts_and_replies_are_shown_as_the_release_showed_them(running, release):
    def transcripts(text):
        return text[text.index("Attempt 1: system prompt") :]

    saved = {path.stem: path.read_text("utf-8") for path in (release.folder / "shown").iterdir()}
    assert "rounded up to 0 decimal places" in saved["rounded-up"]
    for request_id, then in saved.items():
        now = invoke(running, "holds", "show", request_id, "--prompts", "--replies").stdout
        assert transcripts(now).partition("\nAttempt 3: ")[0] == transcripts(then), request_id


def test_an_erased_document_stays_erased(running, release):
    [erased] = [json.loads(r["value"]) for r in release.records("requests") if r["key"] == "erased"]
    assert "Mrs Example" in erased["context"]
    running.send(erased)
    event = running.judge(running.request(None, document_id=erased["document_id"]))
    assert event["reason"] == "source_invalid"
    settle(running)

    assert "were erased at" in invoke(running, "holds", "show", "erased", "--prompts").stdout
    for (table,) in running.sql(
        "select tablename from pg_tables where schemaname = $1", running.name
    ):
        assert not running.sql(f"select from {table} t where t::text like '%Mrs Example%'"), table


def test_old_and_new_decisions_together_pass_audit(running, release):
    settle(running)
    [totals] = printed(running, "audit")
    assert totals["derived"] == totals["decisions"] - 1 > len(release.rows("decisions"))
