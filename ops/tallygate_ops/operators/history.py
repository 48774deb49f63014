"""All that the ledger knows of one request."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from tallygate import Accepted, Held, Refused, Rejected, Request, read_event, read_request
from tallygate.amounts import plain
from tallygate.events import UNDECIDED
from tallygate_ops.operators.acting import NotDone
from tallygate_ops.operators.damage import Damaged, decoding, only_state
from tallygate_ops.operators.policies import load_pipeline
from tallygate_ops.operators.waiting import oldest_waiting
from tallygate_worker.gate.checks import recompute
from tallygate_worker.gate.claims import Answer, Claim
from tallygate_worker.gate.documents import Row, ids
from tallygate_worker.gate.evidence import Evidence
from tallygate_worker.gate.policy import Policy
from tallygate_worker.gate.selection import differences, selections
from tallygate_worker.gate.verdicts import Hold
from tallygate_worker.ledger.actions import UNREADABLE_ACTION, Action
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.decisions import read_spent
from tallygate_worker.ledger.policies import paused_policies
from tallygate_worker.ledger.requests import State, StoredDecision, StoredRequest, records_between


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

    def differences(self) -> list[str]:
        """The matters on which the models differ, if both gave an amount."""
        both = selections(self.evidence.answers, self.rows) if self.evidence else []
        return differences(*both) if len(both) == 2 else []


@dataclass(frozen=True, slots=True)
class RequestHistory:
    request_id: str
    stored: StoredRequest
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
    for found in selections([answer], rows):
        value = plain(recompute(request, found.rows, found.minus_rows))
        chosen = ids(found.rows), ids(found.minus_rows)
        return Reading(answer.model, answer.claim, None, *chosen, found.faults, value)
    return Reading(answer.model, answer.claim, answer.failure, [], [], [], None)


def _require_shape(evidence: Evidence) -> None:
    """Fail now on what would otherwise fail while it is being shown."""
    for row_id, description, amount, unit in evidence.document.rows:
        Decimal(amount)
        if not all(isinstance(text, str) for text in (row_id, description, amount, unit)):
            raise TypeError
    for answer in evidence.answers:
        if answer.claim is not None and Claim.__required_keys__ - answer.claim.keys():
            raise KeyError


async def _step(ledger: Ledger, request: Request | None, row: StoredDecision) -> Step:
    with decoding(f"an event of {row.request_id}"):
        if isinstance(event := read_event(row.event.encode()), Refused):
            raise TypeError
    if request is None or row.evidence is None:
        return Step(event, None, [])
    with decoding(f"the evidence of {row.request_id} at attempt {event.attempt}"):
        evidence = Evidence.stored(row.evidence)
        _require_shape(evidence)
        if request.rate and evidence.answers:
            pipeline = await load_pipeline(ledger, row.pipeline_version)
            request = Policy.stored(pipeline["policy"]).complete(request)
        readings = [read_answer(request, evidence.document.rows, each) for each in evidence.answers]
    return Step(event, evidence, readings)


async def load_history(ledger: Ledger, request_id: str) -> RequestHistory:
    """Raises `UnknownRequest` or `Damaged`."""
    if not (found := await records_between(ledger, first=request_id, last=request_id)):
        raise UnknownRequest(request_id)
    records = found[0]
    if (stored := records.request) is None:
        raise Damaged(f"{request_id} has decisions but no request")
    with decoding(f"the text of {request_id}"):
        request = None if stored.body is None else read_request(stored.body.encode())
    if any(action.action == UNREADABLE_ACTION for action in records.actions):
        raise Damaged(f"an action on {request_id} cannot be read")
    steps = [await _step(ledger, request, row) for row in records.decisions]
    state, attempt = only_state(request_id, records.states)
    if state == "held" and attempt != (steps and steps[-1].event.attempt):
        raise Damaged(f"{request_id} is held at attempt {attempt}, which is not its last decision")
    waiting = await oldest_waiting(ledger, 1, request_id=request_id) if state == "pending" else []
    return RequestHistory(
        request_id,
        stored,
        paused=any(pause.policy == stored.policy for pause in await paused_policies(ledger)),
        request=request,
        state=state,
        attempt=attempt,
        steps=steps,
        actions=records.actions,
        spent=(await read_spent(ledger, [request]))[0] if request else {},
        waits_for=waiting[0].why if waiting else None,
    )
