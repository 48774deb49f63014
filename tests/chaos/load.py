"""A seeded stream of requests, resends, conflicts, junk and deliberate holds, and their replays."""

import asyncio
import json
import random
import threading
import time
from collections import Counter, deque
from contextlib import suppress

import asyncpg
import confluent_kafka
from confluent_kafka.admin import NewPartitions

from chaos.checker import read_topic
from harness.deployment import eventually
from harness.packed_batches import send_batch
from tallygate_ops.operators.acting import Signature
from tallygate_ops.operators.replay import replay
from tallygate_worker.ledger.database import Ledger, PostgresFailed

POLICIES = {
    "refunds": {"bounds": {"USD": ["0", "5000"]}},
    "reports": {"bounds": {"USD": ["0", "5000"]}, "rows": "reusable"},
}
_EXPECTED = {
    "accepted": 920,
    "one of two": 40,
    "disagreement": 10,
    "recompute_mismatch": 10,
    "out_of_bounds": 10,
    "no_source_rows": 10,
}
_JUNK = (b"", None, b"\xff\xfe\x00", b'{"request_id": ', b"[]", b'{"request_id": 7}', b"[" * 5000)
_DOWN = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError)


def answer(call):
    """What both endpoints say while they work, but for the second's part in a disagreement."""
    if "recompute_mismatch" in call.question:
        return call.claim(value="1.00")
    if "disagreement" in call.question and call.body["model"].startswith("beta"):
        return call.claim(rows=["r3"])
    return call.claim()


