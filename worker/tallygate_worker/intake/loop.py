"""Read the request topic into the ledger, no faster than the workers can judge.

The ledger keeps its own offsets, written in the same statement as the records. Kafka's group
offsets follow a little behind; they serve lag monitors, and operators who rewind the group.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import anyio
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import IllegalStateError

from tallygate._io import kafka_clients
from tallygate._io.kafka_settings import Kafka
from tallygate._io.partitions import Assignment
from tallygate_worker.intake.admission import Admission
from tallygate_worker.judging.scheduler import Scheduler
from tallygate_worker.kafka.offsets import read_offsets
from tallygate_worker.kafka.reader import Reader, reading
from tallygate_worker.ledger import intake, queue
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.outages import backoff
from tallygate_worker.telemetry import metrics
from tallygate_worker.telemetry.health import Health
from tallygate_worker.telemetry.logs import log

_SESSION_TIMEOUT_S = 6  # The least that brokers allow by default.
_COMMIT_EVERY_S = 1
_KAFKA_TIMEOUT_S = 20
_LEDGER_TIMEOUT_S = 15
_CHECK_AFTER_WAITING_S = 5
_CHECKS_UNTIL_STALLED = 3
_BATCH_RECORDS = 1000
_SHARE_EVERY_S = 0.02
_CLOSED_POLL_S = 0.1


class _LedgerAway(Exception):
    """It may be this worker alone that cannot reach Postgres, so it gives up its partitions."""


@contextmanager
def _ledger_deadline() -> Iterator[None]:
    with anyio.move_on_after(_LEDGER_TIMEOUT_S) as deadline:
        yield
    if deadline.cancelled_caught:
        raise _LedgerAway


class Intake:
    def __init__(
        self,
        ledger: Ledger,
        kafka: Kafka,
        scheduler: Scheduler,
        health: Health,
        on_event: Callable[[], None],
    ) -> None:
        self._ledger = ledger
        self._kafka = kafka
        self._scheduler = scheduler
        self._capacity = scheduler.capacity
        self._health = health
        self._on_event = on_event
        self._topic = kafka.topics.requests
        self._admission = Admission(
            ledger, prefix=kafka.topic_prefix, worker_id=scheduler.worker_id
        )
        self._assignment = Assignment()
        self._unwritten: deque[ConsumerRecord] = deque()
        self._reached: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self._stalls: dict[tuple[int, int], int] = {}
        self._committed_at = self._shared_at = self._waited_s = 0.0
        self._failures = 0

    def wants(self) -> int:
        """How many requests this worker would take from others, for lack of any of its own."""
        return 0 if self._unwritten or self._capacity.closed() else self._capacity.most

    async def run(self) -> NoReturn:
        while True:
            self._health.beat("intake")
            # Partitions are taken only by a worker that can reach the ledger.
            await intake.offsets_reached(self._ledger)
            try:
                await self._consume()
            except _LedgerAway:
                log.warning("leaving the partitions to other workers until Postgres answers")
            except kafka_clients.FAILURES as error:
                self._failures += 1
                self._health.waiting("kafka (intake)", kafka_clients.cause_of(error))
                await anyio.sleep(backoff(self._failures, first_s=0.1, longest_s=2))

    async def _consume(self) -> NoReturn:
        async with reading(
            self._kafka,
            group_id=self._kafka.topics.consumer_group,
            session_timeout_ms=_SESSION_TIMEOUT_S * 1000,
            heartbeat_interval_ms=1000,
            # While judging is full or Postgres is down, nothing is polled and the backlog stays
            # in Kafka: aiokafka fetches again only once its buffer is empty. That must not cost
            # the group membership. /healthz is what notices a stuck loop.
            max_poll_interval_ms=2**31 - 1,
            metadata_max_age_ms=10_000,
            request_timeout_ms=_KAFKA_TIMEOUT_S * 1000,
            fetch_max_wait_ms=200,
        ) as reader:
            consumer = reader.consumer
            self._assignment = Assignment()
            consumer.subscribe([self._topic], listener=self._assignment)
            try:
                while True:
                    self._health.beat("intake")
                    await self._turn(reader)
            finally:
                self._unwritten.clear()
                with anyio.CancelScope(shield=True):
                    await self._commit(consumer)

    async def _turn(self, reader: Reader) -> None:
        consumer = reader.consumer
        kafka_clients.require_alive(consumer)
        if self._assignment.has_changed:
            reader.clear()
            await self._reposition(consumer)
        elif self._unwritten:
            with _ledger_deadline():
                await self._admit()
        elif self._waited_s > _CHECK_AFTER_WAITING_S:
            await self._check_progress(consumer)
        else:
            await self._poll(reader)
        if time.monotonic() - self._committed_at > _COMMIT_EVERY_S:
            await self._commit(consumer)

    async def _reposition(self, consumer: AIOKafkaConsumer) -> None:
        """Start each partition from the lower of the ledger's offset and the group's."""
        self._assignment.has_changed = False
        self._unwritten.clear()
        self._reached, self._committed, self._stalls = {}, {}, {}
        if not (partitions := list(consumer.assignment())):
            return
        in_ledger = await self._ledger_offsets()
        with anyio.fail_after(_KAFKA_TIMEOUT_S):
            oldest = await consumer.beginning_offsets(partitions)
            in_group = {each: await consumer.committed(each) or 0 for each in partitions}
        try:
            for each in partitions:
                start = min(in_ledger.get(each.partition, 0), in_group[each])
                consumer.seek(each, max(start, oldest[each]))
                self._reached[each.partition] = start
                # One offset may be a transaction's control record, which is never delivered.
                if (expired := oldest[each] - in_ledger.get(each.partition, oldest[each])) > 1:
                    metrics.RECORDS_EXPIRED.inc(expired)
                    log.error("records expired unread", partition=each.partition, offsets=expired)
        except IllegalStateError:
            self._assignment.has_changed = True
        else:
            log.info("assigned", partitions=sorted(self._reached))
            self._resumed()

    async def _poll(self, reader: Reader) -> None:
        # The deadline is for a rebalance that never ends. A cancelled poll spoils the consumer,
        # which is then replaced.
        asked_at, busy = time.monotonic(), reader.busy
        with anyio.fail_after(2 * _KAFKA_TIMEOUT_S):
            records = await reader.poll(timeout_ms=500, enough=_BATCH_RECORDS)
        if not busy:  # A long batch keeps its partition's position still, and that is no stall.
            self._waited_s += time.monotonic() - asked_at
        if any(record.partition not in self._reached for record in records):
            self._assignment.has_changed = True
        self._unwritten += records

    async def _ledger_offsets(self) -> dict[int, int]:
        with _ledger_deadline():
            return await intake.offsets_reached(self._ledger)

    async def _check_progress(self, consumer: AIOKafkaConsumer) -> None:
        """Find two faults that raise no error: a consumer that has lost its brokers or stopped
        fetching, and records that the ledger forgot in a failover.
        """
        self._waited_s = 0
        partitions = [TopicPartition(self._topic, number) for number in self._reached]
        try:
            with anyio.fail_after(_KAFKA_TIMEOUT_S):
                await consumer.topics()
                ends = await consumer.end_offsets(partitions) if partitions else {}
                positions = {each: await consumer.position(each) for each in partitions}
        except IllegalStateError:
            return  # A rebalance took the partitions.
        behind = [(each.partition, at) for each, at in positions.items() if at < ends[each]]
        self._stalls = {place: self._stalls.get(place, 0) + 1 for place in behind}
        if _CHECKS_UNTIL_STALLED in self._stalls.values():
            raise kafka_clients.KafkaError("the request topic has records that do not arrive")
        self._resumed()
        in_ledger = await self._ledger_offsets()
        if any(in_ledger.get(number, 0) < at for number, at in self._reached.items()):
            self._read_again()

    def _resumed(self) -> None:
        self._failures = 0
        self._health.resumed("kafka (intake)")

    def _read_again(self) -> None:
        log.warning("the ledger is behind the request topic; reading again from its offsets")
        self._assignment.has_changed = True

    async def _admit(self) -> None:
        capacity = self._capacity
        await capacity.gather(len(self._unwritten))
        for_others = await self._wanted_by_others()
        with self._scheduler.vacancies(len(self._unwritten)) as vacancies:
            if records := self._take(vacancies + for_others):
                ends = {record.partition: record.offset + 1 for record in records}
                stretches = [intake.Stretch(n, self._reached[n], end) for n, end in ends.items()]
                admitted = await self._admission.admit(records, stretches, lease=vacancies)
                self._scheduler.start(admitted.leased)
        if not records:
            idle_s = _CLOSED_POLL_S if capacity.closed() else 1
            await capacity.wait_for_vacancy(_SHARE_EVERY_S if capacity.others_want else idle_s)
            return
        if admitted.refused:
            self._on_event()
        if admitted.contiguous:
            self._reached |= ends
        else:
            self._read_again()

    async def _wanted_by_others(self) -> int:
        """How many requests to leave unleased: for workers whose partitions give them too few,
        and in place of those that this worker would judge if it could reach its models.
        """
        capacity, now = self._capacity, time.monotonic()
        wanted = max(capacity.others_want, capacity.most * capacity.closed())
        if (
            len(self._unwritten) <= capacity.free
            or not wanted
            or now - self._shared_at < _SHARE_EVERY_S
        ):
            return 0
        self._shared_at = now
        return max(0, wanted - await queue.count_unleased(self._ledger, most=wanted))

    def _take(self, most: int) -> list[ConsumerRecord]:
        records: list[ConsumerRecord] = []
        size, most_bytes = 0, self._capacity.bytes_to_take
        while self._unwritten and len(records) < most and size < most_bytes:
            records.append(self._unwritten.popleft())
            size += len(records[-1].value or b"")
        return records

    async def _commit(self, consumer: AIOKafkaConsumer) -> None:
        """Nothing rests on this: a missed commit means only that some duplicates are read."""
        self._committed_at = time.monotonic()
        if self._reached != self._committed and not self._assignment.has_changed:
            offsets = {TopicPartition(self._topic, n): at for n, at in self._reached.items()}
            with anyio.move_on_after(2), suppress(*kafka_clients.FAILURES):
                await consumer.commit(offsets)
                self._committed = dict(self._reached)


async def read_backlog(ledger: Ledger, kafka: Kafka) -> dict[str, float]:
    ranges = await read_offsets(kafka, [kafka.topics.requests], stable=True)
    reached = await intake.offsets_reached(ledger)
    unread = (
        range(max(offsets.start, reached.get(each.partition, 0)), offsets.stop)
        for each, offsets in ranges.items()
    )
    return {"tallygate_kafka_backlog": sum(map(len, unread))}
