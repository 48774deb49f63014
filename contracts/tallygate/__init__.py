"""What producers and consumers import. Each name is loaded when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tallygate._io.kafka_settings import Kafka
    from tallygate.client.client import Client
    from tallygate.client.receipts import Receipt
    from tallygate.consumer.consumer import consume
    from tallygate.errors import HandlerFailed, NoOutcome, Unavailable, UnreadableEvent
    from tallygate.events import Accepted, Event, Held, Refused, Rejected, read_event
    from tallygate.requests import InvalidRequest, Limit, Rate, Request, read_request
    from tallygate.topics import Topics

__all__ = [
    "Accepted",
    "Client",
    "Event",
    "HandlerFailed",
    "Held",
    "InvalidRequest",
    "Kafka",
    "Limit",
    "NoOutcome",
    "Rate",
    "Receipt",
    "Refused",
    "Rejected",
    "Request",
    "Topics",
    "Unavailable",
    "UnreadableEvent",
    "consume",
    "read_event",
    "read_request",
]

# The lightest first, so that a name costs no more than its own module would.
_MODULES = (
    "topics",
    "errors",
    "_io.kafka_settings",
    "requests",
    "events",
    "client.receipts",
    "client.client",
    "consumer.consumer",
)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in __all__:
            for module in _MODULES:
                if value := getattr(import_module(f"{__name__}.{module}"), name, None):
                    globals()[name] = value
                    return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
