"""A request on its way to Kafka, checked by the same code that the worker will read it with."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from tallygate.faults import describe
from tallygate.requests import InvalidRequest, Request, read_request


class Outgoing(NamedTuple):
    request_id: str
    request_hash: str
    record: bytes


Submittable = Request | Mapping[str, Any] | bytes | Outgoing


def check(request: Submittable) -> Outgoing:
    """Raises `InvalidRequest` for anything that the worker would refuse as invalid."""
    if isinstance(request, Outgoing):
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
    return Outgoing(read.request_id, read.content_hash().hex(), record)
