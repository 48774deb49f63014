"""Situations that a producer or a consumer can meet, each with a message that says what to do."""


class Unavailable(ConnectionError):
    """Kafka or Postgres cannot be used, or is not set up. Trying again is always safe."""


class NoOutcome(TimeoutError):
    """A request has had no event in time. It stands, and may still be accepted."""


class UnreadableEvent(ValueError):
    """A record on an event topic is not an event that this version understands."""


class HandlerFailed(Exception):
    """A consumer's handler kept failing. The event is not recorded, and comes first next time."""
