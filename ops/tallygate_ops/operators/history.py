"""All that the ledger knows of one request."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal

from tallygate import (
    Accepted,
    Held,
    Refused,
    Rejected,
    Request,
    exact_json,
    read_event,
    read_request,
)
from tallygate.amounts import plain
from tallygate.events import UNDECIDED
from tallygate_ops.operators.acting import Action, NotDone
from tallygate_ops.operators.damage import Damaged, Stateless, decoding
from tallygate_ops.operators.transactions import snapshot
from tallygate_ops.operators.waiting import oldest_waiting
from tallygate_worker.gate.checks import Evidence, recompute
from tallygate_worker.gate.claims import Answer, Claim
from tallygate_worker.gate.documents import Row
from tallygate_worker.gate.policy import Policy
from tallygate_worker.gate.selection import select
from tallygate_worker.gate.verdicts import Hold
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.decisions import read_spent, stored_evidence

State = Literal["pending", "held", "accepted", "rejected"]


class UnknownRequest(NotDone):
    def __init__(self, request_id: str) -> None:
        super().__init__(
            f"There is no request {request_id}. If it was sent, it is still in Kafka or was "
            "refused: see `tallygate refusals list`."
        )


def marks(rows: Iterable[str], minus_rows: Iterable[str]) -> dict[str, str]:
    """`+` or `-` by row id."""
    return dict.fromkeys(rows, "+") | dict.fromkeys(minus_rows, "-")


@dataclass(frozen=True, slots=True)
class Reading:
    """One model's answer, and what code makes of it."""

    model: str
    claim: Claim | None
    failure: Hold | None
    rows: list[str]
    """Source row ids, as the gate counts them: of identical rows, the earliest."""
    minus_rows: list[str]
    faults: list[str]
    recomputed: str | None

    @property
    def adds_up(self) -> bool:
        if self.claim is None or self.recomputed is None:
            return False
        return Decimal(self.claim["value"]) == Decimal(self.recomputed)

    def marks(self) -> dict[str, str]:
        return marks(self.rows, self.minus_rows)


@dataclass(frozen=True, slots=True)
class Step:
    """One decision. `evidence` is `None` once erased."""

    event: Accepted | Held | Rejected
    evidence: Evidence | None
    readings: list[Reading]

    @property
    def rows(self) -> list[Row]:
        return self.evidence.document.rows if self.evidence else []


@dataclass(frozen=True, slots=True)
class RequestHistory:
    request_id: str
    policy: str
    document_id: str
    request_hash: bytes
    traceparent: str | None
    received_at: datetime
    erased_at: datetime | None
    paused: bool
    request: Request | None
    state: State
    attempt: int
    steps: list[Step]
    """Oldest first. An operator's decision follows the hold of the same attempt."""
    actions: list[Action]
    spent: dict[str, str]
    """The rows of the document that have paid by now, with the request that each paid."""
    waits_for: str | None
    """Why it has no decision, while it is pending."""

    @property
    def judged(self) -> Step | None:
        """The gate's last decision, which is what an operator reviews."""
        last = [step for step in self.steps if step.event.attempt == self.steps[-1].event.attempt]
        return last[0] if last else None

    def standing(self) -> str:
        """What became of it, as a clause that follows its id."""
        if self.state == "held":
            return f"is held at attempt {self.attempt}"
        if self.state == "pending":
            waits = f"is waiting to be {'replayed' if self.attempt > 1 else 'judged'}"
            return f"{waits} ({self.waits_for})" if self.waits_for else waits
        when = self.steps[-1].event.decided_at
        return f"was {self.state} by {self._closer()} at {when:%Y-%m-%d %H:%M:%S} UTC"

    def _closer(self) -> str:
        """A decision that was recovered from the topics has no action."""
        last = self.steps[-1]
        if last is self.judged and getattr(last.event, "reason", None) != UNDECIDED:
            return "the gate"
        if isinstance(last.event, Accepted):
            return last.event.decided_by.removeprefix("operator:").replace(",", " and ")
        rejecters = (a.operator for a in self.actions if a.stands_as("reject", self.attempt))
        return next(rejecters, "an operator")


