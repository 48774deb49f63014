"""Check requests with the code that the worker will read them with, and write them to Kafka."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aiokafka import AIOKafkaProducer
from pydantic import ValidationError

from tallygate._io.batches import Sendings, start_batches
from tallygate._io.trace_context import Headers
from tallygate.faults import describe
from tallygate.requests import InvalidRequest, Request, read_request


class CheckedRequest(NamedTuple):
    request_id: str
    request_hash: str
    record: bytes


Submittable = Request | Mapping[str, Any] | bytes | CheckedRequest


def check(request: Submittable) -> CheckedRequest:
    """Raises `InvalidRequest` for anything that the worker would refuse as invalid."""
    if isinstance(request, CheckedRequest):
        return request
    if isinstance(request, bytes):
        record = request
    else:
        # A `Request` is checked again: `model_copy` does not validate, and only the record has a
        # size.
        fields = dict(request.__dict__ if isinstance(request, Request) else request)
        try:
            record = Request.model_validate(fields).to_json()
        except ValidationError as error:
            raise InvalidRequest(describe(error)) from None
    read = read_request(record)
    return CheckedRequest(read.request_id, read.content_hash().hex(), record)


async def send(
    producer: AIOKafkaProducer, topic: str, requests: Sequence[CheckedRequest], headers: Headers
) -> list[tuple[int, int]]:
    """The partition and offset of each, once Kafka has them all."""
    records = [(request_id.encode(), record, headers) for request_id, _, record in requests]
    if len(records) == 1:
        # This way, single requests from many tasks share batches.
        [(key, record, _)] = records
        sent = await producer.send_and_wait(topic, record, key, headers=headers)
        return [(sent.partition, sent.offset)]

    sendings: Sendings = {}
    try:
        await start_batches(producer, topic, records, sendings)
        places = [(0, 0)] * len(requests)
        for sending, members in sendings.items():
            first = await sending
            for offset, index in enumerate(members, first.offset):
                places[index] = first.partition, offset
        return places
    finally:
        for sending in sendings:
            sending.cancel()
