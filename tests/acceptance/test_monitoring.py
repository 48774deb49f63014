"""The gauges, and the dashboard and alerts against a real Prometheus that scrapes a real worker."""

import json
import re
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import tallygate_sql
from harness.deployment import Deployment, eventually
from harness.endpoints import error
from harness.prometheus import run_prometheus, selectors
from tallygate_worker.ledger.queries import statement

ROOT = Path(__file__).parents[2]
MONITORING = ROOT / "ops/deploy/monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
QUERIES = [
    target["expr"].replace("$job", "tallygate").replace("$__rate_interval", "1m")
    for panel in PANELS
    for target in panel["targets"]
]

pytestmark = pytest.mark.xdist_group("monitoring")


def samples(worker):
    families = text_string_to_metric_families(worker.get("/metrics")[1])
    return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}


def gauge(worker, name):
    return samples(worker).get((f"tallygate_{name}",))


@pytest.fixture(scope="module")
def watched(services, tmp_path_factory):
    """A worker that has done a little of everything, and what it served before it had."""
    directory = tmp_path_factory.mktemp("monitoring")
    with Deployment(services, directory) as deployment:
        deployment.settings["worker"]["max_in_flight"] = 2
        deployment.settings["models"][0]["prices"] = {"input": "1", "output": "2"}
        worker = deployment.migrate().start_worker()
        at_start = samples(worker)
        port = worker.logs("starting")[0]["http_port"]
        with run_prometheus(directory, port=port, rules=MONITORING / "alerts.yml") as prometheus:
            eventually(lambda: prometheus.values("tallygate_kafka_backlog"))
            deployment.judge(deployment.request())
            deployment.judge(deployment.request(expected="1.00"))
            yield deployment, worker, prometheus, at_start


def test_series_exist_before_anything_has_happened(watched):
    at_start = watched[3]
    assert at_start["tallygate_decisions_total", "disagreement", "held", "refunds"] == 0
    assert at_start["tallygate_records_total", "request_conflict"] == 0
    assert at_start["tallygate_model_calls_total", "beta", "throttled"] == 0
    assert at_start["tallygate_waiting", "model alpha"] == 0


def test_every_query_of_the_dashboard_draws_something(watched):
    prometheus = watched[2]
    for query in QUERIES:
        eventually(lambda query=query: prometheus.values(query))
    cost = next(query for query in QUERIES if "cost" in query)
    eventually(lambda: max(prometheus.values(cost)) > 0)


def test_every_rule_evaluates_and_reads_series_that_exist(watched):
    prometheus = watched[2]
    for rule in RULES:
        prometheus.values(rule["expr"])
        for selector in selectors(rule["expr"]):
            assert prometheus.values(selector), selector
    eventually(lambda: not prometheus.alerts())
    [group] = prometheus.get("rules")["groups"]
    assert [rule["health"] for rule in group["rules"]] == ["ok"] * len(RULES)


def test_every_metric_is_on_the_dashboard_and_in_the_manual(watched):
    served = re.findall(r"^# TYPE (tallygate_\w+)", watched[1].get("/metrics")[1], re.MULTILINE)
    manual = (ROOT / "docs/monitoring.md").read_text()

    assert served
    assert [name for name in served if name not in " ".join(QUERIES)] == []
    assert [name for name in served + [r["alert"] for r in RULES] if name not in manual] == []


def test_an_outage_shows_in_the_gauges_and_the_alerts_and_then_clears(watched):
    deployment, worker, prometheus, _ = watched
    working, deployment.first.script = deployment.first.script, lambda _: error(401)
    deployment.sql("update holds set held_at = now() - interval '2 days'")
    deployment.send(*deployment.requests(7))

    eventually(lambda: (gauge(worker, "pending_size"), gauge(worker, "kafka_backlog")) == (2, 5))
    deployment.sql("update pending set since = now() - interval '1 hour'")
    expected = {"TallygateWaiting", "TallygateRequestStuck", "TallygateHoldsAging"}
    eventually(lambda: prometheus.alerts() >= expected)
    assert eventually(lambda: gauge(worker, "holds_size")) == 1

    deployment.first.script = working
    eventually(lambda: (gauge(worker, "pending_size"), gauge(worker, "kafka_backlog")) == (0, 0))
    eventually(lambda: prometheus.alerts() & expected == {"TallygateHoldsAging"})


def test_a_gauge_that_cannot_be_read_is_absent_and_the_rest_are_served(watched):
    deployment, worker, _, _ = watched
    deployment.sql("begin")
    deployment.sql("lock table holds")
    try:
        eventually(lambda: gauge(worker, "holds_size") is None)
        assert gauge(worker, "in_flight") is not None
    finally:
        deployment.sql("rollback")
    assert eventually(lambda: gauge(worker, "holds_size")) == 1


def test_a_long_queue_is_estimated_and_an_old_event_shows(deployment):
    deployment.sql(
        """insert into holds
               (request_id, attempt, reason, held_at, policy, document_id, pipeline_version)
           select n, 1, 'disagreement', now(), '', '', '' from generate_series(1, 300) n"""
    )
    deployment.sql("insert into outbox (queued_at, type, event) values ('2020-01-01', 'held', '')")
    deployment.sql("analyze holds")
    query = statement(tallygate_sql.queries(deployment.name)["queue_gauges"]).text

    gauges = {name: (size, age_s) for name, size, age_s in deployment.sql(query, 100)}

    assert gauges["pending"] == (0, 0)
    assert gauges["holds"][0] == 300
    assert gauges["outbox"][0] == 1 and gauges["outbox"][1] > 10**8
