"""Situations that stop a command, each with a message that says what to do next."""


class Stopped(Exception):
    """Shown to the operator as one message, without a traceback."""


class BadConfig(Stopped):
    """The configuration cannot be used. The message names the key."""


class NotReady(Stopped):
    """Postgres or Kafka is not set up in the way that the promises rest on."""


class Diverged(Stopped):
    """The ledger and the event topics have different histories, so nothing may be published."""
