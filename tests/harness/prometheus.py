"""A real Prometheus on loopback."""

import re
import subprocess
from contextlib import contextmanager

import httpx
import yaml

from harness.deployment import eventually
from tallygate_ops.stack import spawn
from tallygate_ops.stack.ports import free_port
from tallygate_ops.stack.programs import Program, on_path

PROMETHEUS = Program(
    title="Prometheus",
    executable="prometheus",
    find_installed=lambda: on_path("prometheus"),
    debian_package="prometheus",
    conda_packages=("prometheus",),
    conda_size="35 MB",
)


class Prometheus:
    def __init__(self, client):
        self._client = client

    def get(self, path, **parameters):
        response = self._client.get(f"/api/v1/{path}", params=parameters)
        assert response.status_code == 200, (parameters, response.text)
        return response.json()["data"]

    def values(self, query):
        """The value of each series over the last minute, as a graph would draw it."""
        now, _ = self.get("query", query="time()")["result"]
        series = self.get("query_range", query=query, start=now - 60, end=now, step=1)["result"]
        return [float(value) for each in series for _, value in each["values"] if value != "NaN"]

    def alerts(self):
        """The names of those whose condition holds, whether or not it has held for long enough."""
        return {alert["labels"]["alertname"] for alert in self.get("alerts")["alerts"]}

    def is_ready(self):
        try:
            return self._client.get("/-/ready").status_code == 200
        except httpx.TransportError:
            return False


@contextmanager
def run_prometheus(directory, *, port, rules):
    """Scrapes `port` as the job `tallygate`, and evaluates `rules`, every second."""
    every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    job = {"job_name": "tallygate", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    config = directory / "prometheus.yml"
    config.write_text(
        yaml.safe_dump({"global": every, "rule_files": [str(rules)], "scrape_configs": [job]})
    )
    address = f"127.0.0.1:{free_port()}"
    command = [PROMETHEUS.locate(), f"--config.file={config}", f"--web.listen-address={address}"]
    command.append(f"--storage.tsdb.path={directory / 'prometheus'}")
    with (
        spawn(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=30) as client,
    ):
        eventually((prometheus := Prometheus(client)).is_ready)
        yield prometheus


def selectors(query):
    """Each metric that a query names, with its label matchers."""
    return re.findall(r"tallygate_\w+(?:\{[^}]*\})?", query)
