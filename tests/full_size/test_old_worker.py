"""The last release on a migrated ledger. OLD_RELEASE names a checkout of its source."""

import copy
import os
import threading
from collections import Counter
from pathlib import Path

import pytest

from harness.deployment import Deployment, eventually

OLD_RELEASE = os.environ.get("OLD_RELEASE")
pytestmark = pytest.mark.skipif(not OLD_RELEASE, reason="OLD_RELEASE is not set")

NEWER = "was migrated by a newer Tallygate"


@pytest.fixture
def new(services, tmp_path):
    """Not migrated."""
    with Deployment(services, tmp_path) as deployment:
        deployment.settings["policies"]["refunds"] |= {
            "operations": ["sum", "rate"],
            "rates": ["2"],
        }
        yield deployment


@pytest.fixture
def old(new):
    """The same deployment, with its commands and workers run from the old source."""
    folders = [Path(OLD_RELEASE).resolve() / name for name in ("contracts", "worker", "sql", "ops")]
    assert all(folder.is_dir() for folder in folders)
    old = copy.copy(new)
    old.environment = new.environment | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    old.run("migrate")
    return old


def migrate(new):
    before = new.sql("select from migrations")
    new.run("migrate")
    assert len(new.sql("select from migrations")) > len(before)


def test_it_does_not_start_and_its_commands_change_nothing(old, new):
    worker = old.start_worker()
    held = new.judge(new.request(expected="1"))
    worker.stop()
    migrate(new)
    new.send(new.request())

    worker = old.start_worker(ready=False)

    assert worker.process.wait(60) == 1
    assert NEWER in worker.log_path.read_text()
    approve = "holds", "approve", held["request_id"], "--rows", "mug", "--note", "Seen."
    for command in ((*approve, "--override", "reconciliation_break"), ("migrate",), ("recover",)):
        assert NEWER in old.run(*command, status=1).stderr
    assert len(new.sql("select from requests")) == len(new.sql("select from decisions")) == 1


@pytest.mark.timeout(600)
def test_it_runs_through_migrate_under_load_and_beside_a_new_worker(old, new):
    """Each document is asked for twice, under two ids, and each request is sent twice."""
    for endpoint in new.endpoints:
        endpoint.keeps_calls = False
    documents, sent, enough = new.requests(30_000), [], threading.Event()

    def load():
        while documents and not enough.wait(0.05):
            batch = [documents.pop() for _ in range(10)]
            batch += [each | {"request_id": f"rival-{each['request_id']}"} for each in batch]
            new.send(*batch, *batch)
            sent.extend(batch)

    def decides_more(worker):
        before = worker.metric("tallygate_decisions_total")
        eventually(lambda: worker.metric("tallygate_decisions_total") > before + 500)

    old_worker = old.start_worker()
    sender = threading.Thread(target=load)
    sender.start()
    try:
        decides_more(old_worker)
        migrate(new)
        decides_more(old_worker)
        new_worker = new.start_worker()
        decides_more(new_worker)
        decides_more(old_worker)
        assert old_worker.stop() == 0
        decides_more(new_worker)
    finally:
        enough.set()
        sender.join()

    events = new.settle()
    assert Counter(e["request_id"] for e in events) == {each["request_id"]: 1 for each in sent}
    assert Counter((e["document_id"], e.get("reason") or e["value"]) for e in events) == {
        (each["document_id"], outcome): 1
        for each in sent
        for outcome in ("64.90", "already_counted")
    }
    troubles = [entry for w in new.workers for entry in w.logs() if entry["level"] != "info"]
    print(f"{len(sent):,} requests; warnings and errors: {troubles}")
    assert not [entry for entry in troubles if entry["level"] == "error"]
    new.run("audit")


def test_what_it_decides_by_its_own_rules_after_migrate_passes_audit(old, new):
    old.start_worker()
    migrate(new)
    rate = {"percent": "2", "rounding": "up", "places": 0}

    assert new.judge(new.request(operation="rate", rate=rate))["value"] == "2.00"

    new.run("audit")


def test_it_refuses_a_request_that_leaves_the_rounding_to_the_policy(old, new):
    worker = old.start_worker()
    migrate(new)
    request = new.request(operation="rate", rate={"percent": "2"})

    assert new.judge(request)["reason"] == "invalid_request"

    worker.stop()
    new.start_worker()
    assert new.judge(request)["value"] == "1.30"
    new.run("audit")
