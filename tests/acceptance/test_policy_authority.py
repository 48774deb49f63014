"""The workers' policy rules: over an operator's file, over a request, and once it is edited."""

import copy
import signal

import pytest

from harness.commands import invoke
from harness.deployment import Deployment, eventually
from harness.operating import Desk

DEAR = [("sofa", "Sofa", "8000"), ("lamp", "Lamp", "10"), ("rug", "Rug", "1000")]
LAX = {"refunds": {"bounds": {"USD": ["0", "99999"]}, "rows": "reusable"}}


def with_a_file_of_its_own(deployment, **sections):
    """The same deployment, for an operator or a worker whose file differs."""
    other = copy.copy(deployment)
    other.config_path = deployment.config_path.with_name(f"other-{len(deployment.workers)}.toml")
    other.settings = copy.deepcopy(deployment.settings) | sections
    return other


def approve(deployment, request, rows, *options, status=1):
    command = "holds", "approve", request["request_id"], "--rows", rows, "--note", "Seen."
    return invoke(deployment, *command, *options, status=status).output


def edit(deployment, worker, **changes):
    before = len(worker.logs("reloaded"))
    deployment.settings["policies"]["refunds"] |= changes
    deployment.write_config()
    return worker.wait_for_log("reloaded", more_than=before)[-1]["policies"]["refunds"]


@pytest.mark.parametrize("policies", [LAX, {}, {"refunds": {"bounds": "no longer valid"}}])
def test_an_operators_own_policies_change_nothing(deployment, policies):
    worker = deployment.start_worker()
    paid = deployment.request()
    again = paid | {"request_id": "again"}
    dear = deployment.request(DEAR)
    reasons = [deployment.judge(each).get("reason") for each in (paid, again, dear)]
    assert reasons == [None, "already_counted", "out_of_bounds"]
    operator = with_a_file_of_its_own(deployment, policies=policies, models=[])

    for _ in ("while the worker runs", "and when it was the last to run"):
        assert "already_counted" in approve(operator, again, "kettle,mug")
        assert "outside the policy's bounds, 0 to 5000" in approve(operator, dear, "sofa,rug")
        worker.stop()

    assert "Accepted" in approve(operator, again, "toaster", status=0)
    assert len(deployment.sql("select from spent_rows")) == 3
    assert Desk(deployment).audit()[0] == []


def test_an_approval_satisfies_every_live_worker(deployment):
    strict = copy.deepcopy(deployment.settings["policies"])
    strict["refunds"]["approvals"] = 2
    first = with_a_file_of_its_own(deployment, policies=strict).start_worker()
    assert deployment.judge(dear := deployment.request(DEAR))["reason"] == "out_of_bounds"
    with_a_file_of_its_own(deployment, policies=LAX).start_worker()
    deployment.wait_for_rows("select from live_workers having count(*) = 2")

    assert "Workers differ on the policy refunds" in invoke(deployment, "status").output
    assert "out_of_bounds" in approve(deployment, dear, "sofa,rug")
    assert "Proposed 1000.00" in approve(deployment, dear, "rug", status=0)

    first.stop()
    assert "Accepted" in approve(deployment, dear, "sofa,rug", status=0)
    assert Desk(deployment).audit()[0] == []


def test_an_approval_reads_with_the_workers_query_at_the_operators_address(deployment):
    query = f"select * from {deployment.name}.source_rows where document_id = any($1) order by 6"
    deployment.settings["sources"] = {"Shop": {"query": query, "dsn": deployment.dsn}}
    deployment.settings["policies"]["refunds"]["source"] = "Shop"
    deployment.start_worker()
    deployment.judge(held := deployment.request(expected="1"))
    override = "--override", "reconciliation_break"

    no_address = with_a_file_of_its_own(deployment, sources={}, policies={})
    assert "sources.Shop.dsn" in approve(no_address, held, "mug", *override)

    old = {"Shop": {"query": "select * from a_table_that_is_gone($1)", "dsn": deployment.dsn}}
    outdated = with_a_file_of_its_own(deployment, sources=old)
    assert "Accepted" in approve(outdated, held, "mug", *override, status=0)


