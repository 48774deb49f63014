"""Audit names every record that was tampered with, and no other."""

import json
import threading

import confluent_kafka
import pytest

from harness.deployment import Deployment
from harness.operating import ANN, BOB, Desk
from tallygate_ops.operators import erasure, replay
from tallygate_ops.operators.damage import Damaged
from tallygate_ops.operators.history import load_history
from tallygate_ops.operators.queue import list_holds
from tallygate_ops.operators.transcripts import load_transcripts
from tallygate_ops.recovery.rebuilding import Consent, recover
from tallygate_worker.ledger.search import Filter

pytestmark = pytest.mark.xdist_group("audit")


def change(table, column, old, new):
    return (
        f"update {table} set {column} = replace({column}, '{old}', '{new}') where request_id = $1"
    )


def assign(table, assignment):
    return f"update {table} set {assignment} where request_id = $1"


def delete(table, condition="true"):
    return f"delete from {table} where request_id = $1 and {condition}"


# By name: what became of the request, what is then done to it, the problem and part of its detail.
TAMPERING = {
    "value": ("accepted", change("decisions", "event", "64.90", "94.90"), "altered", "not 64.90"),
    "evidence": (
        "accepted",
        change("decisions", "evidence", "25.00", "9"),
        "altered",
        "gives held",
    ),
    "garbled": ("accepted", change("decisions", "evidence", "rows", "x"), "altered", "be read"),
    "question": ("accepted", change("requests", "body", "owed", "due"), "altered", "its hash"),
    "detail": ("held", change("decisions", "event", "differ", "agree"), "altered", "the ledger's"),
    "reason": ("held", change("decisions", "reason", "dis", ""), "altered", "whose reason"),
    "blanked": (
        "accepted",
        "update decisions set evidence = null where request_id = $1",
        "altered",
        "never erased",
    ),
    "decision": ("accepted", delete("decisions"), "missing", "not in the ledger"),
    "request": ("accepted", delete("requests"), "missing", "could pay again"),
    "unspent": ("accepted", delete("spent_rows", "row_id = 'mug'"), "missing", "in its name: mug"),
    "dequeued": ("held", delete("holds"), "missing", "not pending, held or closed"),
    "reopened": (
        "accepted",
        "insert into pending (request_id, ready_at) values ($1, 'infinity')",
        "doubled",
        "both pending and accepted",
    ),
    "unsigned": ("approved", delete("actions"), "altered", "no operator is recorded"),
    "alone": ("approved", delete("actions", "action = 'propose'"), "altered", "second operator"),
    "override": (
        "approved",
        change("actions", "details", "reconciliation_break", "none"),
        "altered",
        "nobody overrode",
    ),
    "rejecter": ("rejected", delete("actions"), "altered", "no operator is recorded"),
    "renamed": ("rejected", assign("actions", "operator = 'eve'"), "altered", "not name eve"),
    "approver": ("approved", change("actions", "operator", "bob", "eve"), "altered", "ann,eve"),
    "amount": ("approved", change("actions", "details", "25.00", "2"), "altered", "its value"),
    "queued reason": ("held", assign("holds", "reason = 'model_error'"), "altered", "s reason"),
    "queued policy": ("held", assign("holds", "policy = 'own'"), "altered", "s policy"),
    "queued document": ("held", assign("holds", "document_id = 'x'"), "altered", "s document_id"),
    "queued version": ("held", assign("holds", "pipeline_version = 'x'"), "altered", "s pipeline"),
    "queued time": ("held", assign("holds", "held_at = now()"), "altered", "s held_at"),
    "proposer": ("held", assign("holds", "proposed_by = 'eve'"), "altered", "no such proposal"),
    "moved": ("held", assign("requests", "policy = 'own'"), "altered", "not its request's"),
    "cut evidence": ("held", assign("decisions", "evidence = '{'"), "altered", "be read"),
    "cut body": ("held", assign("requests", "body = '{'"), "altered", "its hash"),
    "cut event": ("held", assign("decisions", "event = '{'"), "altered", "be read"),
    "cut action": ("rejected", assign("actions", "details = '[]'"), "altered", "no operator"),
}
# Actions outlive an erasure, and so do the checks on them.
TAMPERING |= {
    f"erased {name}": TAMPERING[name]
    for name in ("unsigned", "alone", "approver", "amount", "rejecter", "renamed")
}
# What is said to an operator who looks at the request.
INCONSISTENT = {
    "dequeued": "dequeued is not pending, held or closed",
    "reopened": "reopened is both pending and accepted",
    "request": "request has decisions but no request",
    "garbled": "the evidence of garbled at attempt 1 cannot be read",
    "cut evidence": "the evidence of cut evidence at attempt 1 cannot be read",
    "cut body": "the text of cut body cannot be read",
    "cut event": "an event of cut event cannot be read",
    "cut action": "an action on cut action cannot be read",
    "twice": "a reply or the pipeline of twice cannot be read",
}


async def complaints(config, ledger, dequeued_document):
    async def show(request_id):
        await load_transcripts(ledger, await load_history(ledger, request_id))

    said = {}
    for name, job in {name: show(name) for name in INCONSISTENT}.items() | {
        ("replay", replay.plan_ids(ledger, ["dequeued"])),
        ("erase", erasure.erase_document(config, ledger, dequeued_document, ANN)),
    }:
        try:
            await job
        except Damaged as error:
            said[name] = str(error)
    return said


