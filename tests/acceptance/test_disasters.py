"""A ledger and topics that have different histories halt, and `recover` is the way back."""

import signal
from collections import Counter
from uuid import uuid4

import pytest

from chaos.checker import read_topic
from chaos.proxy import Proxy
from harness.deployment import ORDER, eventually
from harness.disasters import Topics, back_up, restore, with_ledger
from harness.endpoints import Endpoint
from harness.operating import BOB, Desk
from tallygate_ops.audit.walk import audit
from tallygate_ops.cli.history_view import print_history
from tallygate_ops.operators.acting import NotDone, Signature
from tallygate_ops.operators.replay import replay
from tallygate_ops.recovery.rebuilding import Consent, recover
from tallygate_worker.errors import Diverged
from tallygate_worker.ledger.outbox import Batches, Marker
from tallygate_worker.publishing.divergence import compare_histories, divergence

ANN = Signature("ann", "test")


def run_recover(deployment, *, dry_run=False, **consent):
    return with_ledger(
        deployment,
        lambda config, ledger: recover(config, ledger, ANN, Consent(**consent), dry_run=dry_run),
    )


def compare(deployment):
    with_ledger(deployment, lambda config, ledger: compare_histories(ledger, config.kafka))


def clean_audit(deployment):
    findings = []
    totals = with_ledger(deployment, lambda config, ledger: audit(config, ledger, findings.append))
    assert findings == []
    return totals


def replay_hold(deployment, request):
    assert with_ledger(deployment, lambda _, ledger: replay(ledger, [request["request_id"]], ANN))


def stall(deployment, request):
    """Keep a request in flight until the list that this gives is not empty."""
    released = []

    async def answer(call):
        await Endpoint.until(lambda: released)
        return call.claim()

    deployment.script(request["question"], answer)
    return released


def outcomes(events):
    return Counter((e["request_id"], e.get("reason", "accepted")) for e in events)


def once(*pairs):
    return Counter((request and request["request_id"], outcome) for request, outcome in pairs)


def assert_halts(worker, cause):
    assert worker.process.wait(60) == 1
    assert cause in worker.log_path.read_text().splitlines()[-1]


def lose_the_ledger(deployment):
    [(ledger_id,)] = deployment.sql("select ledger_id from batches")
    deployment.sql(f"drop schema {deployment.name} cascade")
    deployment.migrate()
    return ledger_id


def test_a_ledger_restored_under_a_running_worker_pays_nothing_twice(deployment, capsys):
    deployment.settings["policies"]["reports"] = {
        "bounds": {"USD": ["0", "99"]},
        "rows": "reusable",
    }
    early, in_flight, paid, again = deployment.requests(4)
    report = deployment.request(policy="reports")
    replayed, held = deployment.requests(2, rows=None)
    rival = deployment.request(rows=None, document_id=paid["document_id"])
    with Proxy(deployment) as proxy:
        worker = deployment.start_worker()
        desk = Desk(deployment)
        approved = desk.hold()
        released = stall(deployment, in_flight)
        deployment.send(early, replayed, in_flight, partition=0)
        deployment.wait_for_events(3)
        deployment.wait_for_call(in_flight)
        backup = back_up(deployment)

        released.append(True)
        deployment.add_documents({replayed["document_id"]: [(n, n, "1.00") for n in "abc"]})
        replay_hold(deployment, replayed)
        deployment.send(paid, again, report, held, b"junk", partition=0)
        desk.approve(approved, ["mug"])
        before = outcomes(deployment.wait_for_events(11))

        # It cannot publish, so it does not notice, and decides anew all that the ledger forgot.
        # This time the rival gets the rows.
        released = stall(deployment, paid)
        worker.process.send_signal(signal.SIGSTOP)
        with proxy.cut_off(worker, "postgres"):
            for link in proxy.links("postgres"):
                link.cut()
            restore(deployment, backup)
            deployment.sql("update publisher set worker = $1, expires_at = 'infinity'", uuid4())
        worker.process.send_signal(signal.SIGCONT)
        desk.approve(approved, ["kettle"], by=BOB)
        deployment.send(rival, partition=0)
        for request in (rival, again, held):
            deployment.wait_for_rows(
                "select from decisions where request_id = $1", request["request_id"]
            )
        with pytest.raises(NotDone, match="A worker is running"):
            eventually(
                lambda: deployment.sql(
                    "select from workers where seen_at > now() - '1 s'::interval"
                )
            )
            run_recover(deployment)
        deployment.sql("update publisher set expires_at = now()")
        assert_halts(worker, "the database was restored from a backup")
        released.append(True)

        assert run_recover(deployment, dry_run=True).accepted == 6
        with pytest.raises(Diverged, match="ahead of the ledger"):
            compare(deployment)
        [done] = deployment.run_json("recover", "--operator", "ann")
        assert [done[key] for key in ("accepted", "held", "refused", "rows_spent")] == [6, 1, 1, 9]
        assert {r["request_id"] for r in (rival, again, held)} <= set(done["withdrawn"])
        assert run_recover(deployment).accepted == 0
        print_history(desk.history(approved))
        shown = capsys.readouterr().out
        assert f"{approved} was accepted by ann" in shown
        assert "accepted, 25.00 USD" in shown
        assert "bob approve (withdrawn) 1 value 39.90" in " ".join(shown.split())

        deployment.start_worker()
        deployment.send(early, in_flight, paid, again, report, replayed, held)
        replay_hold(deployment, held)
        after = outcomes(deployment.settle())

    assert after == before + once((rival, "already_counted"), (held, "no_source_rows"))
    assert [event["attempt"] for event in deployment.events(held["request_id"])] == [1, 2]
    assert deployment.sql("select from actions where action = 'recover' and operator = 'ann'")
    [(tallied, written)] = deployment.sql(
        "select (select sum(decisions) from tallies), (select count(*) from decisions)"
    )
    assert tallied == written
    assert clean_audit(deployment).recovered == 7


