"""Find a topic's partitions, follow their assignment in a group, and read stretches of them."""

from collections.abc import AsyncGenerator, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import UnknownTopicOrPartitionError

from tallygate._io import kafka_clients
from tallygate._io.aiokafka_patches import connections_of
from tallygate._io.kafka_settings import Kafka
from tallygate.errors import Unavailable, UnreadableEvent
from tallygate.events import Event, read_event

TIMEOUT_S = 30


class MissingTopic(UnknownTopicOrPartitionError):  # type: ignore[misc]
    def __init__(self, topic: str) -> None:
        super().__init__(f"there is no topic {topic}")
        self.topic = topic


class Assignment(ConsumerRebalanceListener):  # type: ignore[misc]
    """Only takes note: aiokafka swallows a listener's errors and does not wait for its seeks.

    The reading loop clears `has_changed`, and then sets each partition's position.
    """

    is_given = False
    has_changed = True

    def on_partitions_revoked(self, revoked: Any) -> None:
        self.is_given, self.has_changed = False, True

    def on_partitions_assigned(self, assigned: Any) -> None:
        self.is_given = self.has_changed = True


def unavailable(kafka: Kafka, error: BaseException, then: str = "") -> Unavailable:
    if isinstance(error, MissingTopic):
        return Unavailable(
            f"Kafka at {kafka.bootstrap_servers} has no topic {error.topic}, or hides it from this "
            "client. Check topic_prefix, or run `tallygate migrate`."
        )
    return Unavailable(
        f"Kafka at {kafka.bootstrap_servers} failed: {kafka_clients.cause_of(error)}. "
        + (then or "Check bootstrap_servers and this client's permissions.")
    )


async def partitions_of(client: Any, *topics: str) -> list[TopicPartition]:
    """Asks for every topic, since naming a missing one could create it with unsafe settings."""
    cluster = await connections_of(client).fetch_all_metadata()
    found = []
    for topic in topics:
        if not (numbers := cluster.partitions_for_topic(topic)):
            raise MissingTopic(topic)
        found += [TopicPartition(topic, number) for number in sorted(numbers)]
    return found


async def read_until(
    consumer: AIOKafkaConsumer, ends: Mapping[TopicPartition, int]
) -> AsyncGenerator[tuple[TopicPartition, list[ConsumerRecord]]]:
    """Read from each partition's position to its end in `ends`, or a little further."""
    reading = list(ends)
    # Transactions' markers take up offsets, so no record need ever have the last one.
    while reading := [each for each in reading if await consumer.position(each) < ends[each]]:
        for batch in (await consumer.getmany(*reading, timeout_ms=10)).items():
            yield batch
        kafka_clients.require_alive(consumer)


def event_in(record: ConsumerRecord) -> Event | UnreadableEvent:
    try:
        return read_event(record.value)
    except UnreadableEvent as error:
        return UnreadableEvent(
            f"{record.topic}, partition {record.partition}, offset {record.offset}: {error}"
        )
