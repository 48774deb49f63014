"""One run of one contestant: fresh topics and tables, its processes, and its checked output."""

import asyncio
import os
import subprocess
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import linear_regression
from typing import Any

import orjson
import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from speed import orders
from speed.arena import QUERIES, Arena
from speed.endpoints import Endpoints, Script, run_endpoints
from tallygate_ops import set_up
from tallygate_ops.stack.processes import spawn_logged
from tallygate_worker.config import load_config

_ROOT = Path(__file__).parents[3]
_SOURCES = os.pathsep.join(
    str(_ROOT / each) for each in ("ops/bench", "contracts", "worker", "sql")
)
_SILENCE_S = 60
PARTITIONS = 6


class WrongOutput(Exception):
    pass


@dataclass(frozen=True)
class Contestant:
    name: str
    command: tuple[str | Path, ...]
    """It is given `--config FILE`."""
    orders: int
    """A backlog that keeps it busy for some seconds."""


@dataclass
class Heat:
    arena: Arena
    contestant: Contestant
    script: Script
    endpoints: Endpoints
    name: str
    partitions: int
    cleanup: ExitStack
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)
    sent: int = 0
    arrivals: list[tuple[int, float]] = field(default_factory=list)
    """Each event's order, and when a read_committed consumer got it."""

    def __post_init__(self) -> None:
        kafka = {"bootstrap.servers": self.arena.bootstrap_servers, "log_level": 0}
        self._producer = Producer(kafka | {"linger.ms": 0, "enable.idempotence": True})
        self._consumer = Consumer(
            kafka
            | {"group.id": "bench", "enable.auto.commit": False}
            | {"isolation.level": "read_committed"}
        )
        self.cleanup.callback(self._consumer.close)
        self._consumer.assign(
            [
                TopicPartition(f"{self.name}.{topic}", partition, OFFSET_BEGINNING)
                for topic in ("accepted", "holds")
                for partition in range(self.partitions)
            ]
        )
        self._seen: set[int] = set()
        self._events: list[bytes] = []

    @property
    def log_path(self) -> Path:
        return self.arena.folder / f"{self.name}.log"

    @property
    def config_path(self) -> Path:
        return self.log_path.with_suffix(".toml")

    def send(self, count: int, *, flush: bool = True) -> None:
        topic = f"{self.name}.requests"
        for order in range(self.sent, self.sent + count):
            key, record = orders.request(order, self.script.rows)
            self._producer.produce(topic, record, key, order % self.partitions)
            if order % 50_000 == 49_999:
                self._producer.flush()
        self.sent += count
        if flush:
            self._producer.flush()

    def start(self) -> subprocess.Popen[bytes]:
        command = [*self.contestant.command, "--config", self.config_path]
        environment = set_up.environment_without_overrides() | {"PYTHONPATH": _SOURCES}
        process = self.cleanup.enter_context(spawn_logged(command, self.log_path, env=environment))
        self.processes.append(process)
        self.cleanup.callback(process.kill)
        return process

    def read(self, timeout_s: float, most: int = 10_000) -> None:
        records = self._consumer.consume(most, timeout_s)
        now = time.monotonic()
        for record in records:
            if not record.error():
                order = int(record.key().removeprefix(b"refund-"))
                self.arrivals.append((order, now))
                self._events.append(record.value())
                self._seen.add(order)

    def read_until(self, count: int, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Until so many requests have their event, or none has come for a minute."""
        began = time.monotonic()
        while len(self._seen) < count:
            self.read(0.05)
            meanwhile()
            self.require_running()
            if time.monotonic() > max([began, *(at for _, at in self.arrivals[-1:])]) + _SILENCE_S:
                return

    def _read_until_quiet(self) -> None:
        """A repeat can come after the last first event."""
        while time.monotonic() < self.arrivals[-1][1] + 1.5:
            self.read(0.1)

    def require_running(self) -> None:
        if any(process.poll() is not None for process in self.processes):
            raise WrongOutput(f"{self.contestant.name} ended:\n{self._last_words()}")

    def _last_words(self) -> str:
        return self.log_path.read_text()[-3000:]

    def faults(self) -> dict[str, int]:
        """A wrong event ends the benchmark."""
        self._read_until_quiet()
        for (order, _), record in zip(self.arrivals, self._events, strict=True):
            event = orjson.loads(record)
            right = f"refund-{order}", *orders.outcome(order, self.script.rows)
            if (event["request_id"], event["type"], event.get("value")) != right:
                raise WrongOutput(f"{self.contestant.name} published {event}")
        return {
            "lost": self.sent - len(self._seen),
            "duplicated": len(self.arrivals) - len(self._seen),
            "repeated calls": self.endpoints.calls("answered") - 2 * len(self._seen),
        }

    def require_exactly_once(self) -> dict[str, int]:
        if (faults := self.faults())["lost"] or faults["duplicated"]:
            raise WrongOutput(f"{self.contestant.name}: {faults}")
        return faults

    def finish(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Read to the end, which must be one event and two calls for each request."""
        self.read_until(self.sent, meanwhile)
        if any((faults := self.faults()).values()):
            raise WrongOutput(f"{self.contestant.name}: {faults}\n{self._last_words()}")

    def rate(self, start: float = 0.2, end: float = 1) -> float:
        """Events a second over a stretch of them, fitted so that bursts do not matter."""
        stretch = self.arrivals[int(start * len(self.arrivals)) : int(end * len(self.arrivals))]
        return 1 / linear_regression(range(len(stretch)), [at for _, at in stretch]).slope

    def cpu_s(self) -> dict[str, float]:
        """CPU time so far, by who spent it."""
        spenders = {"contestant": self.processes[-1].pid, "endpoints": self.endpoints.pid}
        processes = {name: psutil.Process(pid) for name, pid in spenders.items()}
        return {
            name: _cpu_s([process, *process.children()])
            for name, process in (processes | dict(self.arena.servers)).items()
        }


def _cpu_s(processes: Iterable[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])  # with the children that have ended
    return total


def _remove(arena: Arena, name: str) -> None:
    admin = AdminClient({"bootstrap.servers": arena.bootstrap_servers})
    topics = [topic for topic in admin.list_topics().topics if name in topic]
    for deletion in admin.delete_topics(topics).values():
        deletion.result()
    arena.execute("drop_schema", name=name)
    arena.execute("drop_schema", name=f"{name}_peer")
    (arena.folder / f"{name}.log").unlink(missing_ok=True)


@contextmanager
def open_heat(
    arena: Arena,
    contestant: Contestant,
    script: Script,
    *,
    partitions: int = PARTITIONS,
    in_flight: int | None = None,
) -> Iterator[Heat]:
    """Without `in_flight`, every setting of the worker but its port is the default."""
    name = f"bench_{uuid.uuid4().hex[:8]}"
    worker = {"max_in_flight": in_flight} if in_flight else {}
    model = {"max_concurrency": in_flight} if in_flight else {}
    with ExitStack() as cleanup:
        endpoints = cleanup.enter_context(run_endpoints(script))
        settings: dict[str, Any] = {
            "kafka": {
                "bootstrap_servers": arena.bootstrap_servers,
                "topic_prefix": name,
                "partitions": partitions,
            },
            "postgres": {"dsn": arena.dsn, "schema": name},
            "worker": {"http_port": 0, **worker},
            "models": [
                {"name": each, "family": each, "model": each, "base_url": url, **model}
                for each, url in zip(("alpha", "beta"), endpoints.urls, strict=True)
            ],
            "sources": {"orders": {"query": QUERIES["source"]}},
            "policies": {"refunds": orders.POLICY | {"source": "orders"}},
        }
        config = load_config(set_up.write_config(arena.folder / f"{name}.toml", settings))
        asyncio.run(set_up.create_tables_and_topics(config.postgres, config.kafka))
        cleanup.callback(_remove, arena, name)
        arena.execute("checkpoint")  # so that nobody pays for the writes of the run before
        yield Heat(arena, contestant, script, endpoints, name, partitions, cleanup)
