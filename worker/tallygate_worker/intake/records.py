"""What a record of the request topic holds."""

import hashlib
import re

from aiokafka import ConsumerRecord

from tallygate._io.trace_context import TRACEPARENT
from tallygate.requests import MAX_RECORD_BYTES, InvalidRequest, Request, read_request
from tallygate_worker.kafka.batches import Oversized
from tallygate_worker.ledger.events import event_id

_is_traceparent = re.compile(TRACEPARENT.encode()).fullmatch


def request_in(record: ConsumerRecord) -> Request:
    """Raises `InvalidRequest`."""
    if isinstance(record, Oversized):
        size = record.serialized_value_size
        raise InvalidRequest(f"the record is {size} bytes; the limit is {MAX_RECORD_BYTES}")
    return read_request(record.value)


def payload_hash(record: ConsumerRecord) -> bytes:
    if isinstance(record, Oversized):
        return record.value_sha256
    return hashlib.sha256(record.value or b"").digest()


def refusal_id(prefix: str, record: ConsumerRecord) -> str:
    return event_id(prefix, record.partition, record.offset, payload_hash(record).hex())


def body_of(record: ConsumerRecord) -> str:
    return str(record.value.decode().removeprefix("\ufeff"))


def traceparent_of(record: ConsumerRecord) -> str | None:
    for name, value in record.headers:
        if name == "traceparent" and value and _is_traceparent(value):
            return str(value.decode())
    return None
