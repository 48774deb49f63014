"""Approve a hold, or reject a hold or a request that waits."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from tallygate import Accepted, Held, Rejected, Request
from tallygate_ops.operators.acting import NotDone, Signature, record
from tallygate_ops.operators.history import RequestHistory, load_history
from tallygate_ops.operators.policies import RunningPolicy, policies_in_force
from tallygate_worker.config import Addresses
from tallygate_worker.gate.approval import (
    OVERRIDABLE,
    ApprovalCheck,
    Choice,
    check_approval,
    decided_by,
    rejected_by,
    undecided,
)
from tallygate_worker.gate.documents import Document
from tallygate_worker.gate.evidence import Evidence
from tallygate_worker.gate.verdicts import Accept
from tallygate_worker.ledger import holds
from tallygate_worker.ledger.actions import Action
from tallygate_worker.ledger.database import Ledger, RowsSpent
from tallygate_worker.ledger.decisions import Decision, decide
from tallygate_worker.ledger.events import Attempt, event_for, rejection_of
from tallygate_worker.ledger.requests import actions_between
from tallygate_worker.sources.reader import ReadFailed, SourceReader


class Stale(NotDone):
    """The hold is no longer as the operator saw it."""


class RuleBroken(NotDone):
    def __init__(self, checked: ApprovalCheck) -> None:
        self.obstacles = checked.obstacles
        causes = " ".join(f"{hold.reason}: {hold.detail}" for hold in self.obstacles)
        super().__init__(f"Not approved. {causes}")


@dataclass(frozen=True, slots=True)
class Approval:
    total: Accept
    unit: str
    event: Accepted | None
    """`None` while it waits for a second operator."""
    repeated: bool = False
    """This operator had proposed the same before, so nothing was recorded."""
    differing: list[Action] = field(default_factory=list)
    """Earlier proposals of something else."""


def _not_held(history: RequestHistory) -> str:
    return f"{history.request_id} is not held: it {history.standing()}. Nothing was changed."


def open_hold(history: RequestHistory, attempt: int | None) -> Held:
    """Raises `Stale` unless the request is held, at `attempt` if that is given."""
    if history.state != "held":
        raise Stale(_not_held(history))
    if attempt not in (None, history.attempt):
        raise Stale(
            f"{history.request_id} is now held at attempt {history.attempt}, not {attempt}. "
            "Nothing was changed. Review that attempt first."
        )
    event = history.steps[-1].event
    assert isinstance(event, Held)
    return event


@dataclass(frozen=True, slots=True)
class ApprovalInputs:
    """What an approval rests on: the workers' policies, and the rows as the attempt saw them."""

    request: Request
    policies: list[RunningPolicy]
    """An approval satisfies all of them, and is recorded under the first."""
    evidence: Evidence

    def check(self, choice: Choice) -> ApprovalCheck:
        policies = [each.policy for each in self.policies]
        return check_approval(self.request, policies, self.evidence, choice)

    @property
    def approvals(self) -> int:
        return max(each.policy.approvals for each in self.policies)


async def load_inputs(ledger: Ledger, history: RequestHistory) -> ApprovalInputs:
    """Raises `NotDone`."""
    if history.request is None or history.judged is None or history.judged.evidence is None:
        can = "Replay or reject it" if history.request else "Reject it, and send it under a new id"
        raise NotDone(f"{history.request_id} was recovered without its evidence. {can}.")
    policies = await policies_in_force(ledger, history.stored.policy)
    if not history.judged.rows:
        raise NotDone(
            f"{history.request_id} was held before any rows were read, so there are none to "
            "approve. Mend the cause and replay, or reject it."
        )
    spent = history.spent if policies[0].policy.rows == "once" else {}
    evidence = Evidence(history.judged.evidence.document, spent=spent)
    return ApprovalInputs(history.request, policies, evidence)


def proposals(actions: Iterable[Action], attempt: int) -> list[Action]:
    """Each operator's last approval of this attempt that waited for a second."""
    last = {a.operator: a for a in actions if a.stands_as("propose", attempt)}
    return list(last.values())


def seconded(
    actions: Iterable[Action], operator: str, attempt: int, approved: dict[str, Any]
) -> list[str]:
    """The other operator, if any, who proposed exactly the rows and overrides in `approved`."""
    return [
        proposal.operator
        for proposal in proposals(actions, attempt)
        if proposal.operator != operator and proposal.details == approved
    ][:1]


def _source_changed(held: Held) -> Stale:
    return Stale(
        f"The rows of document {held.document_id} have changed since attempt {held.attempt}. "
        "Nothing was approved. Replay the hold, and review it again if it is held again."
    )


async def _read_source(config: Addresses, running: RunningPolicy, document_id: str) -> Document:
    name = running.policy.source
    async with SourceReader(config.postgres, name, running.source(config)) as source:
        try:
            return (await source.read([document_id]))[0]
        except ReadFailed as error:
            raise NotDone(f"Not approved: source {source.name} cannot be read ({error}).") from None


@asynccontextmanager
async def _locked(ledger: Ledger, held: Held, *, same_rows: bool) -> AsyncIterator[Ledger]:
    async with ledger.transaction() as locked:
        await holds.share_pending(locked)
        replaced = await holds.lock_hold(locked, request_id=held.request_id, attempt=held.attempt)
        if replaced is not None:
            if same_rows and replaced:
                raise _source_changed(held)
            yield locked
            return
    raise await _overtaken(ledger, held.request_id)


