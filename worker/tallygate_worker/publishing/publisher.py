"""Move events from the outbox to Kafka, each exactly once.

One worker publishes at a time, under a lease. The lease only prevents duels. Safety comes from
three things, and holds even when two workers both believe that they have it:

* Starting a producer fences every older one and settles its transaction.
* Each transaction carries a marker, so a new publisher can read which batch was the last to commit.
* A batch is stamped by compare-and-set on the batch before it, and never changes afterwards.

After any error the publisher therefore assumes nothing, and starts again from a new producer.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from uuid import UUID

import anyio
from aiokafka import AIOKafkaProducer

from tallygate._io import kafka_clients
from tallygate._io.batches import Record, Sendings, start_batches
from tallygate._io.kafka_settings import Kafka
from tallygate.events import SCHEMA_VERSION
from tallygate_worker.batching import let_work_gather, wait_for
from tallygate_worker.ledger import outbox
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.outbox import Marker
from tallygate_worker.outages import backoff
from tallygate_worker.publishing.divergence import last_committed
from tallygate_worker.publishing.marker import KEY, TRANSACTION_TIMEOUT_S, fencing_producer, probe
from tallygate_worker.telemetry import metrics
from tallygate_worker.telemetry.health import Health
from tallygate_worker.telemetry.logs import log

LEASE_S = 8
_RENEW_EVERY_S = 1
_ASK_EVERY_S = 0.5
_BATCH_EVENTS = 2000
_BATCH_BYTES = 4_000_000
# Other workers' events arrive unannounced, so the outbox is polled: often just after it had any.
_SHORTEST_POLL_S = 0.005
_LONGEST_POLL_S = 0.2
_SCHEMA_VERSION = ("schema_version", str(SCHEMA_VERSION).encode())


class _Overtaken(Exception):
    """Another worker has taken the lease or moved the batches on."""


class Publisher:
    def __init__(self, ledger: Ledger, kafka: Kafka, worker_id: UUID, health: Health) -> None:
        self._ledger = ledger
        self._kafka = kafka
        self._topics = kafka.topics
        self._worker_id = worker_id
        self._health = health
        self._woken = asyncio.Event()
        self._marker_offset = -1
        self._finishing = False
        self._failures = 0

    def wake(self) -> None:
        """This worker has put an event in the outbox."""
        self._woken.set()

    def finish(self) -> None:
        """Make `run` return once the outbox is empty or is another worker's to empty."""
        self._finishing = True
        self.wake()

    async def run(self) -> None:
        while True:
            self._health.beat("publisher")
            finishing = self._finishing
            if not await self._lease():
                self._health.resumed("kafka (publishing)")
                if finishing:
                    return
                await anyio.sleep(_ASK_EVERY_S)
                continue
            async with anyio.create_task_group() as term:
                term.start_soon(self._keep_lease, term.cancel_scope)
                finished = await self._serve_term()
                term.cancel_scope.cancel()
                if finished:
                    return
            # It may be this worker alone that cannot reach Kafka, so the others get their turn.
            await outbox.resign_publisher(self._ledger, worker=self._worker_id)
            await anyio.sleep(backoff(self._failures, first_s=0.1, longest_s=4 * _ASK_EVERY_S))

    async def _lease(self) -> bool:
        return await outbox.lease_publisher(self._ledger, worker=self._worker_id, lease_s=LEASE_S)

    async def _keep_lease(self, term: anyio.CancelScope) -> None:
        """A task of its own, so that a slow take-over does not lose the lease to the next one."""
        while True:
            await anyio.sleep(_RENEW_EVERY_S)
            if not await self._lease():
                log.info("another worker is publishing")
                term.cancel()

    async def _serve_term(self) -> bool:
        """Publish with one producer. Gives whether it got to the end that `finish` asked for."""
        try:
            async with fencing_producer(self._kafka) as producer:
                await self._follow_outbox(producer, await self._take_over(producer))
        except _Overtaken:
            log.info("the batches have moved on; starting again from the marker")
            return False
        except kafka_clients.FAILURES as error:
            self._failures += 1
            self._health.waiting("kafka (publishing)", kafka_clients.cause_of(error))
            return False
        return True

    async def _take_over(self, producer: AIOKafkaProducer) -> Marker:
        """Send the stamped batch, unless Kafka has it."""

        async def find_end() -> int:
            self._health.beat("publisher")
            self._marker_offset = await probe(producer, self._kafka)
            return self._marker_offset

        marker, batches = await last_committed(self._ledger, self._kafka, find_end)
        last = Marker(batches.ledger_id, batches.stamped, batches.stamped_id)
        committed = marker.batch if marker else 0
        if committed == last.batch - 1:
            await self._send(producer, last)
        elif committed != last.batch:
            raise _Overtaken
        log.info("publishing", batch=last.batch)
        return last

    async def _follow_outbox(self, producer: AIOKafkaProducer, last: Marker) -> None:
        """`last` is both the last stamped batch and the last that Kafka committed."""
        busy_at = time.monotonic()
        while True:
            self._failures = 0
            self._health.resumed("kafka (publishing)")
            self._health.beat("publisher")
            self._woken.clear()
            finishing = self._finishing
            stamped = await outbox.advance(
                self._ledger, last=last, most=_BATCH_EVENTS, most_bytes=_BATCH_BYTES
            )
            if not stamped:
                raise _Overtaken
            if stamped[0] != last.batch:
                last = Marker(last.ledger_id, *stamped)
                if (sent := await self._send(producer, last)) < _BATCH_EVENTS:
                    await let_work_gather(sent, longest_s=0.1)
                busy_at = time.monotonic()
            elif finishing:
                return
            else:
                idle_s = time.monotonic() - busy_at
                await wait_for(self._woken, min(_SHORTEST_POLL_S + idle_s / 10, _LONGEST_POLL_S))

    async def _send(self, producer: AIOKafkaProducer, marker: Marker) -> int:
        """Gives the number of events."""
        rows = await outbox.stamped_events(self._ledger, last=marker)
        if not rows:
            raise _Overtaken
        events = [row for row in rows if row.event]
        with anyio.fail_after(TRANSACTION_TIMEOUT_S):
            await producer.begin_transaction()
            sends = await self._send_events(producer, events)
            marked = await producer.send(self._topics.marker, marker.to_json(), KEY, 0)
            # aiokafka would commit even though a send had failed.
            await asyncio.gather(*sends)
            self._follow_marker((await marked).offset)
            await producer.commit_transaction()
        metrics.PUBLISHED.inc(len(events))
        return len(events)

    def _follow_marker(self, offset: int) -> None:
        """A producer goes on writing to a topic that was deleted and made again."""
        if 0 <= offset <= self._marker_offset:  # A resend may be answered with no offset.
            raise kafka_clients.KafkaError(f"{self._topics.marker} has lost records")
        self._marker_offset = max(offset, self._marker_offset)

    async def _send_events(
        self, producer: AIOKafkaProducer, events: Sequence[outbox.Outgoing]
    ) -> Sendings:
        by_topic: dict[str, list[Record]] = defaultdict(list)
        for event_type, key, traceparent, event in events:
            headers = [("type", event_type.encode()), _SCHEMA_VERSION]
            if traceparent:
                headers.append(("traceparent", traceparent.encode()))
            by_topic[self._topics.for_event(event_type)].append((key, event, headers))
        sendings: Sendings = {}
        for topic, records in by_topic.items():
            await start_batches(producer, topic, records, sendings)
        return sendings
