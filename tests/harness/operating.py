"""Act as an operator on a deployment, without the cost of starting a command."""

import asyncio
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness.deployment import ORDER, TALLYGATE
from tallygate_ops.audit.walk import audit
from tallygate_ops.operators import replay, review
from tallygate_ops.operators.acting import Signature
from tallygate_ops.operators.history import load_history
from tallygate_ops.stack import spawn
from tallygate_worker.gate.approval import Choice
from tallygate_worker.ledger.database import Ledger

ANN = Signature("ann", "a test", "Checked the parcel.")
BOB = Signature("bob", "a test", "Checked it too.")


def in_a_thread(function, *arguments):
    """Playwright keeps an event loop running in this one, so no other can start here."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


def run_with_ledger(config, job):
    async def opened():
        async with Ledger(config.postgres) as ledger:
            return await job(ledger)

    return in_a_thread(asyncio.run, opened())


@contextmanager
def running_console(config_path, *options, environment=None):
    """Gives its address."""
    command = [*TALLYGATE, "console", "--port", "0", "--config", config_path, *options]
    with spawn(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        yield process.stdout.readline().split()[-1]


class Desk:
    def __init__(self, deployment):
        self.deployment = deployment
        self.config = deployment.config

    def run(self, job):
        return run_with_ledger(self.config, job)

    def holds(self, how_many, rows=ORDER, **fields):
        """Requests that are held because the second model leaves out all rows but the first."""
        deployment = self.deployment
        requests = deployment.requests(how_many, rows, **fields)
        for request in requests:
            deployment.second.scripts[request["question"]] = lambda call: call.claim(["r1"])
        deployment.send(*requests)
        for request in requests:
            [event] = deployment.wait_for_events(1, request["request_id"])
            assert event["type"] == "held"
        return requests

    def hold(self, rows=ORDER, **fields):
        return self.holds(1, rows, **fields)[0]["request_id"]

    def history(self, request_id):
        return self.run(lambda ledger: load_history(ledger, request_id))

    def approve(self, request_id, rows, minus_rows=(), overrides=(), *, by=ANN, attempt=None):
        choice = Choice(rows, minus_rows, overrides)
        return self.run(
            lambda ledger: review.approve(
                self.config, ledger, request_id, choice, by, attempt=attempt
            )
        )

    def reject(self, request_id, by=ANN):
        return self.run(lambda ledger: review.reject(self.config, ledger, request_id, by))

    def replay(self, request_id, **options):
        """Gives the event of the new attempt."""
        [(_, attempt)] = self.run(
            lambda ledger: replay.replay(ledger, [request_id], ANN, **options)
        )
        return self.deployment.wait_for_events(attempt, request_id)[-1]

    def audit(self):
        findings = []
        totals = self.run(lambda ledger: audit(self.config, ledger, findings.append))
        return findings, totals