async def _overtaken(ledger: Ledger, request_id: str) -> Stale:
    history = await load_history(ledger, request_id)
    return Stale(f"Someone else acted first: {request_id} {history.standing()}.")


async def _close(locked: Ledger, decision: Decision) -> None:
    await holds.reopen_attempt(locked, request_id=decision.request_id)
    try:
        written = await decide(locked, decisions=[decision])
    except RowsSpent:
        raise NotDone(
            "Not approved. already_counted: another request has just counted one of these rows."
        ) from None
    if not written:
        raise NotDone(f"Not approved: the policy {decision.policy} is paused. Resume it first.")


async def approve(
    config: Addresses,
    ledger: Ledger,
    request_id: str,
    choice: Choice,
    by: Signature,
    *,
    attempt: int | None = None,
) -> Approval:
    """Accept the total that code computes from the chosen rows. Raises `NotDone`."""
    by.require_note("to approve")
    if never := [reason for reason in choice.overrides if reason not in OVERRIDABLE]:
        raise NotDone(f"{never[0]} cannot be overridden. These can: {', '.join(OVERRIDABLE)}.")
    history = await load_history(ledger, request_id)
    held, stored = open_hold(history, attempt), history.stored
    if attempt is None and held.attempt > 1:
        raise NotDone(
            f"{request_id} has had {held.attempt} attempts. Review the last, and name it with "
            f"--attempt {held.attempt}."
        )
    inputs = await load_inputs(ledger, history)
    request, evidence, recorded_under = inputs.request, inputs.evidence, inputs.policies[0]
    for running in inputs.policies:
        if await _read_source(config, running, stored.document_id) != evidence.document:
            raise _source_changed(held)
    checked = inputs.check(choice)
    if checked.obstacles or (total := checked.total) is None:
        raise RuleBroken(checked)

    approved: dict[str, Any] = {
        "value": total.value,
        "rows": total.rows,
        "minus_rows": total.minus_rows,
        "overrides": checked.overridden,
    }
    async with _locked(ledger, held, same_rows=True) as locked:
        if await policies_in_force(locked, stored.policy) != inputs.policies:
            raise NotDone(f"Not approved: the policy {stored.policy} has just changed. Try again.")
        actions = await actions_between(locked, first=request_id, last=request_id)
        operators = [*seconded(actions, by.operator, held.attempt, approved), by.operator]
        if len(operators) < inputs.approvals:
            earlier = proposals(actions, held.attempt)
            repeated = any((p.operator, p.details) == (by.operator, approved) for p in earlier)
            if not repeated:
                await record(locked, by, "propose", request_id, held.attempt, **approved)
                await holds.mark_proposed(locked, request_id=request_id, operator=by.operator)
            differing = [each for each in earlier if each.details != approved]
            return Approval(total, request.unit, None, repeated, differing)
        event = event_for(
            Attempt(request, stored.request_hash, stored.traceparent, held.attempt),
            total,
            prefix=config.kafka.topic_prefix,
            pipeline_version=recorded_under.version,
            final=True,
            decided_by=decided_by(operators),
        )
        assert isinstance(event, Accepted)
        decision = Decision.of(event, stored.traceparent, evidence, recorded_under.policy)
        await _close(locked, decision)
        await record(locked, by, "approve", request_id, held.attempt, **approved)
    return Approval(total, request.unit, event)


async def reject(
    config: Addresses, ledger: Ledger, request_id: str, by: Signature, *, attempt: int | None = None
) -> Rejected:
    """Close a hold, or a request that waits, without an amount. Raises `NotDone`.

    A replay must be named by its `attempt`, since the operator may mean the hold that it was.
    """
    by.require_note("to reject")
    history = await load_history(ledger, request_id)
    if history.state == "pending" and history.attempt == (attempt or 1):
        return await reject_waiting(config, ledger, history, by, attempt=history.attempt)
    if history.state == "pending" and attempt is None:
        advice = f"To reject it all the same, add --attempt {history.attempt}."
        raise Stale(f"{_not_held(history)} {advice}")
    held = open_hold(history, attempt)
    # The note stays in the ledger: it may mention the customer, and events are never erased.
    detail = rejected_by(by.operator) + held.detail
    event = rejection_of(held, prefix=config.kafka.topic_prefix, detail=detail)
    async with _locked(ledger, held, same_rows=False) as locked:
        await _close(locked, Decision.of(event, history.stored.traceparent, Evidence(), None))
        await record(locked, by, "reject", request_id, held.attempt)
    return event


async def reject_waiting(
    config: Addresses, ledger: Ledger, history: RequestHistory, by: Signature, *, attempt: int
) -> Rejected:
    """A worker may be deciding it. Both close the same attempt, so exactly one of them does."""
    by.require_note("to reject")
    if history.request is None:
        raise NotDone(f"{history.request_id} was recovered without its text. Send it again first.")
    stored = history.stored
    event = event_for(
        Attempt(history.request, stored.request_hash, stored.traceparent, attempt),
        undecided(by.operator),
        prefix=config.kafka.topic_prefix,
        pipeline_version="",
        final=True,
    )
    assert isinstance(event, Rejected)
    decision = Decision.of(event, stored.traceparent, Evidence(), None)
    async with ledger.transaction() as together:
        if await decide(together, decisions=[decision]):
            await record(together, by, "reject", history.request_id, attempt)
            return event
    raise await _overtaken(ledger, history.request_id)
