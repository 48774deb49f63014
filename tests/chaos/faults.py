"""Every fault, each done from outside the product and undone before it returns."""

import asyncio
import os
import signal
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial

import confluent_kafka
from aiohttp import web

from chaos import load
from chaos.proxy import NotReached, ports_of
from harness.deployment import eventually
from harness.disasters import Topics
from harness.endpoints import Completion, error

# Longer than the publisher's lease, a request's lease and a transaction's timeout.
PAST_EVERY_LEASE_S = 12
# Each step of intake, deciding and publishing that a busy worker takes again and again.
STEPS = (
    *("Fetch", "admit", "request_hashes", "OffsetCommit"),
    *("lease_requests", "recall_answers", "remember_answers", "spent_rows", "decide"),
    *("advance", "stamped_events", "AddPartitionsToTxn", "Produce", "EndTxn"),
)
# Steps that follow only a new producer or a rebalance.
TAKE_OVER_STEPS = ("InitProducerId", "batches")
WRITES = ("admit", "lease_requests", "remember_answers", "decide", "advance", "lease_publisher")


async def _hang(call):
    await asyncio.sleep(3600)


async def _drip(call):
    response = web.StreamResponse()
    await response.prepare(call.request)
    with suppress(ConnectionError):
        while True:
            await response.write(b" ")
            await asyncio.sleep(0.3)
    return response


async def _reset(call):
    response = web.StreamResponse(headers={"content-length": "500"})
    await response.prepare(call.request)
    await response.write(b'{"choices": [{"message": {"content": "{')
    call.request.transport.abort()
    return response


ENDPOINT_FAULTS = {
    "hangs": _hang,
    "drips": _drip,
    "resets": _reset,
    "throttles": lambda _: error(429, "rate_limit_exceeded", headers={"retry-after": "1"}),
    "fails": lambda _: error(500),
    "refuses the key": lambda _: error(401, "invalid_api_key"),
    "loses the model": lambda _: error(404, "model_not_found"),
    "answers with a web page": lambda _: web.Response(text="<html>", content_type="text/html"),
}
REPLIES_WITHOUT_A_CLAIM = {
    "answers nothing": lambda _: "",
    "filters everything": lambda _: Completion("", "refused"),
}


