"""Each alert fires on its trouble and stays quiet on the nearest thing that is no trouble."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ALERTS = Path(__file__).parents[2] / "ops/deploy/monitoring/alerts.yml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
WORKER = {"in_flight": "0x300"}
ACCEPTED, HELD = (f'decisions_total{{policy="p",type="{type_}"}}' for type_ in ("accepted", "held"))
COMPLETE, FAILED = (f'model_calls_total{{model="m",outcome="{o}"}}' for o in ("complete", "x"))

# Alert: the minute to look, series that must fire it, and then sets of series that must not.
# Samples are a minute apart; `5+2x10` starts at 5 and adds 2 ten times.
CASES = {
    "NoWorker": (10, {"in_flight": "0x3 stale"}, WORKER, {"in_flight": "0x8 stale 0x5"}),
    "Waiting": (
        10,
        {'waiting{service="postgres"}': "0x2 1x10"},
        {'waiting{service="postgres"}': "0x6 1x3"},
    ),
    "OutboxStuck": (10, {"outbox_oldest_seconds": "0+60x10"}, {"outbox_oldest_seconds": "0x9 90"}),
    "RecordsExpired": (
        70,
        {"records_expired_total": "_x60 7x10"},
        {"records_expired_total": "0x70"},
        {"records_expired_total": "7x70"},
    ),
    "RequestStuck": (
        25,
        {"pending_oldest_seconds": "0+60x25"},
        {"pending_oldest_seconds": "120x25"},
    ),
    "BacklogNotShrinking": (
        30,
        {"kafka_backlog": "2000+10x30"},
        {"kafka_backlog": "90000-1000x30"},
        {"kafka_backlog": "6x30"},
    ),
    "InternalErrors": (
        20,
        {"internal_errors_total": "0x15 1x5"},
        {"internal_errors_total": "0 1x20"},
    ),
    "RecordsRefused": (
        10,
        {'records_total{outcome="request_conflict"}': "0x5 1x5"},
        {'records_total{outcome="duplicate"}': "0+9x10"},
    ),
    "ManyHolds": (
        40,
        {ACCEPTED: "0+2x40", HELD: "0+1x40"},
        {ACCEPTED: "0+9x40", HELD: "0+1x40"},
        {ACCEPTED: "0x40", HELD: "0x20 3x20"},
    ),
    "HoldsAging": (10, {"holds_oldest_seconds": "90000x10"}, {"holds_oldest_seconds": "80000x10"}),
    "ModelFailing": (
        30,
        {COMPLETE: "0+6x30", FAILED: "0+3x30"},
        {COMPLETE: "0+60x30", FAILED: "0+3x30"},
        {COMPLETE: "0x30", FAILED: "0+1x30"},
    ),
    "PolicyPaused": (250, {"paused_policies": "1x250"}, {"paused_policies": "0x150 1x100"}),
    "ConfigError": (10, {"config_error": "1x10"}, {"config_error": "0x5 1 0x4"}),
    "GaugesMissing": (
        15,
        WORKER | {"outbox_size": "0x15"},
        WORKER | {"outbox_size": "0x15", "kafka_backlog": "0x15"},
    ),
}


def case(alert, minute, series, *, fires):
    inputs = [
        {"series": f'tallygate_{name}{{job="t",{labels or "}"}', "values": values}
        for key, values in series.items()
        for name, _, labels in [key.partition("{")]
    ]
    firing = f'count(ALERTS{{alertname="Tallygate{alert}",alertstate="firing"}})'
    expected = [{"labels": "{}", "value": 1}] if fires else []
    check = {"expr": firing, "eval_time": f"{minute}m", "exp_samples": expected}
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}


def test_every_alert_has_a_case():
    assert {rule["alert"] for rule in RULES} == {f"Tallygate{alert}" for alert in CASES}


@pytest.mark.skipif(
    not shutil.which("promtool") and not os.environ.get("CI"),
    reason="needs promtool, which conda-forge lacks: apt install prometheus",
)
def test_alerts_fire_and_stay_quiet_when_they_should(tmp_path):
    tests = [
        case(alert, minute, series, fires=number == 0)
        for alert, (minute, *every) in CASES.items()
        for number, series in enumerate(every)
    ]
    path = tmp_path / "cases.yml"
    path.write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))

    done = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
