"""/healthz fails only for what a restart cures. /readyz says what the worker is waiting for."""

import json
import signal
import subprocess
import sys
import threading
import time

from chaos.proxy import Proxy
from harness.deployment import Worker, eventually
from tallygate_ops.stack import spawn

PATIENCE_S = 3
IMPATIENT_WORKER = f"""
from tallygate_worker.telemetry import health
from tallygate_ops.cli import main
health.STUCK_AFTER_S = {PATIENCE_S}
main()
"""


def test_outages_leave_a_worker_healthy_and_a_blocked_loop_does_not(deployment, tmp_path):
    def pages():
        return tuple(worker.get(path)[0] for path in ("/healthz", "/readyz"))

    def rides_out(service):
        eventually(lambda: service in json.loads(worker.get("/readyz")[1])["waiting_for"])
        time.sleep(PATIENCE_S + 0.5)
        eventually(lambda: pages() == (200, 503))

    def copy_the_log():
        for line in process.stderr:
            with log_path.open("ab") as log:
                log.write(line)
            reading.wait()

    reading = threading.Event()
    reading.set()
    (log_path := tmp_path / "worker.log").touch()
    command = [sys.executable, "-c", IMPATIENT_WORKER, "worker", "--config", deployment.config_path]
    with (
        Proxy(deployment) as proxy,
        spawn(
            command, stderr=subprocess.PIPE, env=deployment.environment, stop_signal=signal.SIGKILL
        ) as process,
    ):
        threading.Thread(target=copy_the_log, daemon=True).start()
        worker = Worker(process, log_path)
        eventually(lambda: pages() == (200, 200))

        deployment.first.stop()
        deployment.send(deployment.request())
        rides_out("model alpha")
        deployment.first.start()

        with proxy.refusing("postgres"):
            rides_out("postgres")
        assert deployment.wait_for_events(1)[0]["type"] == "accepted"
        eventually(lambda: pages() == (200, 200))

        # Nobody reads its log, so a write to the pipe blocks the event loop.
        reading.clear()
        deployment.send(*[b"junk"] * 1000)
        eventually(lambda: "intake" in json.loads(worker.get("/healthz")[1])["stuck"])
        assert pages() == (503, 503)
        reading.set()
        eventually(lambda: pages() == (200, 200))
