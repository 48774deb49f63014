"""Read the accepted events, and give each to a handler exactly once.

Safety rests on one thing: the event's id is recorded in the handler's own transaction. Offsets only
save reading. They are kept in the consumer's database as well as in Kafka, and the lower counts, so
that a rewound group reads again and so does a database that was restored.
"""

import asyncio
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import anyio
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from tallygate._io import kafka_clients
from tallygate._io.kafka_settings import Kafka, kafka_from_environment
from tallygate._io.partitions import TIMEOUT_S, Assignment, event_in, partitions_of, unavailable
from tallygate.consumer.effects import Delivery, Effects, Handler, PostgresDown, log
from tallygate.errors import Unavailable, UnreadableEvent
from tallygate.events import Accepted

_RECORDS_AT_ONCE = 1000
_QUIET_POLLS = 50


async def consume(
    handler: Handler,
    *,
    name: str,
    policies: Collection[str],
    dsn: str,
    kafka: Kafka | None = None,
    schema: str = "public",
    attempts: int = 8,
    timeout_s: float = 60,
    events_per_transaction: int = 1,
    stop_at_end: bool = False,
    instance_id: str | None = None,
    skip_unreadable: Collection[tuple[int, int]] = (),
) -> int:
    """Call `await handler(connection, event)` for each accepted event of `policies`.

    What the handler writes through `connection` is committed once for each event and `name`,
    however many instances run, crash or are rewound. A new `name` starts from the first event.

    Runs until it is cancelled or, with `stop_at_end`, has caught up; then gives the number of
    events that it handled. Raises `HandlerFailed` and `UnreadableEvent` rather than skip an event,
    and `Unavailable` if it cannot start. Once it has started, it waits out any outage.
    """
    if isinstance(policies, str) or not policies:
        raise ValueError('policies: must be a list of at least one name, such as ["refunds"]')
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,100}", name):
        raise ValueError("name: must be 1 to 100 letters, digits, dots, hyphens or underscores")
    if not re.fullmatch(r"\w{1,63}", schema):
        raise ValueError("schema: must be 1 to 63 letters, digits or underscores")
    if min(attempts, events_per_transaction) < 1 or not 0 < timeout_s <= 86400:
        raise ValueError(
            "attempts and events_per_transaction must be at least 1, and timeout_s above 0 and at "
            "most a day"
        )
    effects = Effects(handler, name, dsn, schema, attempts, timeout_s, events_per_transaction)
    kafka, policies = kafka or kafka_from_environment(), frozenset(policies)
    await _Consumer(kafka, effects, policies, stop_at_end, instance_id, skip_unreadable).run()
    return effects.handled


def group_id(kafka: Kafka, name: str, policies: Collection[str]) -> str:
    """Names the policies too: an offset says nothing about a policy that was not being read."""
    listed = "+".join(quote(policy, safe="") for policy in sorted(policies))
    return f"{kafka.topic_prefix}.consumers.{name}.{listed}"


