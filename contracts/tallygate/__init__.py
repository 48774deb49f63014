"""What producers and consumers import: Tallygate's requests, events and topic names."""

from tallygate.events import Accepted, Event, Held, Refused, Rejected, read_event
from tallygate.requests import InvalidRequest, Limit, Rate, Request, read_request
from tallygate.topics import Topics

__all__ = [
    "Accepted",
    "Event",
    "Held",
    "InvalidRequest",
    "Limit",
    "Rate",
    "Refused",
    "Rejected",
    "Request",
    "Topics",
    "read_event",
    "read_request",
]
