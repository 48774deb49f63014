"""Follow the event topics on behalf of a client's receipts.

A new request is answered by an event yet to come. A resend gets no new event, and nothing tells
the client which of the two it has sent. So new events are followed from the start, and the past is
searched only for a request that has waited longer than new requests have lately taken.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

import anyio
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from tallygate._io import kafka_clients
from tallygate._io.kafka_settings import Kafka
from tallygate._io.partitions import TIMEOUT_S, event_in, partitions_of, read_until, unavailable
from tallygate.client.past_events import Search
from tallygate.client.receipts import Receipt, Trail
from tallygate.client.workers_progress import WorkersProgress
from tallygate.errors import NoOutcome
from tallygate.events import Event, Held

_CLOCK_SKEW_S = 1  # With a larger skew an event is missed here, and the search finds it later.
_LEAST_PATIENCE_S = 1
_TICK_S = 0.1
_METADATA_AGE_MS = 10_000


@dataclass(slots=True, eq=False)
class _Wait:
    receipts: deque[Receipt]
    timeout_s: float


def _count_partitions(consumer: AIOKafkaConsumer, topics: set[str]) -> int:
    return sum(len(consumer.partitions_for_topic(topic) or ()) for topic in topics)


class Watcher:
    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        # A trail lasts as long as a receipt refers to it, so a client that never waits keeps none.
        self._trails: WeakValueDictionary[bytes, Trail] = WeakValueDictionary()
        self._waits: set[_Wait] = set()
        self._awaited: set[Receipt] = set()
        self._latencies_s: deque[float] = deque([0], maxlen=100)
        self._tasks: list[asyncio.Task[None]] = []
        self._caught_up = False
        self._searching = False
        self._progress = WorkersProgress(kafka)
        self._has_waiters = asyncio.Event()

    def trail_of(self, key: bytes) -> Trail:
        """Ask for it before sending, so that no event can pass unnoted."""
        return self._trails.setdefault(key, Trail())

    async def close(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def outcomes(
        self, receipts: Sequence[Receipt], *, final: bool, timeout_s: float
    ) -> AsyncGenerator[Event]:
        for receipt in receipts:
            if self._trails.get(receipt.request_id.encode()) is not receipt.trail:
                raise ValueError(
                    f"the receipt for {receipt.request_id!r} is another client's; "
                    "submit the request again, which is safe, and wait on the new receipt"
                )
        if not self._tasks or any(task.done() for task in self._tasks):
            self._restart()
        wait = _Wait(deque(receipts), timeout_s)
        self._waits.add(wait)
        self._awaited.update(receipts)
        self._has_waiters.set()
        try:
            while wait.receipts:
                yield await self._next(wait, final)
                self._awaited.discard(wait.receipts.popleft())
        finally:
            self._waits.remove(wait)
            self._awaited.difference_update(wait.receipts)

    def _restart(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._caught_up = False
        # Not a task group: one that spanned the user's block would wrap the user's exceptions.
        loops = self._follow(), self._search_when_overdue()
        self._tasks = [asyncio.create_task(loop) for loop in loops]
        for task in self._tasks:
            task.add_done_callback(lambda _: self._wake_waiters())

    def _wake_waiters(self) -> None:
        for wait in self._waits:
            if wait.receipts:
                wait.receipts[0].trail.wake()

    async def _next(self, wait: _Wait, final: bool) -> Event:
        receipt, tasks = wait.receipts[0], self._tasks
        quiet_since = time.time()
        while True:
            event = receipt.outcome
            if event and (not isinstance(event, Held) or (self._caught_up and not final)):
                return event
            if receipt.trail.unreadable:
                raise receipt.trail.unreadable
            self._raise_failure(tasks)
            if time.time() >= quiet_since + wait.timeout_s:
                quiet_since = max(each.trail.heard_at for each in wait.receipts)
                if time.time() >= quiet_since + wait.timeout_s:
                    raise await self._no_outcome(wait)
            with suppress(TimeoutError):
                async with asyncio.timeout(quiet_since + wait.timeout_s - time.time()):
                    await receipt.trail.changed()

    def _raise_failure(self, tasks: list[asyncio.Task[None]]) -> None:
        for task in tasks:
            if task.done() and not task.cancelled() and (error := task.exception()):
                if isinstance(error, kafka_clients.KafkaError | TimeoutError):
                    raise unavailable(self._kafka, error) from error
                raise error
        if any(task.done() for task in tasks):
            raise RuntimeError("the client was closed while an outcome was awaited")

    async def _follow(self) -> None:
        while True:
            async with kafka_clients.consumer(
                self._kafka, metadata_max_age_ms=_METADATA_AGE_MS
            ) as consumer:
                partitions = await self._catch_up(consumer)
                topics = {each.topic for each in partitions}
                # Start again when partitions are added.
                while _count_partitions(consumer, topics) <= len(partitions):
                    for records in (await consumer.getmany(timeout_ms=1000)).values():
                        self._note(records)
                    kafka_clients.require_alive(consumer)
                self._caught_up = False

    async def _catch_up(self, consumer: AIOKafkaConsumer) -> list[TopicPartition]:
        """Read what has been published since the oldest open receipt's request was sent."""
        topics = self._kafka.topics
        sent = [
            t.sent_at for t in self._trails.values() if not t.decision or t.decision.type == "held"
        ]
        since_ms = int((min(sent, default=time.time()) - _CLOCK_SKEW_S) * 1000)
        with anyio.fail_after(TIMEOUT_S):
            partitions = await partitions_of(consumer, topics.accepted, topics.holds)
            ends = await consumer.end_offsets(partitions)
            starts = await consumer.offsets_for_times(dict.fromkeys(partitions, since_ms))
        consumer.assign(partitions)
        for each, end in ends.items():
            consumer.seek(each, min(end, starts[each].offset) if starts[each] else end)
        async for _, records in read_until(consumer, ends):
            self._note(records)
        self._caught_up = True
        self._wake_waiters()
        return partitions

    def _note(self, records: list[ConsumerRecord]) -> None:
        for record in records:
            if trail := self._trails.get(record.key):
                if not trail.heard_at:
                    self._latencies_s.append(max(0, record.timestamp / 1000 - trail.sent_at))
                trail.note(event_in(record))

    def _is_overdue(self, wait: _Wait) -> bool:
        """Whether its first unanswered request has waited longer than new ones lately have."""
        patience_s = min(_LEAST_PATIENCE_S + 1.25 * max(self._latencies_s), wait.timeout_s / 4)
        for receipt in wait.receipts:
            if not receipt.trail.searched and receipt.outcome is None:
                return time.time() - receipt.trail.sent_at > patience_s
        return False

    async def _search_when_overdue(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            if not self._waits:
                self._has_waiters.clear()
                await self._has_waiters.wait()
            elif self._caught_up and any(map(self._is_overdue, self._waits)):
                self._awaited.update(*(wait.receipts for wait in self._waits))
                receipts = [r for r in self._awaited if not r.trail.searched and r.outcome is None]
                self._searching = True
                try:
                    await Search(self._kafka, receipts, self._awaited.__contains__).run()
                finally:
                    self._searching = False

    async def _no_outcome(self, wait: _Wait) -> NoOutcome:
        receipt = wait.receipts[0]
        others = sum(each.outcome is None for each in wait.receipts if each is not receipt)
        who = repr(receipt.request_id) + (f" and {others:,} more" if others else "")
        return NoOutcome(
            f"No outcome for {who} in {wait.timeout_s:g} s. {await self._why(receipt)} "
            "A request that was sent stands, and may still be accepted."
        )

    async def _why(self, receipt: Receipt) -> str:
        if receipt.outcome:
            return "It is held until an operator acts: see `tallygate holds list`."
        searching = self._searching and not receipt.trail.searched
        more = " If it is a resend, wait longer: past events were still being searched."
        return await self._progress.explain(receipt) + (more if searching else "")
