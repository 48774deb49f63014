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
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

import anyio
import asyncpg
from aiokafka import AIOKafkaProducer

from tallygate import kafka_clients
from tallygate.events import SCHEMA_VERSION
from tallygate.kafka_settings import Kafka
from tallygate_worker import metrics
from tallygate_worker.backoff import backoff
from tallygate_worker.health import Health
from tallygate_worker.history import compare_histories
from tallygate_worker.kafka.marker import KEY, Marker
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.logs import log

LEASE_S = 8
_RENEW_AFTER_S = 1
_TRANSACTION_TIMEOUT_S = 10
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
        self._renewed_at = 0.0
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
            finishing = self._finishing
            if not await self._lease():
                self._health.resumed("kafka (publishing)")
                if finishing:
                    return
                await anyio.sleep(0.5)
                continue
            try:
                await self._publish()
                return
            except _Overtaken:
                log.info("another worker is publishing")
            # aiokafka asserts that a producer which has failed is not used again.
            except (*kafka_clients.FAILURES, AssertionError) as error:
                self._failures += 1
                self._health.waiting("kafka (publishing)", kafka_clients.cause_of(error))
                await anyio.sleep(backoff(self._failures, first_s=0.1, longest_s=2))

    async def _lease(self) -> bool:
        self._health.beat("publisher")
        self._renewed_at = time.monotonic()
        return bool(await self._ledger.value("lease_publisher", self._worker_id, LEASE_S))

    async def _publish(self) -> None:
        async with kafka_clients.producer(
            self._kafka,
            transactional_id=self._topics.transactional_id,
            transaction_timeout_ms=_TRANSACTION_TIMEOUT_S * 1000,
            retry_backoff_ms=10,
            max_batch_size=256 * 1024,
            metadata_max_age_ms=30_000,
        ) as producer:
            marker, batches = await compare_histories(self._ledger, self._kafka)
            last = Marker(batches.ledger_id, batches.stamped, batches.stamped_id)
            committed = marker.batch if marker else 0
            if committed == last.batch - 1:
                await self._send(producer, last)
            elif committed != last.batch:
                raise _Overtaken
            log.info("publishing", batch=last.batch)
            await self._follow_outbox(producer, last)

    async def _follow_outbox(self, producer: AIOKafkaProducer, last: Marker) -> None:
        """`last` is both the last stamped batch and the last that Kafka committed."""
        busy_at = time.monotonic()
        while True:
            self._failures = 0
            self._health.resumed("kafka (publishing)")
            if time.monotonic() - self._renewed_at > _RENEW_AFTER_S and not await self._lease():
                raise _Overtaken
            self._woken.clear()
            finishing = self._finishing
            stamped = await self._ledger.fetch(
                "advance", last.batch, last.batch_id, _BATCH_EVENTS, _BATCH_BYTES
            )
            if not stamped:
                raise _Overtaken
            if stamped[0]["stamped"] != last.batch:
                last = Marker(last.ledger_id, *stamped[0])
                await self._send(producer, last)
                busy_at = time.monotonic()
            elif finishing:
                return
            else:
                idle_s = time.monotonic() - busy_at
                with suppress(TimeoutError):
                    async with asyncio.timeout(
                        min(_SHORTEST_POLL_S + idle_s / 10, _LONGEST_POLL_S)
                    ):
                        await self._woken.wait()

    async def _send(self, producer: AIOKafkaProducer, marker: Marker) -> None:
        rows = await self._ledger.fetch("stamped_events", marker.batch, marker.batch_id)
        if not rows:
            raise _Overtaken
        events = [row for row in rows if row["event"] is not None]
        with anyio.fail_after(_TRANSACTION_TIMEOUT_S):
            await producer.begin_transaction()
            sends = await self._send_events(producer, events)
            sends.append(await producer.send(self._topics.marker, marker.to_json(), KEY, 0))
            # aiokafka would commit even though a send had failed.
            await asyncio.gather(*sends)
            await producer.commit_transaction()
        metrics.PUBLISHED.inc(len(events))

    async def _send_events(
        self, producer: AIOKafkaProducer, events: Sequence[asyncpg.Record]
    ) -> list[asyncio.Future[object]]:
        sends = []
        for event_type, key, traceparent, event in events:
            headers = [("type", event_type.encode()), _SCHEMA_VERSION]
            if traceparent:
                headers.append(("traceparent", traceparent.encode()))
            topic = self._topics.for_event(event_type)
            sends.append(await producer.send(topic, event, key, headers=headers))
        return sends
