"""One deployment: its own schema, topics and endpoints, driven from outside as users drive it.

Kafka is spoken through librdkafka, so the tests share no client code with the product.
"""

import asyncio
import json
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from contextlib import ExitStack
from decimal import Decimal
from itertools import count

import asyncpg
import confluent_kafka

from harness.endpoints import Endpoint
from tallygate_ops import set_up
from tallygate_worker.config import load_config

TALLYGATE = [sys.executable, "-m", "tallygate_ops"]
ORDER = [("kettle", "Kettle", "39.90"), ("toaster", "Toaster", "54.00"), ("mug", "Mug", "25.00")]


def eventually(condition, timeout_s=60):
    """Poll until `condition` gives something true, and give that."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s: {condition}"
        time.sleep(0.02)
    return result


class Worker:
    def __init__(self, process, log_path):
        self.process = process
        self.log_path = log_path

    def logs(self, event=None):
        lines = self.log_path.read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if event in (None, entry["event"])]

    def wait_for_log(self, event, more_than=0):
        eventually(lambda: self.logs(event)[more_than:] or self.process.poll() is not None)
        assert self.logs(event)[more_than:], self.log_path.read_text()
        return self.logs(event)

    def get(self, path):
        """The status and body of one of its HTTP pages."""
        port = self.wait_for_log("starting")[0]["http_port"]
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, sample):
        lines = self.get("/metrics")[1].splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(sample))

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)


class Deployment:
    """Change `settings` before `start_worker` or `run`; the file is written each time."""

    def __init__(self, services, directory, apis=("openai", "openai")):
        self.name = f"t{uuid.uuid4().hex[:10]}"
        self.directory = directory
        self.config_path = directory / f"{self.name}.toml"
        self.dsn = services["dsn"]
        self.bootstrap_servers = services["bootstrap_servers"]
        self.environment = set_up.environment_without_overrides()
        self.cleanup = ExitStack()
        self.first, self.second = self.endpoints = [
            self.cleanup.enter_context(Endpoint(name, api))
            for name, api in zip(("alpha", "beta"), apis, strict=True)
        ]
        self.settings = {
            "kafka": {
                "bootstrap_servers": self.bootstrap_servers,
                "topic_prefix": self.name,
                "partitions": 2,
            },
            "postgres": {"dsn": self.dsn, "schema": self.name},
            "worker": {"http_port": 0, "grace_s": 0},
            "models": [endpoint.settings() for endpoint in self.endpoints],
            "policies": {"refunds": {"bounds": {"USD": ["0", "5000"]}}},
        }
        self.workers = []
        self.records = []
        self._numbers = count(1)
        self._loop = self.cleanup.enter_context(asyncio.Runner())
        self._connection = self._producer = self._consumer = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._consumer:
            self._consumer.close()
        if self._connection:
            self._connection.terminate()
        for worker in self.workers:
            worker.process.kill()
        self.cleanup.close()

    # The product

    def write_config(self):
        return set_up.write_config(self.config_path, self.settings)

    @property
    def config(self):
        return load_config(self.write_config())

    def migrate(self):
        config = self.config
        self._loop.run(set_up.create_tables_and_topics(config.postgres, config.kafka))
        return self

    def run(self, *arguments, status=0, **options):
        """Run a `tallygate` command, and check its exit status."""
        command = [*TALLYGATE, *map(str, arguments), "--config", self.write_config()]
        done = subprocess.run(
            command, capture_output=True, text=True, env=self.environment, **options
        )
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def run_json(self, *arguments, **options):
        lines = self.run(*arguments, "--json", **options).stdout.split("\n")[:-1]
        return [json.loads(line, parse_float=Decimal) for line in lines]

    def start_worker(self, *, ready=True):
        log_path = self.directory / f"{self.name}-worker-{len(self.workers)}.log"
        started = set_up.spawn_worker(self.write_config(), log_path, self.environment)
        self.workers.append(worker := Worker(self.cleanup.enter_context(started), log_path))
        if ready:
            worker.wait_for_log("ready")
        return worker

    def script(self, question, first, second=None):
        """Script both endpoints for one question; the second as the first, unless it is given."""
        self.first.scripts[question] = first
        self.second.scripts[question] = second or first

    def wait_for_call(self, request):
        return eventually(lambda: self.first.asked(request["question"]))

    # Postgres

    def wait_for_rows(self, statement, *arguments):
        return eventually(lambda: self.sql(statement, *arguments))

    def sql(self, statement, *arguments):
        """Run one statement, with the deployment's schema on the search path."""

        async def job():
            if self._connection is None or self._connection.is_closed():
                settings = {"search_path": self.name}
                self._connection = await asyncpg.connect(self.dsn, server_settings=settings)
            return await self._connection.fetch(statement, *arguments)

        return self._loop.run(job())

    def add_documents(self, documents):
        """Each document is a list of (row_id, description, amount), and a unit if it is not USD."""
        rows = [(name, *row, "USD")[:5] for name, rows in documents.items() for row in rows]
        self.sql(
            """insert into source_rows (document_id, row_id, description, amount, unit)
               select * from unnest($1::text[], $2::text[], $3::text[], $4::text[]::numeric[],
                                    $5::text[])""",
            *zip(*rows, strict=True),
        )

    def requests(self, how_many, rows=ORDER, **fields):
        """Requests, each with a document and a question of its own, for the kettle and the mug."""
        requests = [
            {
                "request_id": f"refund-{number}",
                "policy": "refunds",
                "document_id": f"order-{number}",
                "unit": "USD",
                "question": f"Case {number}: what is owed for r1 and r3?",
            }
            | fields
            for number in (next(self._numbers) for _ in range(how_many))
        ]
        if rows:
            self.add_documents({request["document_id"]: rows for request in requests})
        return requests

    def request(self, rows=ORDER, **fields):
        return self.requests(1, rows, **fields)[0]

    # Kafka

    def send(self, *records, **options):
        """Publish dicts as requests, and anything else as it is."""
        if self._producer is None:
            self._producer = confluent_kafka.Producer(
                {"bootstrap.servers": self.bootstrap_servers, "linger.ms": 0, "log_level": 0}
                | {"message.max.bytes": 2_000_000, "enable.idempotence": True}
            )
        errors = []
        for record in records:
            fields = {"value": record}
            if isinstance(record, dict):
                fields = {"key": record.get("request_id"), "value": json.dumps(record)}
            self._producer.produce(
                f"{self.name}.requests",
                on_delivery=lambda error, _: errors.append(error),
                **fields | options,
            )
        assert self._producer.flush(60) == 0
        assert not any(errors), errors

    def events(self, request_id=...):
        """Every event that a read_committed consumer has seen so far. `records` has them raw."""
        if self._consumer is None:
            self._consumer = confluent_kafka.Consumer(
                {"bootstrap.servers": self.bootstrap_servers, "group.id": self.name, "log_level": 0}
                | {"isolation.level": "read_committed", "fetch.wait.max.ms": 20}
                | {"enable.auto.commit": False}
            )
            self._consumer.assign(
                [
                    confluent_kafka.TopicPartition(f"{self.name}.{topic}", partition, -2)
                    for topic in ("accepted", "holds")
                    for partition in range(self.settings["kafka"]["partitions"])
                ]
            )
        while batch := self._consumer.consume(1000, 0):
            self.records += [
                (record, json.loads(record.value(), parse_float=Decimal))
                for record in batch
                if not record.error()
            ]
        return [event for _, event in self.records if request_id in (..., event["request_id"])]

    def wait_for_events(self, how_many, request_id=..., timeout_s=60):
        try:
            eventually(lambda: len(self.events(request_id)) >= how_many, timeout_s)
        except AssertionError:
            logs = "\n".join(worker.log_path.read_text()[-3000:] for worker in self.workers)
            seen = len(self.events(request_id))
            raise AssertionError(f"{seen} of {how_many} events came. Logs:\n{logs}") from None
        return self.events(request_id)

    def judge(self, request):
        """Send a request and give the next event with its id."""
        before = len(self.events(request["request_id"]))
        self.send(request)
        return self.wait_for_events(before + 1, request["request_id"])[before]

    def settle(self):
        """Every event, once all that was sent has been read, decided and published."""
        ids = [f"flag-{uuid.uuid4()}" for _ in range(self.settings["kafka"]["partitions"])]
        for partition, request_id in enumerate(ids):
            self.send(self.request(request_id=request_id), partition=partition)
        for request_id in ids:
            self.wait_for_events(1, request_id)
        eventually(lambda: not self.sql("select from pending union all select from outbox"))
        [(written,)] = self.sql(
            "select (select count(*) from decisions) + (select count(*) from refusals)"
        )
        self.wait_for_events(written)
        time.sleep(0.2)  # An event too many would have been committed by now, but not yet fetched.
        return [e for e in self.events() if not (e["request_id"] or "").startswith("flag-")]
