"""The producer's client: submit requests, and await their outcomes."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing
from typing import Self

import anyio
from aiokafka import AIOKafkaProducer

from tallygate._io import kafka_clients, trace_context
from tallygate._io.kafka_settings import Kafka, kafka_from_environment
from tallygate._io.partitions import TIMEOUT_S, partitions_of, unavailable
from tallygate.client.outcomes import Watcher
from tallygate.client.receipts import Receipt
from tallygate.client.sending import CheckedRequest, Submittable, check, send
from tallygate.events import Event
from tallygate.requests import InvalidRequest

_RECORDS_AT_ONCE = 2000
_MAYBE_SENT = "Some requests may have been written. Submit them all again: a resend is safe."


class Client:
    """Use it in `async with`. One client serves any number of tasks.

    Without `kafka`, the settings come from where the `tallygate` command finds them.
    """

    def __init__(self, kafka: Kafka | None = None, *, send_timeout_s: float = TIMEOUT_S) -> None:
        self._kafka = kafka or kafka_from_environment()
        self._topic = self._kafka.topics.requests
        self._send_timeout_s = send_timeout_s
        self._watcher = Watcher(self._kafka)
        self._open = False
        self._producer: AIOKafkaProducer | None = None
        self._connection = AsyncExitStack()
        self._connecting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        await self._connect()
        self._open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open = False
        with anyio.CancelScope(shield=True):
            await self._watcher.close()
            await self._disconnect()

    async def submit(self, request: Submittable, *, traceparent: str | None = None) -> Receipt:
        """Send a `Request`, or its fields, or its JSON. Returns once Kafka has it.

        Raises `InvalidRequest` before sending, or `Unavailable`.
        """
        [receipt] = await self._send([check(request)], trace_context.headers_for(traceparent))
        return receipt

    async def submit_all(
        self, requests: Iterable[Submittable], *, traceparent: str | None = None
    ) -> list[Receipt]:
        """Like `submit`, in batches. If any request is invalid, none is sent."""
        headers = trace_context.headers_for(traceparent)
        checked = []
        for index, request in enumerate(requests):
            try:
                checked.append(check(request))
            except InvalidRequest as error:
                raise InvalidRequest(f"requests[{index}]: {error}", error.request_id) from None
            if index % _RECORDS_AT_ONCE == _RECORDS_AT_ONCE - 1:
                await asyncio.sleep(0)
        receipts = []
        for start in range(0, len(checked), _RECORDS_AT_ONCE):
            receipts += await self._send(checked[start : start + _RECORDS_AT_ONCE], headers)
        return receipts

    async def outcome(
        self, receipt: Receipt, *, final: bool = False, timeout_s: float = 120
    ) -> Event:
        """The request's latest event. For a resend, that may have been published long ago.

        With `final`, a hold is not an outcome: the wait goes on until an operator closes it.
        Raises `NoOutcome` after `timeout_s`.
        """
        async with aclosing(self.outcomes([receipt], final=final, timeout_s=timeout_s)) as events:
            return await anext(events)

    def outcomes(
        self, receipts: Iterable[Receipt], *, final: bool = False, timeout_s: float = 120
    ) -> AsyncGenerator[Event]:
        """Like `outcome`, for each receipt in order. It gives up after `timeout_s` of silence."""
        self._require_open()
        return self._watcher.outcomes(list(receipts), final=final, timeout_s=timeout_s)

    def _require_open(self) -> None:
        if not self._open:
            raise RuntimeError("use the client inside `async with tallygate.Client() as client`")

    async def _connect(self) -> AIOKafkaProducer:
        async with self._connecting:
            if self._producer is None:
                try:
                    async with AsyncExitStack() as stack:
                        producer = await stack.enter_async_context(
                            kafka_clients.producer(self._kafka, max_batch_size=256 * 1024)
                        )
                        with anyio.fail_after(self._send_timeout_s):
                            await partitions_of(producer, self._topic)
                        self._producer, self._connection = producer, stack.pop_all()
                except kafka_clients.FAILURES as error:
                    raise unavailable(self._kafka, error) from error
            return self._producer

    async def _disconnect(self) -> None:
        self._producer = None
        await self._connection.pop_all().aclose()

    async def _send(
        self, requests: Sequence[CheckedRequest], headers: trace_context.Headers
    ) -> list[Receipt]:
        self._require_open()
        producer = self._producer or await self._connect()
        trails = [self._watcher.trail_of(request.request_id.encode()) for request in requests]
        try:
            async with asyncio.timeout(self._send_timeout_s):
                places = await send(producer, self._topic, requests, headers)
        except kafka_clients.FAILURES as error:
            # A batch that failed has used up sequence numbers, so this producer cannot go on.
            if self._producer is producer:
                await self._disconnect()
            raise unavailable(self._kafka, error, _MAYBE_SENT) from error
        return [
            Receipt(request.request_id, request.request_hash, *place, trail)
            for request, place, trail in zip(requests, places, trails, strict=True)
        ]
