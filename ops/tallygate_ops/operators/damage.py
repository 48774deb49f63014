"""What an operator is told when the ledger's own records are unreadable or contradictory."""

from collections.abc import Iterator
from contextlib import contextmanager

from tallygate_ops.operators.acting import NotDone

UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
"""What stored JSON of the wrong shape makes its readers raise."""


class Damaged(NotDone):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The ledger is inconsistent: {cause}. Run `tallygate audit`.")


class Stateless(Damaged):
    def __init__(self, request_id: str) -> None:
        super().__init__(f"{request_id} is not pending, held or closed")


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """The error's own message is left out, since it could quote a customer."""
    try:
        yield
    except UNREADABLE:
        raise Damaged(f"{what} cannot be read") from None