def test_a_lost_ledger_is_rebuilt_even_though_requests_have_expired(deployment):
    topics = Topics(deployment)
    paid, undecided = deployment.requests(2)
    held = deployment.request(rows=None)
    deployment.settings["worker"]["drain_s"] = 0
    worker = deployment.start_worker()
    deployment.send(paid, held)
    deployment.wait_for_events(2)
    topics.expire("requests")
    # The record that was refused comes first to whoever reads partition 0 first.
    released = stall(deployment, undecided)
    deployment.send(undecided, partition=1)
    deployment.wait_for_call(undecided)
    deployment.send(undecided | {"question": "What is owed for r2?"}, partition=0)
    before = outcomes(deployment.wait_for_events(3))
    worker.stop()
    released.append(True)
    lost = lose_the_ledger(deployment)

    # This is also how a second deployment with the same prefix looks.
    with pytest.raises(Diverged, match="two deployments share a topic_prefix"):
        compare(deployment)
    with pytest.raises(NotDone, match=f"--take-over {lost}"):
        run_recover(deployment)
    assert run_recover(deployment, take_over=lost).holds_without_text == 1
    assert deployment.sql("select from pending"), "the record that was not refused has the id"
    deployment.send(held)
    assert run_recover(deployment).holds_without_text == 0

    deployment.add_documents({each["document_id"]: ORDER for each in (paid, undecided, held)})
    rival = paid | {"request_id": "rival"}
    deployment.start_worker()
    deployment.send(paid, paid | {"question": "What is owed for r2?"}, rival)
    replay_hold(deployment, held)

    assert outcomes(deployment.settle()) == before + once(
        (undecided, "accepted"),
        (held, "accepted"),
        (paid, "request_conflict"),
        (rival, "already_counted"),
    )
    assert deployment.events(undecided["request_id"])[-1]["value"] == "64.90"
    assert clean_audit(deployment).recovered == 2

    deployment.workers[-1].stop()
    lost = lose_the_ledger(deployment)
    topics.expire("accepted")
    with pytest.raises(NotDone, match="could pay a second time"):
        run_recover(deployment, take_over=lost)
    topics.delete("marker")
    deployment.migrate()
    with pytest.raises(Diverged, match="The event topics are not empty"):
        compare(deployment)
    run_recover(deployment, accept_gaps=True)
    compare(deployment)


def test_topics_replaced_under_a_running_worker_halt_it_and_are_filled_on_request(deployment):
    def published():
        names = [f"{deployment.name}.{topic}" for topic in ("accepted", "holds")]
        return sorted(
            r[3] for name in names for r in read_topic(deployment.bootstrap_servers, name)
        )

    paid, later = deployment.requests(2)
    worker = deployment.start_worker()
    released = stall(deployment, later)
    deployment.send(paid, deployment.request(rows=None), b"junk", later)
    deployment.wait_for_events(3)
    deployment.wait_for_call(later)
    eventually(lambda: not deployment.sql("select from outbox"))
    before = published()

    Topics(deployment).delete("requests", "accepted", "holds", "marker")
    deployment.migrate()
    released.append(True)
    assert_halts(worker, "another Kafka cluster or topic_prefix, or the topics were deleted")
    assert published() == []

    with pytest.raises(NotDone, match=r"lack 3 events .* --republish"):
        run_recover(deployment)
    assert run_recover(deployment, republish=True).republished == 3
    deployment.start_worker()
    eventually(lambda: not deployment.sql("select from outbox"))

    eventually(lambda: len(published()) >= 4)
    [new] = (Counter(published()) - Counter(before)).elements()
    assert len(published()) == 4
    assert later["request_id"].encode() in new
    assert clean_audit(deployment).derived == 3


LEDGER, FOURTH, FIFTH, OTHER = (uuid4() for _ in range(4))


@pytest.mark.parametrize(
    ("marker", "cause"),
    [
        (Marker(LEDGER, 4, FOURTH), None),
        (Marker(LEDGER, 5, FIFTH), None),
        (None, "Kafka has no marker"),
        (Marker(OTHER, 5, FIFTH), "another ledger"),
        (Marker(LEDGER, 3, OTHER), "behind the ledger"),
        (Marker(LEDGER, 6, OTHER), "ahead of the ledger"),
        (Marker(LEDGER, 4, OTHER), "is not the ledger's"),
        (Marker(LEDGER, 5, OTHER), "is not the ledger's"),
    ],
)
def test_a_marker_must_be_the_ledgers_cleared_or_stamped_batch(marker, cause):
    batches = Batches(LEDGER, 4, FOURTH, 5, FIFTH)
    found = divergence(batches, marker, batches)
    assert cause in found if cause else found is None
