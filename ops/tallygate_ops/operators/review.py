"""Approve or reject a hold."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import orjson

from tallygate import Accepted, Held, Rejected, Request
from tallygate_ops.operators.acting import Action, NotDone, Signature, record
from tallygate_ops.operators.story import Story, load_story
from tallygate_ops.operators.transactions import transaction
from tallygate_ops.operators.weighing import (
    OVERRIDABLE,
    Choice,
    Weighing,
    decided_by,
    rejected_by,
    weigh,
)
from tallygate_worker.config import Config
from tallygate_worker.gate.checks import Evidence
from tallygate_worker.gate.documents import Document
from tallygate_worker.gate.policy import Policy
from tallygate_worker.gate.verdicts import Accept
from tallygate_worker.ledger.database import Ledger, RowsSpent
from tallygate_worker.ledger.decisions import (
    Attempt,
    Decision,
    event_for,
    rejection_of,
    write_decisions,
)
from tallygate_worker.models.pipeline import Pipeline
from tallygate_worker.models.prompt_files import load_prompt
from tallygate_worker.sources import SourceReader, SourceUnavailable


class Stale(NotDone):
    """The hold is no longer as the operator saw it."""


class RuleBroken(NotDone):
    def __init__(self, weighing: Weighing) -> None:
        self.obstacles = weighing.obstacles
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


def open_hold(story: Story, attempt: int | None) -> Held:
    """Raises `Stale` unless the request is held, at `attempt` if that is given."""
    if story.state != "held":
        raise Stale(f"{story.request_id} is not held: it {story.standing()}. Nothing was changed.")
    if attempt not in (None, story.attempt):
        raise Stale(
            f"{story.request_id} is now held at attempt {story.attempt}, not {attempt}. "
            "Nothing was changed. Review that attempt first."
        )
    event = story.steps[-1].event
    assert isinstance(event, Held)
    return event


def grounds(config: Config, story: Story) -> tuple[Request, Policy, Evidence]:
    """What an approval would rest on: today's policy, and the rows as the attempt saw them."""
    if story.request is None or story.judged is None or story.judged.evidence is None:
        can = "Replay or reject it" if story.request else "Reject it, and send it under a new id"
        raise NotDone(f"{story.request_id} was recovered without its evidence. {can}.")
    if (policy := config.policies.get(story.policy)) is None:
        raise NotDone(
            f"This configuration has no policy {story.policy}, so there are no rules to apply. "
            "Add it and replay, or reject the request."
        )
    if not story.judged.rows:
        raise NotDone(
            f"{story.request_id} was held before any rows were read, so there are none to approve. "
            "Mend the cause and replay, or reject it."
        )
    spent = story.spent if policy.rows == "once" else {}
    return story.request, policy, Evidence(story.judged.evidence.document, spent=spent)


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


async def approvals_needed(ledger: Ledger, policy: Policy, held: Held) -> int:
    """The workers' policy counts too, so an outdated local file cannot drop the second operator."""
    contents = await ledger.value("pipeline", held.pipeline_version)
    theirs = (contents and orjson.loads(contents)["policy"]) or {}
    return max(int(theirs.get("approvals", 1)), policy.approvals)


def _source_changed(held: Held) -> Stale:
    return Stale(
        f"The rows of document {held.document_id} have changed since attempt {held.attempt}. "
        "Nothing was approved. Replay the hold, and review it again if it is held again."
    )


async def _read_source(config: Config, policy: Policy, document_id: str) -> Document:
    async with SourceReader(config, policy.source) as source:
        try:
            return (await source.read([document_id]))[0]
        except SourceUnavailable as error:
            raise NotDone(f"Not approved: source {source.name} cannot be read ({error}).") from None


@asynccontextmanager
async def _locked(ledger: Ledger, held: Held, *, same_rows: bool) -> AsyncIterator[Ledger]:
    async with transaction(ledger) as alone:
        await alone.fetch("share_pending")
        if found := await alone.fetch("lock_hold", held.request_id, held.attempt):
            if same_rows and found[0]["source_replaced"]:
                raise _source_changed(held)
            yield alone
            return
    story = await load_story(ledger, held.request_id)
    raise Stale(f"Someone else acted first: {story.request_id} {story.standing()}.")


async def _close(locked: Ledger, decision: Decision) -> None:
    event = decision.event
    await locked.fetch("reopen_attempt", event.request_id)
    try:
        [written] = await write_decisions(locked, [decision])
    except RowsSpent:
        raise NotDone(
            "Not approved. already_counted: another request has just counted one of these rows."
        ) from None
    if not written:
        raise NotDone(f"Not approved: the policy {event.policy} is paused. Resume it first.")


async def approve(
    config: Config,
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
    story = await load_story(ledger, request_id)
    held = open_hold(story, attempt)
    if attempt is None and held.attempt > 1:
        raise NotDone(
            f"{request_id} has had {held.attempt} attempts. Review the last, and name it with "
            f"--attempt {held.attempt}."
        )
    request, policy, evidence = grounds(config, story)
    if await _read_source(config, policy, story.document_id) != evidence.document:
        raise _source_changed(held)
    weighing = weigh(request, policy, evidence, choice)
    if weighing.obstacles or (total := weighing.total) is None:
        raise RuleBroken(weighing)

    approved: dict[str, Any] = {
        "value": total.value,
        "rows": total.rows,
        "minus_rows": total.minus_rows,
        "overrides": weighing.overridden,
    }
    needed = await approvals_needed(ledger, policy, held)
    pipeline = Pipeline.of(config, load_prompt(config.worker.prompt_file), policy)
    await ledger.fetch("register_pipelines", [pipeline.version], [pipeline.contents])
    async with _locked(ledger, held, same_rows=True) as locked:
        actions = [Action.stored(row) for row in await locked.fetch("story_actions", request_id)]
        operators = [*seconded(actions, by.operator, held.attempt, approved), by.operator]
        if len(operators) < needed:
            earlier = proposals(actions, held.attempt)
            repeated = any((p.operator, p.details) == (by.operator, approved) for p in earlier)
            if not repeated:
                await record(locked, by, "propose", request_id, held.attempt, **approved)
                await locked.fetch("mark_proposed", request_id, by.operator)
            differing = [each for each in earlier if each.details != approved]
            return Approval(total, request.unit, None, repeated, differing)
        event = event_for(
            Attempt(request, story.request_hash, story.traceparent, held.attempt),
            total,
            prefix=config.kafka.topic_prefix,
            pipeline_version=pipeline.version,
            final=True,
            decided_by=decided_by(operators),
        )
        assert isinstance(event, Accepted)
        await _close(locked, Decision(event, story.traceparent, evidence, policy))
        await record(locked, by, "approve", request_id, held.attempt, **approved)
    return Approval(total, request.unit, event)


async def reject(
    config: Config, ledger: Ledger, request_id: str, by: Signature, *, attempt: int | None = None
) -> Rejected:
    """Close a hold without an amount. Raises `NotDone`."""
    by.require_note("to reject")
    story = await load_story(ledger, request_id)
    held = open_hold(story, attempt)
    # The note stays in the ledger: it may mention the customer, and events are never erased.
    detail = rejected_by(by.operator) + held.detail
    event = rejection_of(held, prefix=config.kafka.topic_prefix, detail=detail)
    async with _locked(ledger, held, same_rows=False) as locked:
        await _close(locked, Decision(event, story.traceparent, Evidence(Document()), None))
        await record(locked, by, "reject", request_id, held.attempt)
    return event