class Load:
    def __init__(self, deployment, seed):
        self.documents = {}
        self.requests = self.records = 0
        self.partitions = deployment.settings["kafka"]["partitions"]
        self._deployment = deployment
        self._config = deployment.config
        self._random = random.Random(seed)
        self._recent = deque(maxlen=2000)
        self._held = []
        self._late = {}
        self._undelivered = []
        self._sending = threading.Lock()
        self._sql_lock = threading.Lock()
        self._producer = confluent_kafka.Producer(
            {"bootstrap.servers": deployment.bootstrap_servers, "enable.idempotence": True}
            | {"log_level": 0, "message.timeout.ms": 0, "topic.metadata.refresh.interval.ms": 2000}
            | {"delivery.report.only.error": True, "reconnect.backoff.max.ms": 1000}
            | {"on_delivery": lambda error, _: self._undelivered.append(error)}
        )

    def sql(self, statement, *arguments):
        """From any thread, and through any outage."""

        def attempt():
            with self._sql_lock, suppress(*_DOWN):
                return [self._deployment.sql(statement, *arguments)]

        return eventually(attempt, 120)[0]

    def _add(self, documents):
        rows = [(name, *row) for name, rows in documents.items() for row in rows]
        self.sql(
            """insert into source_rows (document_id, row_id, description, amount, unit)
               select name, id, 'Item ' || id, round(cents / 100.0, 2), 'USD'
               from unnest($1::text[], $2::text[], $3::bigint[]) as given (name, id, cents)
               on conflict do nothing""",
            *zip(*rows, strict=True),
        )
        self.documents |= documents

    def _request(self, document_id, expect, labels, policy="refunds"):
        self.requests += 1
        return {
            "request_id": f"request-{self.requests}",
            "policy": policy,
            "document_id": document_id,
            "unit": "USD",
            "question": f"Case {self.requests} ({expect}): what is owed for {labels}?",
            "metadata": {"expect": expect, "variant": 0},
        }

    def _case(self, documents):
        """The requests about one new document."""
        chance = self._random
        [expect] = chance.choices(list(_EXPECTED), _EXPECTED.values())
        name = f"order-{self.requests}"
        floor = 500_000 if expect == "out_of_bounds" else 100
        rows = [(f"line-{n}", floor + chance.randrange(1, 99_999)) for n in (1, 2, 3)]
        (self._late if expect == "no_source_rows" else documents)[name] = rows
        if expect == "one of two":
            requests = [self._request(name, expect, rival) for rival in ("r1, r2", "r2, r3")]
        else:
            labels = chance.choice(["r1", "r2", "r1, r2", "r1, r3", "r2, r3", "r1, r2, r3"])
            policy = "reports" if chance.random() < 0.2 else "refunds"
            requests = [self._request(name, expect, labels, policy)]
        if expect != "accepted":
            self._held += [(request["request_id"], name) for request in requests]
        return requests

    def _noise(self):
        """Records that must add no decision. Some race their original, on another partition."""
        chance = self._random
        earlier = self._recent[-1] if chance.random() < 0.5 else chance.choice(self._recent)
        if (roll := chance.random()) < 0.08:
            yield earlier | {"metadata": earlier["metadata"] | {"copy": self.records}}
        elif roll < 0.10 and earlier["metadata"]["expect"] == "accepted":
            metadata = {"expect": "accepted", "variant": 1}
            yield earlier | {"question": "And what is owed for r3?", "metadata": metadata}
        elif 0.10 <= roll < 0.11:
            yield earlier | {"limt": {}, "metadata": {"expect": "invalid_request"}}
        elif 0.11 <= roll < 0.12:
            yield chance.choice(_JUNK)

    def send(self, how_many):
        with self._sending:
            documents, records = {}, []
            goal = self.requests + how_many
            while self.requests < goal:
                requests = self._case(documents)
                self._recent += requests
                records += [*requests, *self._noise()]
            self._send(documents, records)

    def send_odd(self, expect="accepted", *, rows=3, prepare=id, **fields):
        """One request for a fault. `prepare` is given it before it is sent."""
        with self._sending:
            name = f"order-{self.requests}"
            request = self._request(name, expect, "r1, r3", "reports") | fields
            prepare(request)
            self._send({name: [(f"line-{n}", 100 + n) for n in range(rows)]}, [request])
        return request

    def send_past_the_limit(self, how_many):
        """Records that must each be refused, in one small compressed batch."""
        with self._sending:
            partition = self._random.randrange(self.partitions)
            self.records += how_many
        values = [b" " * 1_100_000] * how_many
        send_batch(self._deployment, values, partition=partition)

    def _send(self, documents, records):
        if documents:
            self._add(documents)
        for record in records:
            value = json.dumps(record) if isinstance(record, dict) else record
            partition = int(self._random.random() * self.partitions)
            self._producer.produce(self._config.kafka.topics.requests, value, partition=partition)
        self.records += len(records)
        self._producer.poll(0)

    def add_partition(self, admin):
        topic = self._config.kafka.topics.requests
        wanted = NewPartitions(topic, self.partitions + 1)

        def exists():
            with suppress(confluent_kafka.KafkaException):
                admin.create_partitions([wanted])[topic].result()
            with suppress(confluent_kafka.KafkaException):
                return (
                    self.partitions in self._producer.list_topics(topic, 5).topics[topic].partitions
                )

        eventually(exists, 120)
        self.partitions += 1

    def flush(self):
        """Gives the offset after the last record of each partition."""
        assert self._producer.flush(120) == 0
        assert not self._undelivered, self._undelivered
        topic = self._config.kafka.topics.requests
        records = read_topic(self._deployment.bootstrap_servers, topic)
        return {partition: offset + 1 for partition, offset, *_ in records}

    def keep_replaying(self, stop, seed):
        """An operator. Two of these pick among the same recent holds, and so race."""
        chance = random.Random(seed)
        ledger = Ledger(self._config.postgres)
        with asyncio.Runner() as loop:
            while not stop.wait(1):
                recent = dict(self._held[-200:])
                picked = chance.sample(list(recent), min(20, len(recent)))
                rows = self.sql("select request_id from holds where request_id = any($1)", picked)
                held = [request_id for (request_id,) in rows]
                names = {recent[request_id] for request_id in held[::3]} & self._late.keys()
                if names:
                    self._add({name: self._late[name] for name in names})
                with suppress(PostgresFailed):
                    loop.run(replay(ledger, held, Signature("chaos", "test")))
            loop.run(ledger.__aexit__())

    def replays(self):
        """From the record of actions: an operator who is cut off cannot tell if a replay began."""
        rows = self.sql("select request_id from actions where action = 'replay'")
        return Counter(request_id for (request_id,) in rows)

    def wait_until_settled(self, patience_s):
        """Gives whether it did settle. It gives up once nothing has moved for `patience_s`."""
        ends = self.flush()
        last, moved_at = None, time.monotonic()
        while time.monotonic() - moved_at < patience_s:
            reached = dict(map(tuple, self.sql("select partition, next_offset from offsets")))
            [(waiting,)] = self.sql(
                "select (select count(*) from pending) + (select count(*) from outbox)"
            )
            if reached == ends and not waiting:
                return True
            if (reached, waiting) != last:
                last, moved_at = (reached, waiting), time.monotonic()
            time.sleep(0.25)
        return False