@dataclass
class _Consumer:
    kafka: Kafka
    effects: Effects
    policies: frozenset[str]
    stop_at_end: bool
    instance_id: str | None
    skip_unreadable: Collection[tuple[int, int]]

    def __post_init__(self) -> None:
        self._group = group_id(self.kafka, self.effects.name, self.policies)
        self._assignment = Assignment()
        self._has_started = False
        self._outages = 0
        self._handled_to: dict[int, int] = {}
        self._ends: dict[TopicPartition, int] = {}
        self._other_policies: set[str] = set()

    async def run(self) -> None:
        while True:
            try:
                await self.effects.create_tables()
                return await self._read()
            except Unavailable:
                raise
            except PostgresDown as error:
                cause = error.__cause__
                outage = Unavailable(f"Postgres failed: {type(cause).__name__}: {cause}.")
            except kafka_clients.FAILURES as error:
                outage = unavailable(self.kafka, error)
            finally:
                self.effects.disconnect()
            if not self._has_started:
                raise outage
            log.warning("%s The consumer %s will try again.", outage, self.effects.name)
            self._outages += 1
            await asyncio.sleep(min(0.2 * self._outages, 5))

    async def _read(self) -> None:
        topic = self.kafka.topics.accepted
        async with kafka_clients.consumer(
            self.kafka,
            group_id=self._group,
            group_instance_id=self.instance_id,
            session_timeout_ms=9000,
            heartbeat_interval_ms=1000,
            # A slow handler must not cost the group membership; `timeout_s` bounds a stuck one.
            max_poll_interval_ms=2**31 - 1,
            metadata_max_age_ms=10_000,
            fetch_max_wait_ms=100,
        ) as consumer:
            if not self._has_started:
                with anyio.fail_after(TIMEOUT_S):
                    await partitions_of(consumer, topic)
            self._assignment = assignment = Assignment()
            consumer.subscribe([topic], listener=assignment)
            quiet = 0
            while True:
                if assignment.has_changed and assignment.is_given:
                    await self._reposition(consumer)
                with anyio.fail_after(2 * TIMEOUT_S):
                    fetched = await consumer.getmany(timeout_ms=100, max_records=_RECORDS_AT_ONCE)
                    kafka_clients.require_alive(consumer)
                    # A client that has lost every broker raises nothing until it is asked.
                    if (quiet := 0 if fetched else quiet + 1) % _QUIET_POLLS == _QUIET_POLLS - 1:
                        await consumer.topics()
                for partition, records in fetched.items():
                    if not assignment.has_changed:
                        await self._handle_records(consumer, partition, records)
                if self.stop_at_end and await self._is_at_end(consumer):
                    return

    async def _reposition(self, consumer: AIOKafkaConsumer) -> None:
        self._assignment.has_changed = False
        partitions = list(consumer.assignment())
        rows = await self.effects.fetch("consumer_offsets", self._group)
        self._handled_to = {row[0]: row[1] for row in rows}
        with anyio.fail_after(TIMEOUT_S):
            self._ends = await consumer.end_offsets(partitions) if partitions else {}
            in_group = {each: await consumer.committed(each) for each in partitions}
        if not self._assignment.has_changed:
            for each, committed in in_group.items():
                start = min(self._handled_to.get(each.partition, 0), committed or 0)
                # Beyond the end, the offset is one of a topic that has been made anew.
                consumer.seek(each, start if start <= self._ends[each] else 0)
            self._has_started = True

    async def _is_at_end(self, consumer: AIOKafkaConsumer) -> bool:
        with anyio.fail_after(TIMEOUT_S):
            for partition, end in self._ends.items():
                if self._assignment.has_changed or await consumer.position(partition) < end:
                    return False
        return not self._assignment.has_changed

    async def _handle_records(
        self, consumer: AIOKafkaConsumer, partition: TopicPartition, records: list[ConsumerRecord]
    ) -> None:
        handled_to = self._handled_to.get(partition.partition, 0)
        # A gap of one is a transaction's marker.
        if handled_to and records[0].offset > handled_to + 1:
            await self._require_unexpired(consumer, partition, handled_to)
        deliveries, unreadable = self._deliveries_in(records)
        if not await self.effects.apply(deliveries, lambda: self._assignment.has_changed):
            return
        if unreadable:
            raise unreadable
        end = records[-1].offset + 1
        arguments = self._group, partition.partition, handled_to, end
        if not await self.effects.fetch("move_consumer_offset", *arguments):
            log.warning("The database has lost commits; reading again from its offsets.")
            self._assignment.has_changed = True
            return
        self._handled_to[partition.partition] = max(handled_to, end)
        self._outages = 0
        with anyio.move_on_after(2), suppress(*kafka_clients.FAILURES):
            await consumer.commit({partition: end})

    def _deliveries_in(
        self, records: list[ConsumerRecord]
    ) -> tuple[list[Delivery], UnreadableEvent | None]:
        """The events of our policies, up to the first record that cannot be read."""
        deliveries: list[Delivery] = []
        for record in records:
            event = event_in(record)
            place = record.partition, record.offset
            if not isinstance(event, Accepted):
                if place in self.skip_unreadable:
                    log.warning("Skipped partition %d, offset %d, as told.", *place)
                    continue
                what = event if isinstance(event, Exception) else f"A {event.type} event is here"
                return deliveries, UnreadableEvent(
                    f"{what}. If it is sure to be no payment, pass skip_unreadable=[{place}]."
                )
            if event.policy in self.policies:
                deliveries.append(Delivery(event, record.headers))
            elif event.policy not in self._other_policies:
                self._other_policies.add(event.policy)
                log.info("Passing over events of the policy %r.", event.policy)
        return deliveries, None

    async def _require_unexpired(
        self, consumer: AIOKafkaConsumer, partition: TopicPartition, handled_to: int
    ) -> None:
        with anyio.fail_after(TIMEOUT_S):
            oldest = (await consumer.beginning_offsets([partition]))[partition]
        if oldest > handled_to + 1:
            raise Unavailable(
                f"Offsets {handled_to} to {oldest - 1} of {partition.topic}, partition "
                f"{partition.partition}, expired unread. Settle them from `tallygate decisions`, "
                f"then set that partition's next_offset to {oldest} in tallygate_offsets."
            )
