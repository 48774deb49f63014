"""What an operator is told when the ledger's own records are unreadable or contradictory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tallygate_ops.operators.acting import NotDone
from tallygate_worker.ledger.requests import State

UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
"""What stored JSON of the wrong shape makes its readers raise."""


class Damaged(NotDone):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The ledger is inconsistent: {cause}. Run `tallygate audit`.")


def state_fault(states: Sequence[tuple[State, int]]) -> str | None:
    """A request is in exactly one state. Gives a clause that says so if it is not."""
    if len(states) > 1:
        return f"is both {' and '.join(state for state, _ in states)}"
    return None if states else "is not pending, held or closed"


def only_state(request_id: str, states: Sequence[tuple[State, int]]) -> tuple[State, int]:
    """Its state and attempt. Raises `Damaged`."""
    if fault := state_fault(states):
        raise Damaged(f"{request_id} {fault}")
    return states[0]


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """The error's own message is left out, since it could quote a customer."""
    try:
        yield
    except UNREADABLE:
        raise Damaged(f"{what} cannot be read") from None