@pytest.fixture(scope="module")
def audited(services, tmp_path_factory):
    """Audits under load, then with events unpublished, and then once the damage is done."""
    with Deployment(services, tmp_path_factory.mktemp("audit")) as deployment:
        policy = deployment.settings["policies"]["refunds"]
        policy["approvals"] = 2
        deployment.settings["policies"]["own"] = policy | {"instructions": "Its own pipeline."}
        worker = deployment.migrate().start_worker()
        desk, results = Desk(deployment), {}

        stop, traffic = threading.Event(), deployment.requests(2000)

        def keep_sending():
            while traffic and not stop.wait(0.02):
                deployment.send(traffic.pop(), b"not a request")

        sender = threading.Thread(target=keep_sending)
        sender.start()
        deployment.wait_for_events(2)
        results["under load"] = [desk.audit() for _ in range(3)]
        stop.set()
        sender.join()

        for name in ("twice", "unsent"):
            desk.hold(request_id=name)
        deployment.judge(deployment.request(request_id="pipeline", policy="own"))
        for name, (fate, *_) in TAMPERING.items():
            if fate == "accepted":
                deployment.judge(deployment.request(request_id=name))
            else:
                desk.hold(request_id=name, expected="1")
        deployment.settle()
        worker.stop()
        for name, (fate, *_) in TAMPERING.items():
            if fate == "approved":
                desk.approve(name, ["mug"], overrides=["reconciliation_break"])
                desk.approve(name, ["mug"], overrides=["reconciliation_break"], by=BOB)
            elif fate == "rejected":
                desk.reject(name)
        desk.reject("unsent")
        results["unpublished"] = desk.audit()
        results["status"] = deployment.run("status").stdout
        for name in TAMPERING:
            if name.startswith("erased"):
                document = desk.history(name).stored.document_id
                desk.run(lambda db, d=document: erasure.erase_document(desk.config, db, d, ANN))
                assert desk.history(name).request is None
        dequeued = desk.history("dequeued").stored.document_id

        for name, (_, statement, *_) in TAMPERING.items():
            deployment.sql(statement, name)
        deployment.sql("delete from outbox where key = 'unsent'")
        deployment.sql("update pipelines set contents = replace(contents, 'Its own', 'Another')")
        [twice] = [record for record, event in deployment.records if event["request_id"] == "twice"]
        forged = deployment.events("value")[0] | {"request_id": "forged"}
        producer = confluent_kafka.Producer({"bootstrap.servers": deployment.bootstrap_servers})
        producer.produce(twice.topic(), twice.value(), twice.key())
        producer.produce(f"{deployment.name}.accepted", json.dumps(forged), "forged")
        producer.produce(f"{deployment.name}.accepted", b"\xff")
        assert producer.flush(60) == 0
        *results["findings"], _ = deployment.run_json("audit", status=1)

        deployment.sql(assign("calls", "calls = '{'"), "twice")
        results["said"] = desk.run(lambda ledger: complaints(desk.config, ledger, dequeued))
        results["queue"] = desk.run(lambda ledger: list_holds(ledger, Filter(), limit=99))

        [(old,)] = deployment.sql("select ledger_id from batches")
        deployment.settings["postgres"]["schema"] += "_new"
        desk = Desk(deployment.migrate())
        desk.run(lambda ledger: recover(desk.config, ledger, ANN, Consent(old, accept_gaps=True)))
        results["rebuilt"] = desk.audit()[0], {name: desk.history(name) for name in TAMPERING}
        return results


def test_workers_at_work_raise_no_alarm(audited):
    assert [findings for findings, _ in audited["under load"]] == [[], [], []]
    assert audited["under load"][-1][1].derived > 0


def test_events_that_wait_in_the_outbox_raise_no_alarm(audited):
    findings, totals = audited["unpublished"]

    assert findings == []
    assert totals.unpublished == 1 + sum(
        fate in ("approved", "rejected") for fate, *_ in TAMPERING.values()
    )
    assert totals.derived == totals.decisions
    assert totals.published + totals.unpublished == totals.decisions + totals.refusals


EXPECTED = {name: tampering[2:] for name, tampering in TAMPERING.items()} | {
    "twice": ("doubled", "on the topics 2 times"),
    "unsent": ("missing", "on no topic"),
    "forged": ("missing", "not in the ledger"),
    "pipeline": ("altered", "gone or altered"),
    None: ("altered", "is no event"),
}


@pytest.mark.parametrize("request_id", EXPECTED)
def test_a_damaged_record_is_named(audited, request_id):
    problem, detail = EXPECTED[request_id]

    found = [each for each in audited["findings"] if each["request_id"] == request_id]

    assert any(each["problem"] == problem and detail in each["detail"] for each in found), found


def test_no_other_record_is_named(audited):
    assert {finding["request_id"] for finding in audited["findings"]} == set(EXPECTED)


def test_an_operator_who_meets_damage_is_told_to_audit(audited):
    causes = INCONSISTENT | dict.fromkeys(("replay", "erase"), INCONSISTENT["dequeued"])

    assert audited["said"] == {
        name: f"The ledger is inconsistent: {cause}. Run `tallygate audit`."
        for name, cause in causes.items()
    }


def test_an_unreadable_hold_does_not_hide_the_queue(audited):
    details = {hold.request_id: hold.detail for hold in audited["queue"]}

    assert "cannot be read" in details["cut event"]
    assert "differ" in details["twice"]


def test_status_says_that_nothing_happens_without_a_worker(audited):
    assert "nothing is being judged or published. Run `tallygate doctor`" in audited["status"]


def test_a_rebuild_in_a_new_schema_leaves_only_the_damage_to_the_topics(audited):
    findings, stories = audited["rebuilt"]

    assert {finding.request_id for finding in findings} == {"twice", None}
    assert stories["value"].steps[-1].event.value == "64.90"
    # The approvals and rejections were never published.
    assert {name: history.state for name, history in stories.items()} == {
        name: "accepted" if fate == "accepted" else "held" for name, (fate, *_) in TAMPERING.items()
    }
