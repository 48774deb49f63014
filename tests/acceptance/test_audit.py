"""Audit names every record that was tampered with, and no other."""

import json
import threading

import confluent_kafka
import pytest

from harness.deployment import Deployment
from harness.operating import BOB, Desk

pytestmark = pytest.mark.xdist_group("audit")


def change(table, column, old, new):
    return (
        f"update {table} set {column} = replace({column}, '{old}', '{new}') where request_id = $1"
    )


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
}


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
        return results


def test_workers_at_work_raise_no_alarm(audited):
    assert [findings for findings, _ in audited["under load"]] == [[], [], []]
    assert audited["under load"][-1][1].derived > 0


def test_events_that_wait_in_the_outbox_raise_no_alarm(audited):
    findings, totals = audited["unpublished"]

    assert findings == []
    assert totals.unpublished == 5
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
