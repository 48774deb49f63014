"""Read the request topic into the ledger, no faster than the workers can judge.

The ledger keeps its own offsets, written in the same statement as the records. Kafka's group
offsets follow a little behind; they serve lag monitors, and operators who rewind the group.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import anyio
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import IllegalStateError

from tallygate._io import kafka_clients
from tallygate._io.kafka_settings import Kafka
from tallygate_worker.backoff import backoff
from tallygate_worker.intake.admission import Admission
from tallygate_worker.judging.scheduler import LEASE_S, Scheduler
from tallygate_worker.kafka.reader import Reader, reading
from tallygate_worker.ledger.database import Ledger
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


class _OnRebalance(ConsumerRebalanceListener):  # type: ignore[misc]
    """Only takes note: aiokafka swallows a listener's errors and does not wait for its seeks."""

    def __init__(self) -> None:
        self.happened = True

    def on_partitions_revoked(self, revoked: Any) -> None:
        self.happened = True

    def on_partitions_assigned(self, assigned: Any) -> None:
        self.happened = True


class Intake:
    def __init__(
        self,
        ledger: Ledger,
        kafka: Kafka,
        judging: Scheduler,
        health: Health,
        on_event: Callable[[], None],
    ) -> None:
        self._ledger = ledger
        self._kafka = kafka
        self._judging = judging
        self._health = health
        self._on_event = on_event
        self._topic = kafka.topics.requests
        self._admission = Admission(
            ledger, prefix=kafka.topic_prefix, worker_id=judging.worker_id, lease_s=LEASE_S
        )
        self._rebalance = _OnRebalance()
        self._hand: deque[ConsumerRecord] = deque()
        self._reached: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self._stalls: dict[tuple[int, int], int] = {}
        self._committed_at = self._shared_at = self._waited_s = 0.0
        self._failures = 0

    def wants(self) -> int:
        """How many requests this worker would take from others, for lack of any of its own."""
        room = self._judging.room
        return 0 if self._hand or room.closed() else room.most

    async def run(self) -> NoReturn:
        while True:
            self._health.beat("intake")
            # Partitions are taken only by a worker that can reach the ledger.
            await self._ledger.fetch("offsets")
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
            # While the judges are full or Postgres is down, nothing is polled and the backlog stays
            # in Kafka: aiokafka fetches again only once its buffer is empty. That must not cost
            # the group membership. /healthz is what notices a stuck loop.
            max_poll_interval_ms=2**31 - 1,
            metadata_max_age_ms=10_000,
            request_timeout_ms=_KAFKA_TIMEOUT_S * 1000,
            fetch_max_wait_ms=200,
        ) as reader:
            consumer = reader.consumer
            self._rebalance = _OnRebalance()
            consumer.subscribe([self._topic], listener=self._rebalance)
            try:
                while True:
                    self._health.beat("intake")
                    await self._turn(reader)
            finally:
                self._hand.clear()
                with anyio.CancelScope(shield=True):
                    await self._commit(consumer)

    async def _turn(self, reader: Reader) -> None:
        consumer = reader.consumer
        kafka_clients.require_alive(consumer)
        if self._rebalance.happened:
            reader.clear()
            await self._reposition(consumer)
        elif self._hand:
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
        self._rebalance.happened = False
        self._hand.clear()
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
            self._rebalance.happened = True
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
            self._rebalance.happened = True
        self._hand += records

    async def _ledger_offsets(self) -> dict[int, int]:
        with _ledger_deadline():
            rows = await self._ledger.fetch("offsets")
        return dict(map(tuple, rows))

    async def _check_progress(self, consumer: AIOKafkaConsumer) -> None:
        """Silence proves nothing. A consumer that has lost its brokers or stopped fetching raises
        no error, and records that the ledger forgot in a failover do not come again unasked.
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
        self._rebalance.happened = True

    async def _admit(self) -> None:
        judging = self._judging
        await judging.room.gather(len(self._hand))
        for_others = await self._wanted_by_others()
        with judging.vacancies(len(self._hand)) as vacancies:
            if records := self._take(vacancies + for_others):
                stretches = {
                    record.partition: (self._reached[record.partition], record.offset + 1)
                    for record in records
                }
                admitted = await self._admission.admit(records, stretches, claim=vacancies)
                judging.start(admitted.claimed)
        if not records:
            idle_s = _CLOSED_POLL_S if judging.room.closed() else 1
            await judging.room.wait_for_vacancy(_SHARE_EVERY_S if judging.others_want else idle_s)
            return
        if admitted.refused:
            self._on_event()
        if admitted.contiguous:
            self._reached |= {partition: end for partition, (_, end) in stretches.items()}
        else:
            self._read_again()

    async def _wanted_by_others(self) -> int:
        """How many requests to leave unclaimed: for workers whose partitions give them too few,
        and in place of those that this worker would judge if it could reach its models.
        """
        room = self._judging.room
        if len(self._hand) <= room.free:
            return 0
        now, wanted = time.monotonic(), max(self._judging.others_want, room.most * room.closed())
        if not wanted or now - self._shared_at < _SHARE_EVERY_S:
            return 0
        self._shared_at = now
        unclaimed: int = await self._ledger.value("count_unclaimed", wanted)
        return max(0, wanted - unclaimed)

    def _take(self, most: int) -> list[ConsumerRecord]:
        records: list[ConsumerRecord] = []
        size, most_bytes = 0, self._judging.room.bytes_to_take
        while self._hand and len(records) < most and size < most_bytes:
            records.append(self._hand.popleft())
            size += len(records[-1].value or b"")
        return records

    async def _commit(self, consumer: AIOKafkaConsumer) -> None:
        """Nothing rests on this: a missed commit means only that some duplicates are read."""
        self._committed_at = time.monotonic()
        if self._reached != self._committed and not self._rebalance.happened:
            offsets = {TopicPartition(self._topic, n): at for n, at in self._reached.items()}
            with anyio.move_on_after(2), suppress(*kafka_clients.FAILURES):
                await consumer.commit(offsets)
                self._committed = dict(self._reached)