class Faults:
    """`brokers` is empty unless the cluster is ours and can lose one."""

    def __init__(self, deployment, proxy, fleet, stream, postgres, brokers):
        self._deployment = deployment
        self._proxy = proxy
        self._fleet = fleet
        self._load = stream
        self._postgres = postgres
        self._brokers = brokers
        self._topics = Topics(deployment)
        self._locks = {}

    def by_name(self):
        """Each takes a `random.Random`, and raises `NotReached` if it did nothing."""
        moments = [(moment, step) for step in STEPS for moment in ("before", "after")]
        faults = {f"kill {m} {step}": partial(self.kill_at, step, m) for m, step in moments}
        for step in TAKE_OVER_STEPS:
            faults[f"kill after {step}"] = partial(self.kill_successor, step)
        for step in ("admit", "decide", "advance"):
            faults[f"freeze midway through {step}"] = partial(self.freeze_at, step, "midway")
        for moment, step in [("after", "advance"), ("after", "Produce"), ("before", "EndTxn")]:
            faults[f"freeze {moment} {step}"] = partial(self.freeze_at, step, moment)
        for step in (*WRITES, "Produce", "EndTxn"):
            faults[f"lose the answer to {step}"] = partial(self.lose_answer, step)
        for name, script in ENDPOINT_FAULTS.items():
            faults[f"an endpoint {name}"] = partial(self.break_endpoint, script, 1)
        for name, script in REPLIES_WITHOUT_A_CLAIM.items():
            faults[f"an endpoint {name}"] = partial(
                self.break_endpoint, script, 1, canary_last=True
            )
        for trouble in ("raises", "hangs"):
            faults[f"the query {trouble} on a document"] = partial(self.break_document, trouble)
        for service in ("postgres", "kafka"):
            faults[f"cut a worker off from {service}"] = partial(self.cut_off, service)
            faults[f"cut every connection to {service}"] = partial(self.cut_all, service)
        faults |= {
            "kill a worker": self.kill_any,
            "freeze a worker": self.freeze_any,
            "drain a worker": self.drain_any,
            "add and remove a worker": self.scale,
            "deliver a commit late": self.deliver_commit_late,
            "refuse the events": self.refuse_events,
            "add a partition": self.add_partition,
            "rewind the group": self.rewind,
            "kill Postgres": self.kill_postgres,
            "an endpoint fails half its calls": partial(
                self.break_endpoint, ENDPOINT_FAULTS["fails"], 0.5
            ),
            "an endpoint goes away": self.stop_endpoint,
            "one request is always throttled": self.throttle_request,
            "cut a worker off from an endpoint": self.cut_off_from_endpoint,
            "the query fails on every document": self.break_source,
            "the largest requests and documents": self.send_largest,
            "a compressed batch of oversized records": self.send_oversized,
        }
        if self._brokers:
            faults["kill a broker"] = self.kill_broker
            faults["kill a broker before EndTxn"] = partial(self.kill_broker_at, "EndTxn", "before")
            faults["kill a broker after Produce"] = partial(self.kill_broker_at, "Produce", "after")
            faults["freeze a broker"] = self.freeze_broker
        return faults

    @contextmanager
    def _only_one(self, what):
        lock = self._locks.setdefault(what, threading.Lock())
        if not lock.acquire(blocking=False):
            raise NotReached
        try:
            yield
        finally:
            lock.release()

    # Workers

    def _kill(self, worker, chance, *links):
        worker.stop(signal.SIGKILL)
        for link in links:
            link.cut()
        time.sleep(chance.choice([0, 0, 1, 3]))

    def kill_any(self, chance):
        with self._fleet.take(self._fleet.pick(chance)) as worker:
            self._kill(worker, chance)

    def kill_at(self, step, moment, chance):
        with (
            self._proxy.catch(step, moment) as link,
            self._fleet.take(self._proxy.owner(link)) as worker,
        ):
            self._kill(worker, chance, link)

    def kill_successor(self, step, chance):
        self.lose_answer("EndTxn", chance)
        self.kill_at(step, "after", chance)

    def freeze_any(self, chance):
        with (
            self._fleet.take(self._fleet.pick(chance)) as worker,
            self._fleet.frozen(worker, PAST_EVERY_LEASE_S),
        ):
            pass

    def freeze_at(self, step, moment, chance):
        """What was held back arrives when the worker wakes, long after another has taken over."""
        with (
            self._proxy.catch(step, moment) as link,
            self._fleet.take(self._proxy.owner(link)) as worker,
            self._fleet.frozen(worker, PAST_EVERY_LEASE_S),
        ):
            pass

    def drain_any(self, chance):
        with self._fleet.take(self._fleet.pick(chance)) as worker:
            self._fleet.drain(worker)

    def scale(self, chance):
        with self._only_one("size"):
            self._fleet.size += 1
            time.sleep(4)
            self._fleet.size -= 1
            self.drain_any(chance)

    # Connections

    def lose_answer(self, step, chance):
        with self._proxy.catch(step, "after") as link:
            link.cut()

    def cut_all(self, service, chance):
        for link in self._proxy.links(service):
            link.cut()

    def cut_off(self, service, chance):
        """The publisher, since it has the most to keep from the others."""
        with self._proxy.catch("advance", "after") as link:
            worker = self._proxy.owner(link)
        with (
            self._only_one("network"),
            self._fleet.take(worker),
            self._proxy.cut_off(worker, service),
        ):
            time.sleep(PAST_EVERY_LEASE_S + 6)

    def deliver_commit_late(self, chance):
        """A commit arrives while the next transaction is half written, and its writer dies."""
        with self._proxy.catch("EndTxn", "before") as commit:
            commit.hang_up_on_client()
            with (
                self._proxy.catch("Produce", "before") as produce,
                self._fleet.take(self._proxy.owner(produce)) as worker,
            ):
                time.sleep(0.3)
                commit.resume()
                time.sleep(0.3)
                self._kill(worker, chance, produce)

    # Topics

    def refuse_events(self, chance):
        """Sends fail for good, while the marker's topic and the coordinator go on working."""
        with self._only_one("limit"):
            with self._proxy.catch("Produce", "before"):
                self._topics.set("accepted", "max.message.bytes", 100)
            time.sleep(2)
            self._topics.set("accepted", "max.message.bytes", 1048588)

    def add_partition(self, chance):
        with self._only_one("partitions"):
            self._load.add_partition(self._topics.admin)

    def rewind(self, chance):
        """Kafka lets the offsets of a group be set only while it has no members."""
        name = self._deployment.name
        zeros = [
            confluent_kafka.TopicPartition(f"{name}.requests", n, 0)
            for n in range(self._load.partitions)
        ]
        group = confluent_kafka.ConsumerGroupTopicPartitions(f"{name}.workers", zeros)

        def rewound():
            result = self._topics.until_done(
                lambda: self._topics.admin.alter_consumer_group_offsets([group])
            )
            return not any(partition.error for partition in result.topic_partitions)

        with self._fleet.stopped():
            eventually(rewound, 120)

    # Servers

    def kill_postgres(self, chance):
        with self._only_one("postgres"):
            with self._proxy.catch("decide", chance.choice(["before", "midway", "after"])) as link:
                self._postgres.kill()
                link.cut()
            time.sleep(chance.uniform(0, 2))
            self._postgres.start()

    def kill_broker(self, chance):
        with self._only_one("brokers"):
            broker = chance.choice(self._brokers)
            broker.kill()
            time.sleep(chance.uniform(0, 6))
            broker.start()

    def kill_broker_at(self, step, moment, chance):
        """The one that the publisher is talking to: a leader, or the transaction's coordinator."""
        with self._only_one("brokers"):
            with self._proxy.catch(step, moment) as link:
                [broker] = [
                    each for each in self._brokers if each.address.endswith(f":{link.server_port}")
                ]
                link.resume()
                broker.kill()
            time.sleep(chance.uniform(0, 6))
            broker.start()

    def freeze_broker(self, chance):
        """It wakes still believing that it leads."""
        with self._only_one("brokers"):
            broker = chance.choice(self._brokers)
            os.kill(broker.pid, signal.SIGSTOP)
            time.sleep(8)
            os.kill(broker.pid, signal.SIGCONT)
            time.sleep(8)  # It must be back in sync before another broker goes.

    # Endpoints

    def break_endpoint(self, script, share, chance, *, canary_last=False):
        """A refusal is a verdict if the next canary passes, so for those the canary heals last."""
        endpoint = chance.choice(self._deployment.endpoints)
        hit = threading.Event()

        def broken(call):
            hit.set()
            return (script if chance.random() < share else load.answer)(call)

        seconds = chance.uniform(1, 5)
        with self._only_one(endpoint.name):
            endpoint.script = broken
            if hit.wait(30):
                time.sleep(seconds)
            if canary_last:
                endpoint.script = lambda call: (script if call.is_canary else load.answer)(call)
                time.sleep(PAST_EVERY_LEASE_S + 6)  # A frozen worker sends its canary late.
            endpoint.script = load.answer
        if not hit.is_set():
            raise NotReached

    def stop_endpoint(self, chance):
        endpoint = chance.choice(self._deployment.endpoints)
        with self._only_one(endpoint.name):
            endpoint.stop()
            time.sleep(chance.uniform(1, 4))
            endpoint.start()

    def cut_off_from_endpoint(self, chance):
        endpoint = chance.choice(self._deployment.endpoints)
        ours = {}

        def reset_its_calls(call):
            port = call.request.transport.get_extra_info("peername")[1]
            if port not in ours:
                ours.update({port: False} | dict.fromkeys(ports_of(worker), True))
            return (_reset if ours[port] else load.answer)(call)

        with self._only_one(endpoint.name), self._fleet.take(self._fleet.pick(chance)) as worker:
            endpoint.script = reset_its_calls
            time.sleep(8)
            endpoint.script = load.answer
        if not any(ours.values()):
            raise NotReached

    def throttle_request(self, chance):
        """It lasts until the ledger says why that request waits."""
        endpoint = chance.choice(self._deployment.endpoints)

        def throttle(request):
            endpoint.scripts[request["question"]] = lambda _: error(
                429, "rate_limit_exceeded", headers={"retry-after": "60"}
            )

        request = self._load.send_odd(prepare=throttle)
        named = "select from pending where request_id = $1 and waits_for like '%HTTP 429%'"
        eventually(lambda: self._load.sql(named, request["request_id"]), 180)
        del endpoint.scripts[request["question"]]
        due = "update pending set ready_at = now() where request_id = $1 and worker is null"
        self._load.sql(due, request["request_id"])

    # Sources and sizes

    def break_document(self, trouble, chance):
        def prepare(request):
            self._load.sql("insert into troubles values ($1, $2)", request["document_id"], trouble)

        for _ in range(3):
            self._load.send_odd("source_invalid", prepare=prepare)

    def break_source(self, chance):
        with self._only_one("source"):
            self._load.sql("insert into troubles values ('*', 'raises')")
            self._load.send_odd()
            time.sleep(chance.uniform(2, 5))
            self._load.sql("delete from troubles where document_id = '*'")

    def send_largest(self, chance):
        for _ in range(20):
            self._load.send_odd(context="It went back. " * 34_000)
        for _ in range(3):
            self._load.send_odd(rows=10_000)

    def send_oversized(self, chance):
        self._load.send_past_the_limit(50)
