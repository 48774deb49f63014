"""All that the ledger knows of one request."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal, cast

from tallygate import Accepted, Held, Rejected, Request, read_event, read_request
from tallygate.amounts import plain
from tallygate_ops.operators.acting import Action, NotDone
from tallygate_ops.operators.transactions import snapshot
from tallygate_worker.gate.checks import Evidence, recompute
from tallygate_worker.gate.claims import Answer, Claim
from tallygate_worker.gate.documents import Row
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
class Story:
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
            return f"is being {'replayed' if self.attempt > 1 else 'judged'}"
        closers = [each.operator for each in self.actions if each.action in ("approve", "reject")]
        when = self.steps[-1].event.decided_at
        by = closers[-1] if closers else "the gate"
        return f"was {self.state} by {by} at {when:%Y-%m-%d %H:%M:%S} UTC"


def _reading(request: Request, rows: list[Row], answer: Answer) -> Reading:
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


def _step(request: Request | None, event: str, stored: str | None) -> Step:
    decision = cast(Accepted | Held | Rejected, read_event(event.encode()))
    if request is None or stored is None:
        return Step(decision, None, [])
    evidence = stored_evidence(stored)
    rows = evidence.document.rows
    return Step(decision, evidence, [_reading(request, rows, each) for each in evidence.answers])


async def load_story(ledger: Ledger, request_id: str) -> Story:
    """Raises `UnknownRequest`."""
    async with snapshot(ledger) as moment:
        found = await moment.fetch("story_request", request_id)
        decisions = await moment.fetch("story_decisions", request_id)
        actions = await moment.fetch("story_actions", request_id)
    if not found:
        raise UnknownRequest(request_id)
    fields = dict(found[0])
    body, pending = fields.pop("body"), fields.pop("pending_attempt")
    request = None if body is None else read_request(body.encode())
    steps = [_step(request, *row) for row in decisions]
    waiting = pending is not None or not steps
    return Story(
        **fields,
        request=request,
        state="pending" if waiting else steps[-1].event.type,
        attempt=(pending or 1) if waiting else steps[-1].event.attempt,
        steps=steps,
        actions=[Action.stored(row) for row in actions],
        spent=(await read_spent(ledger, [request]))[0] if request else {},
    )
