"""A Kafka cluster in KRaft mode, in which every node is both broker and controller."""

import asyncio
import base64
import json
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from aiokafka.conn import create_conn
from aiokafka.protocol.metadata import MetadataRequest

from .directories import occupy
from .errors import StackError
from .kafka_jars import java_with_kafka
from .parallel import in_parallel
from .ports import LOOPBACK, free_port
from .processes import Command, Server, environment_without, run
from .progress import step

_PLAINTEXT = "PLAINTEXT"
_CONTROLLER = "CONTROLLER"

_JVM_OPTIONS = (
    "-Xms256m",
    "-Xmx1g",
    # It shares a few cores with everything else, and the optimising compiler would take half of
    # one for minutes.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",  # its file in /tmp would outlast a SIGKILL
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",  # says when it is ready
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSS",
)

_PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": _CONTROLLER,
    "inter.broker.listener.name": _PLAINTEXT,
    "auto.create.topics.enable": "false",
    # Start and stop quickly. A controlled shutdown would wait for a quorum that is stopping too.
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    "log.cleaner.dedupe.buffer.size": str(8 << 20),
    "controlled.shutdown.enable": "false",
    # Notice dead brokers, consumers and transactions within seconds.
    "broker.heartbeat.interval.ms": "250",
    "broker.session.timeout.ms": "3000",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "500",
}

# Options meant for the user's own programs could name another collector than ours.
_JVM_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")


class Broker(Server):
    """One node. `ports` maps each listener's name to its port."""

    def __init__(self, node_id: int, folder: Path, java: Command, ports: Mapping[str, int]) -> None:
        self.node_id = node_id
        self.ports = ports
        self._java = [*java, *_JVM_OPTIONS]
        self._environment = environment_without(*_JVM_VARIABLES)
        self._data = folder / f"broker-{node_id}"
        self._properties = self._data.with_suffix(".properties")
        super().__init__(
            f"Kafka broker {node_id}",
            [*self._java, "kafka.Kafka", self._properties],
            log=self._data.with_suffix(".log"),
            ready_text="Kafka Server started",
            env=self._environment,
        )

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.ports[_PLAINTEXT]}"

    def configure(self, cluster_id: str, properties: Mapping[str, str]) -> None:
        """Write the node's properties, and format its storage if it is new."""
        own = {"node.id": str(self.node_id), "log.dir": str(self._data), **properties}
        self._properties.write_text(
            "".join(f"{key}={_escape(value)}\n" for key, value in own.items())
        )
        if not (self._data / "meta.properties").exists():
            command: Command = [
                *(*self._java, "kafka.tools.StorageTool"),
                *("format", "--cluster-id", cluster_id, "--config", self._properties),
            ]
            purpose = f"format the storage of {self.name}"
            run(command, purpose=purpose, log=self.log, env=self._environment)

    def start(self) -> None:
        """Start on the same ports, and wait until it is safe to kill another broker."""
        super().start()
        # In a thread, because the caller's may be running an event loop.
        in_parallel(lambda: self._wait_until(lambda: asyncio.run(self._is_in_sync())))

    async def _is_in_sync(self) -> bool:
        # The admin client would ask a random broker, which may be dead or behind.
        connection = await create_conn(LOOPBACK, self.ports[_PLAINTEXT])
        try:
            topics = (await connection.send(MetadataRequest())).to_object()["topics"]
        finally:
            connection.close()
        return all(
            self.node_id in partition["isr"]
            for topic in topics
            for partition in topic["partitions"]
            if self.node_id in partition["replicas"] and partition["leader"] >= 0
        )


@dataclass(frozen=True)
class Kafka:
    brokers: list[Broker]

    @property
    def bootstrap_servers(self) -> str:
        return ",".join(broker.address for broker in self.brokers)

    def start(self) -> None:
        """Start all brokers that are down, together: none gets ready without a majority."""
        in_parallel(*(broker.start for broker in self.brokers))


@contextmanager
def run_kafka(
    directory: Path,
    *,
    brokers: int = 1,
    properties: Mapping[str, str] = {},
    listeners: Mapping[str, str] = {},
    advertise: Callable[[int], int] = lambda port: port,
) -> Iterator[Kafka]:
    """Run a cluster that keeps its data in `directory`.

    `properties` override every broker's. `listeners` adds listeners beside the plain one, as names
    with their security protocols, such as `{"SECURE": "SASL_SSL"}`. `advertise` maps the port of
    each added listener to the one that clients are sent to, which puts a proxy in their path.
    """
    if brokers < 1:
        raise StackError(f"A Kafka cluster cannot have {brokers} brokers. Ask for 1 or more.")
    protocols = {_PLAINTEXT: _PLAINTEXT, _CONTROLLER: _PLAINTEXT, **listeners}
    with occupy(directory) as folder, ExitStack() as running:
        cluster_id = _cluster_id(folder, brokers)
        java = java_with_kafka()
        nodes = [
            Broker(node_id, folder, java, {name: free_port() for name in protocols})
            for node_id in range(1, brokers + 1)
        ]
        shared = _PROPERTIES | _cluster_properties(nodes, protocols)

        def configure(node: Broker) -> None:
            advertised = {name: advertise(node.ports[name]) for name in listeners}
            addresses = {
                "listeners": _listeners(node.ports),
                "advertised.listeners": _listeners({**node.ports, **advertised}),
            }
            node.configure(cluster_id, {**shared, **addresses, **properties})

        for node in nodes:
            running.enter_context(node)
        kafka = Kafka(nodes)
        with step("Starting Kafka"):
            in_parallel(*(partial(configure, node) for node in nodes))
            kafka.start()
        yield kafka


def _cluster_id(folder: Path, brokers: int) -> str:
    """The cluster's id, made on first use. Its voters, and so its size, are fixed from then on."""
    record = folder / "cluster"
    if not record.exists():
        # 16 bytes in base64, with a first character that cannot be taken for an option.
        cluster_id = base64.urlsafe_b64encode(b"\0" + secrets.token_bytes(15)).decode().rstrip("=")
        record.write_text(f"{cluster_id} {brokers}\n")
    cluster_id, size = record.read_text().split()
    if int(size) != brokers:
        raise StackError(
            f"{folder} holds a Kafka cluster of size {size}, not {brokers}. "
            "Ask for that size or choose another folder."
        )
    return cluster_id


def _cluster_properties(nodes: list[Broker], protocols: Mapping[str, str]) -> dict[str, str]:
    replicas, in_sync = str(min(len(nodes), 3)), "2" if len(nodes) >= 3 else "1"
    return {
        "controller.quorum.voters": ",".join(
            f"{node.node_id}@{LOOPBACK}:{node.ports[_CONTROLLER]}" for node in nodes
        ),
        "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
        "default.replication.factor": replicas,
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.replication.factor": replicas,
        "min.insync.replicas": in_sync,
        "transaction.state.log.min.isr": in_sync,
    }


def _listeners(ports: Mapping[str, int]) -> str:
    return ",".join(f"{name}://{LOOPBACK}:{port}" for name, port in ports.items())


def _escape(value: str) -> str:
    """Java reads a properties file as Latin-1, with the same escapes as a JSON string."""
    return json.dumps(value)[1:-1]
