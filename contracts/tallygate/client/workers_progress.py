"""Say why a request has no outcome, from how far the workers have read."""

import asyncio
import time

import anyio

from tallygate._io import kafka_clients
from tallygate._io.kafka_settings import Kafka
from tallygate.client.receipts import Receipt

_TIMEOUT_S = 3
_FRESH_S = 2


class WorkersProgress:
    """Thousands of waits can time out together, so they share one question to Kafka."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._asking = asyncio.Lock()
        self._asked_at = float("-inf")
        self._read_to: dict[int, int] = {}
        self._failure: str | None = None

    async def explain(self, receipt: Receipt) -> str:
        oldest_wanted = time.monotonic() - _FRESH_S
        async with self._asking:
            if self._asked_at < oldest_wanted:
                await self._ask()
        if self._failure:
            return (
                "Check that Kafka and `tallygate worker` are running (asking Kafka how far the "
                f"workers have read failed: {self._failure})."
            )
        if self._read_to.get(receipt.partition, 0) > receipt.offset:
            return (
                "A worker has read it but not decided: a model or source may be down, or the "
                "policy paused. `tallygate status` says which."
            )
        return (
            f"No worker has read it from {self._kafka.topics.requests}: `tallygate worker` is not "
            "running, or is behind."
        )

    async def _ask(self) -> None:
        try:
            with anyio.fail_after(_TIMEOUT_S):
                async with kafka_clients.admin(self._kafka) as admin:
                    group = self._kafka.topics.consumer_group
                    offsets = await admin.list_consumer_group_offsets(group)
            self._read_to = {each.partition: at.offset for each, at in offsets.items()}
            self._failure = None
        except kafka_clients.FAILURES as error:
            self._failure = kafka_clients.cause_of(error)
        self._asked_at = time.monotonic()