def read_answer(request: Request, rows: list[Row], answer: Answer) -> Reading:
    if answer.claim is None or answer.claim["basis"] == "cannot_answer":
        return Reading(answer.model, answer.claim, answer.failure, [], [], [], None)
    selection = select(answer.claim, rows)
    counted = [rows[position] for position in selection.rows]
    deducted = [rows[position] for position in selection.minus_rows]
    return Reading(
        answer.model,
        answer.claim,
        None,
        [row[0] for row in counted],
        [row[0] for row in deducted],
        selection.faults,
        plain(recompute(request, counted, deducted)),
    )


def _require_shape(evidence: Evidence) -> None:
    """Fail now on what would otherwise fail while it is being shown."""
    for row_id, description, amount, unit in evidence.document.rows:
        Decimal(amount)
        if not all(isinstance(text, str) for text in (row_id, description, amount, unit)):
            raise TypeError
    for answer in evidence.answers:
        if answer.claim is not None and Claim.__required_keys__ - answer.claim.keys():
            raise KeyError


def _step(
    request_id: str, request: Request | None, event: str, stored: str | None, policy: str | None
) -> Step:
    with decoding(f"an event of {request_id}"):
        if isinstance(decision := read_event(event.encode()), Refused):
            raise TypeError
    if request is None or stored is None:
        return Step(decision, None, [])
    with decoding(f"the evidence of {request_id} at attempt {decision.attempt}"):
        evidence = stored_evidence(stored)
        _require_shape(evidence)
        if policy:
            request = Policy.stored(exact_json.loads(policy)).complete(request)
        readings = [read_answer(request, evidence.document.rows, each) for each in evidence.answers]
    return Step(decision, evidence, readings)


def _state(
    request_id: str, steps: list[Step], pending: int | None, held: int | None
) -> tuple[State, int]:
    last = steps[-1].event if steps else None
    states: list[tuple[State, int]] = []
    if pending is not None:
        states.append(("pending", pending))
    if held is not None:
        states.append(("held", held))
    if last and not isinstance(last, Held):
        states.append((last.type, last.attempt))
    if not states:
        raise Stateless(request_id)
    if len(states) > 1:
        raise Damaged(f"{request_id} is both {' and '.join(state for state, _ in states)}")
    if held is not None and held != (last and last.attempt):
        raise Damaged(f"{request_id} is held at attempt {held}, which is not its last decision")
    return states[0]


async def load_history(ledger: Ledger, request_id: str) -> RequestHistory:
    """Raises `UnknownRequest` or `Damaged`."""
    async with snapshot(ledger) as moment:
        found = await moment.fetch("story_request", request_id)
        decisions = await moment.fetch("story_decisions", request_id)
        actions = await moment.fetch("story_actions", request_id)
    if decisions and not found:
        raise Damaged(f"{request_id} has decisions but no request")
    if not found:
        raise UnknownRequest(request_id)
    fields = dict(found[0])
    body, pending, held = map(fields.pop, ("body", "pending_attempt", "held_attempt"))
    with decoding(f"the text of {request_id}"):
        request = None if body is None else read_request(body.encode())
    with decoding(f"an action on {request_id}"):
        acted = [Action.stored(row) for row in actions]
    steps = [_step(request_id, request, *row) for row in decisions]
    state, attempt = _state(request_id, steps, pending, held)
    spent = await read_spent(ledger, [request] if request else [])
    waiting = await oldest_waiting(ledger, 1, request_id=request_id) if pending else []
    return RequestHistory(
        **fields,
        request=request,
        state=state,
        attempt=attempt,
        steps=steps,
        actions=acted,
        spent=next(iter(spent.values()), {}),
        waits_for=waiting[0].why if waiting else None,
    )
