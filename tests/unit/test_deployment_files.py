"""The deployment files agree with the worker that they run."""

from pathlib import Path

import yaml

from tallygate_worker.config import Worker, load_config

DEPLOY = Path(__file__).parents[2] / "ops/deploy"
POD = next(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))["spec"]["template"]["spec"]
SERVICE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["worker"]


def test_the_grace_periods_outlast_the_drain():
    assert POD["terminationGracePeriodSeconds"] >= Worker().drain_s + 40
    assert int(SERVICE["stop_grace_period"].removesuffix("s")) >= Worker().drain_s + 40


def test_the_probes_ask_the_port_that_the_worker_is_given(monkeypatch, tmp_path):
    [container] = POD["containers"]
    monkeypatch.chdir(tmp_path)
    for variable in container["env"]:
        monkeypatch.setenv(variable["name"], variable["value"])
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}

    probed = {ports[probe["httpGet"]["port"]] for key, probe in container.items() if "Probe" in key}

    assert probed == {load_config().worker.http_port}


def test_the_compose_file_sets_only_settings_that_exist(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, value in SERVICE["environment"].items():
        monkeypatch.setenv(name, value or "")
    assert load_config().kafka.bootstrap_servers == "kafka:19092"
