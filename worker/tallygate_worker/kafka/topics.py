"""Create the topics, and check the settings that the promises rest on."""

from collections.abc import Iterator
from typing import Any

import anyio
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAlreadyExistsError, for_code

from tallygate._io import kafka_clients
from tallygate._io.kafka_settings import Kafka
from tallygate.topics import Topics
from tallygate_worker.errors import NotReady

_TIMEOUT_S = 20
_LARGEST_BATCH_BYTES = 1_000_000
_DAY_MS = 24 * 3600 * 1000


def _wanted(settings: Kafka, brokers: int) -> list[NewTopic]:
    topics = settings.topics
    replicas = min(3, brokers)
    safe = {
        "min.insync.replicas": str(min(2, replicas)),
        "unclean.leader.election.enable": "false",
        "cleanup.policy": "delete",
        "retention.bytes": "-1",
        "max.message.bytes": "1048588",
    }
    for_ever = safe | {"retention.ms": "-1"}
    configs = {
        # Requests hold customer text, so they are not kept for ever: only long enough for any
        # outage to be mended.
        topics.requests: safe | {"retention.ms": str(30 * _DAY_MS)},
        topics.accepted: for_ever,
        topics.holds: for_ever,
        topics.marker: for_ever | {"cleanup.policy": "compact", "segment.bytes": str(16 << 20)},
    }
    return [
        NewTopic(name, 1 if name == topics.marker else settings.partitions, replicas, None, config)
        for name, config in configs.items()
    ]


async def _described(admin: AIOKafkaAdminClient, topics: Topics) -> dict[str, list[Any]]:
    """The partitions of each of our topics that exists. Naming one could auto-create it."""
    ours = (topics.requests, topics.accepted, topics.holds, topics.marker)
    everything = await admin.describe_topics()
    return {each["topic"]: each["partitions"] for each in everything if each["topic"] in ours}


async def create_topics(settings: Kafka) -> list[str]:
    """Create those that are missing, and give their names."""
    with anyio.fail_after(_TIMEOUT_S):
        async with kafka_clients.admin(settings) as admin:
            wanted = _wanted(settings, len((await admin.describe_cluster())["brokers"]))
            existing = await _described(admin, settings.topics)
            if not (missing := [topic for topic in wanted if topic.name not in existing]):
                return []
            created = []
            for name, code, *message in (await admin.create_topics(missing)).topic_errors:
                if code == 0:
                    created.append(name)
                elif code != TopicAlreadyExistsError.errno:
                    raise NotReady(
                        f"Kafka would not create {name}: {for_code(code).__name__} {message[0]}"
                    )
            # Brokers learn of a topic a moment after the controller has answered.
            while len(await _described(admin, settings.topics)) < len(wanted):  # noqa: ASYNC110
                await anyio.sleep(0.05)
            return created


def _faults(name: str, topics: Topics, replicas: int, config: dict[str, str]) -> Iterator[str]:
    policy = "compact" if name == topics.marker else "delete"
    if config["cleanup.policy"] != policy:
        yield f"cleanup.policy={policy}"
    if replicas > 1 and config["unclean.leader.election.enable"] != "false":
        yield "unclean.leader.election.enable=false"
    if replicas > 1 and int(config["min.insync.replicas"]) < 2:
        yield "min.insync.replicas=2"
    is_events = name in (topics.accepted, topics.holds)
    if is_events and int(config["max.message.bytes"]) < _LARGEST_BATCH_BYTES:
        yield "max.message.bytes=1048588"


async def check_topics(settings: Kafka) -> list[str]:
    """Raise `NotReady` for a topic that could lose or refuse a record. Gives lesser warnings."""
    topics = settings.topics
    with anyio.fail_after(_TIMEOUT_S):
        async with kafka_clients.admin(settings) as admin:
            brokers = len((await admin.describe_cluster())["brokers"])
            partitions = await _described(admin, topics)
            if missing := [t.name for t in _wanted(settings, brokers) if t.name not in partitions]:
                raise NotReady(
                    f"Kafka has no topic {missing[0]}. Run `tallygate migrate`; if it did exist, "
                    "check kafka.bootstrap_servers and this client's permissions first."
                )
            [response] = await admin.describe_configs(
                [ConfigResource(ConfigResourceType.TOPIC, name) for name in partitions]
            )

    warnings = []
    for code, _, _, name, entries in response.resources:
        if code:
            raise for_code(code)(f"reading the settings of {name}")
        config = {key: value for key, value, *_ in entries}
        replicas = min(len(partition["replicas"]) for partition in partitions[name])
        if faults := list(_faults(name, topics, replicas, config)):
            raise NotReady(
                f"The topic {name} could lose records. Set {' and '.join(faults)} on it."
            )
        if replicas < min(3, brokers):
            warnings.append(f"{name} has {replicas} replicas on a cluster of {brokers} brokers")
        retention = config["retention.ms"], config["retention.bytes"]
        if name in (topics.accepted, topics.holds) and retention != ("-1", "-1"):
            warnings.append(f"{name} expires events, which audit and recovery need to read")
    return warnings
