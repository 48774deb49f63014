"""The one error that the local stack raises."""


class StackError(Exception):
    """A part of the local stack cannot be prepared or started. The message says what to do."""
