"""What producers and consumers import. Each name is loaded when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tallygate._io.kafka_settings import Kafka as Kafka
    from tallygate.client.client import Client as Client
    from tallygate.client.receipts import Receipt as Receipt
    from tallygate.consumer.consumer import consume as consume
    from tallygate.errors import HandlerFailed as HandlerFailed
    from tallygate.errors import NoOutcome as NoOutcome
    from tallygate.errors import Unavailable as Unavailable
    from tallygate.errors import UnreadableEvent as UnreadableEvent
    from tallygate.events import Accepted as Accepted
    from tallygate.events import Event as Event
    from tallygate.events import Held as Held
    from tallygate.events import Refused as Refused
    from tallygate.events import Rejected as Rejected
    from tallygate.events import read_event as read_event
    from tallygate.requests import InvalidRequest as InvalidRequest
    from tallygate.requests import Limit as Limit
    from tallygate.requests import Rate as Rate
    from tallygate.requests import Request as Request
    from tallygate.requests import read_request as read_request
    from tallygate.topics import Topics as Topics
else:
    _NAMES = {
        "_io.kafka_settings": ["Kafka"],
        "client.client": ["Client"],
        "client.receipts": ["Receipt"],
        "consumer.consumer": ["consume"],
        "errors": ["HandlerFailed", "NoOutcome", "Unavailable", "UnreadableEvent"],
        "events": ["Accepted", "Event", "Held", "Refused", "Rejected", "read_event"],
        "requests": ["InvalidRequest", "Limit", "Rate", "Request", "read_request"],
        "topics": ["Topics"],
    }
    __all__ = sorted(name for names in _NAMES.values() for name in names)

    def __getattr__(name):
        for module, names in _NAMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