def test_a_request_cannot_choose_its_rounding(deployment):
    deployment.settings["policies"]["refunds"] |= {"operations": ["rate"], "rates": ["2"]}
    deployment.start_worker()

    def outcome(**rounding):
        fields = {"operation": "rate", "rate": {"percent": "2", **rounding}, "question": "Of r1?"}
        event = deployment.judge(deployment.request([("fee", "Fee", "0.50")], **fields))
        return event.get("reason") or event["value"]

    assert outcome(rounding="up", places=0) == "not_allowed"
    assert outcome(rounding="half_up", places=2) == outcome() == "0.01"
    shown = invoke(deployment, "holds", "show", "refund-3", "--prompts").output
    assert "half_up" in shown
    assert Desk(deployment).audit()[0] == []


def test_an_edit_applies_to_calls_in_flight_and_loses_none(deployment):
    released = deployment.first.hold_answers()
    worker = deployment.start_worker()
    deployment.send(in_flight := deployment.request())
    deployment.wait_for_call(in_flight)

    version = edit(deployment, worker, bounds={"USD": ["0", "50"]}, instructions="Be brief.")
    released.append(True)

    assert deployment.wait_for_events(1)[0]["reason"] == "out_of_bounds"
    assert [len(endpoint.calls) for endpoint in deployment.endpoints] == [1, 1]
    assert "Be brief." not in invoke(deployment, "holds", "show", "refund-1", "--prompts").output
    assert deployment.judge(deployment.request())["pipeline_version"] == version
    assert "Be brief." in deployment.first.calls[-1].task
    assert Desk(deployment).audit()[0] == []

    old, new = deployment.run_json("policies")
    assert (old["in_force"], new["workers"], new["pipeline_version"]) == (False, 1, version)
    assert new["changed"] == ['bounds: {"USD":["0","5000"]} to {"USD":["0","50"]}', "instructions"]
    assert "now, on 1 worker" in deployment.run("policies").stdout


def test_an_edited_source_is_read_from_then_on(deployment):
    worker = deployment.start_worker()
    assert deployment.judge(deployment.request())["value"] == "64.90"
    deployment.settings["sources"] = {
        "halves": {
            "query": f"""select document_id, row_id, description, amount / 2 as amount, unit
                         from {deployment.name}.source_rows where document_id = any($1)
                         order by position"""
        }
    }
    edit(deployment, worker, source="halves")
    assert deployment.judge(deployment.request())["value"] == "32.45"


@pytest.mark.parametrize("text", ["", "[policies.refunds", '[policies.refunds]\nrows = "reusable"'])
def test_a_broken_file_is_reported_and_changes_nothing(services, tmp_path, text):
    with Deployment(services, tmp_path) as deployment:
        worker = deployment.migrate().start_worker()
        operator = with_a_file_of_its_own(deployment)
        before = deployment.judge(deployment.request())

        deployment.config_path.write_text(text)
        worker.process.send_signal(signal.SIGHUP)

        worker.wait_for_log("the configuration does not load; nothing has changed")
        after = deployment.judge(deployment.request())
        assert (after["type"], after["pipeline_version"]) == (
            "accepted",
            before["pipeline_version"],
        )
        assert worker.metric("tallygate_config_error") == 1
        eventually(lambda: "does not load" in invoke(operator, "status").output)

        deployment.write_config()
        eventually(lambda: worker.metric("tallygate_config_error") == 0)
        assert not worker.logs("reloaded")


def test_a_worker_records_its_policies_again_if_the_ledger_loses_them(deployment):
    deployment.start_worker()
    deployment.sql("with runs as (delete from policy_runs) delete from pipelines")
    deployment.wait_for_rows("select from policy_runs")
    deployment.judge(deployment.request())
    assert Desk(deployment).audit()[0] == []
