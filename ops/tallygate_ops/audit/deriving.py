"""Check one request's records against each other, and derive its decisions again. No I/O."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tallygate import Accepted, Held, Refused, Rejected, Request, read_event, read_request
from tallygate.events import UNDECIDED, Decided
from tallygate_ops.audit.findings import Finding, Totals
from tallygate_ops.operators.damage import UNREADABLE, state_fault
from tallygate_ops.operators.review import proposals, seconded
from tallygate_worker.gate.approval import (
    Choice,
    check_approval,
    decided_by,
    rejected_by,
    undecided,
)
from tallygate_worker.gate.checks import derive, is_rejected
from tallygate_worker.gate.evidence import Evidence
from tallygate_worker.gate.policy import Policy
from tallygate_worker.gate.verdicts import listed
from tallygate_worker.ledger.actions import Action
from tallygate_worker.ledger.events import Attempt, event_for, rejection_of
from tallygate_worker.ledger.requests import RequestRecords, StoredDecision, StoredRequest

# A later release may word a detail better. Its bytes are still compared with the topic's.
_NOT_DERIVED = ("decided_at", "detail", "schema_version")
_COLUMNS = ("request_id", "attempt", "type", "reason", "policy", "pipeline_version", "decided_at")


class _Altered(Exception):
    """The message completes a sentence that starts with the decision's name."""


def _action(records: RequestRecords, name: str, attempt: int) -> Action:
    for action in reversed(records.actions):
        if action.stands_as(name, attempt):
            return action
    raise _Altered(f"is not the gate's, but no operator is recorded to {name} it")


def _state_findings(records: RequestRecords) -> Iterator[Finding]:
    """A request is in exactly one state, and each attempt before the last ended in a hold."""
    if fault := state_fault(records.states):
        yield Finding(
            "doubled" if records.states else "missing", records.request_id, f"It {fault}."
        )
        return
    [(state, last)] = records.states
    held = {row.attempt for row in records.decisions if row.type == "held"}
    due = range(1, min(last + (state == "held"), len(held) + 2))
    if absent := [attempt for attempt in due if attempt not in held]:
        detail = f"The ledger has no decision on attempt {absent[0]}."
        yield Finding("missing", records.request_id, detail)


def _intact_event(row: StoredDecision, request: StoredRequest) -> Decided:
    event = read_event(row.event.encode())
    if isinstance(event, Refused):
        raise _Altered("holds a refusal's event")
    stored = {name: getattr(row, name) for name in _COLUMNS} | {
        "request_hash": request.request_hash.hex(),
        "document_id": request.document_id,
    }
    if differing := [name for name, value in stored.items() if getattr(event, name, None) != value]:
        raise _Altered(f"has an event whose {differing[0]} is not the ledger's")
    if event.policy != request.policy:
        raise _Altered("has an event whose policy is not its request's")
    return event


def _queue_findings(records: RequestRecords, last: Decided | None) -> Iterator[Finding]:
    """The queue is filtered and replayed by columns that are copies of the hold's decision."""
    if (queued := records.hold) is None or not isinstance(last, Held):
        return
    copied = ("attempt", "reason", "policy", "document_id", "pipeline_version")
    due = {name: getattr(last, name) for name in copied} | {"held_at": last.decided_at}
    if differing := [name for name, value in due.items() if getattr(queued, name) != value]:
        detail = f"The open hold's {differing[0]} is not its decision's."
        yield Finding("altered", records.request_id, detail)
    proposers = [each.operator for each in proposals(records.actions, last.attempt)]
    if queued.proposed_by not in (None, *proposers):
        detail = "The open hold names a proposer, but no such proposal is recorded."
        yield Finding("altered", records.request_id, detail)


def _check_approval(records: RequestRecords, event: Accepted, policy: Policy | None) -> None:
    """It needs no text or evidence, so it holds for erased requests too."""
    approval = _action(records, "approve", event.attempt)
    if policy is None:
        raise _Altered("was approved under no policy")
    operators = seconded(records.actions, approval.operator, event.attempt, approval.details)
    operators.append(approval.operator)
    if len(operators) < policy.approvals:
        raise _Altered("lacks its second operator")
    if event.decided_by != (recorded := decided_by(operators)):
        raise _Altered(f"was decided by {event.decided_by}, but its actions say {recorded}")
    for name in ("value", "rows", "minus_rows"):
        if approval.details[name] != getattr(event, name):
            raise _Altered(f"differs in its {name} from what was approved")


def _require_same(stored: Decided, derived: Decided) -> None:
    if stored.type != derived.type:
        reason = getattr(derived, "reason", None) or getattr(derived, "value", None)
        raise _Altered(f"does not follow from its evidence, which gives {derived.type} ({reason})")
    for name, value in derived:
        if name not in _NOT_DERIVED and (said := getattr(stored, name)) != value:
            what = "other metadata" if name == "metadata" else f"the {name} {said}, not {value},"
            raise _Altered(f"has {what} and so does not follow from its request and evidence")


def _was_waiting(event: Decided) -> bool:
    return isinstance(event, Rejected) and event.reason == UNDECIDED


@dataclass(frozen=True)
class Deriver:
    prefix: str
    policies: Mapping[str, Policy | None]
    """By pipeline version."""
    totals: Totals

    def check(self, records: RequestRecords) -> Iterator[Finding]:
        request_id = records.request_id
        self.totals.decisions += len(records.decisions)
        if (stored := records.request) is None:
            yield Finding("missing", request_id, "The request is gone, so its id could pay again.")
            return
        yield from _state_findings(records)
        try:
            request = read_request(stored.body.encode()) if stored.body else None
            intact = not request or request.content_hash() == stored.request_hash
        except ValueError:
            intact = False
        if not intact:
            yield Finding("altered", request_id, "The request's text does not match its hash.")
            return

        event: Decided | None = None
        for row in records.decisions:
            before, event = event, None
            try:
                event = _intact_event(row, stored)
                hold = before if before and before.attempt == event.attempt else None
                self._check_decision(records, request, row, event, hold)
            except (_Altered, *UNREADABLE) as error:
                cause = error if isinstance(error, _Altered) else "cannot be read"
                detail = f"The {row.type} decision of attempt {row.attempt} {cause}."
                yield Finding("altered", request_id, detail)
        yield from _queue_findings(records, event)
        yield from self._spent_row_findings(records, event)

    def _check_decision(
        self,
        records: RequestRecords,
        request: Request | None,
        row: StoredDecision,
        event: Decided,
        hold: Decided | None,
    ) -> None:
        assert records.request is not None
        if row.recovered_at:
            self.totals.recovered += 1
            return
        self._check_authority(records, event, hold)
        if row.evidence is None and records.request.erased_at:
            self.totals.erased += 1
            return
        if not (hold and isinstance(event, Rejected)):
            if not request or row.evidence is None:
                raise _Altered("has lost its request's text or its evidence, but was never erased")
            attempt = Attempt(request, records.request.request_hash, None, event.attempt)
            evidence = Evidence.stored(row.evidence)
            if hold and isinstance(event, Accepted):
                _require_same(event, self._by_operators(records, attempt, event, evidence))
            elif _was_waiting(event):
                derived = event_for(
                    attempt, undecided(""), prefix=self.prefix, pipeline_version="", final=True
                )
                _require_same(event, derived)
            else:
                _require_same(event, self._by_the_gate(attempt, event.pipeline_version, evidence))
        self.totals.derived += 1

    def _check_authority(
        self, records: RequestRecords, event: Decided, hold: Decided | None
    ) -> None:
        """The pipeline and the operators' actions, which outlive an erasure."""
        if isinstance(event, Rejected) and (hold or _was_waiting(event)):
            operator = _action(records, "reject", event.attempt).operator
            if not event.detail.startswith(rejected_by(operator)):
                raise _Altered(f"does not name {operator}, who is recorded to have rejected it")
            if isinstance(hold, Held):
                _require_same(event, rejection_of(hold, prefix=self.prefix, detail=""))
        elif event.pipeline_version not in self.policies:
            raise _Altered(f"rests on pipeline {event.pipeline_version}, which is gone or altered")
        elif isinstance(event, Accepted) and (hold or event.decided_by != "gate"):
            _check_approval(records, event, self.policies[event.pipeline_version])

    def _by_the_gate(self, attempt: Attempt, version: str, evidence: Evidence) -> Decided:
        policy = self.policies[version]
        policy = policy and evidence.as_it_ruled(attempt.request, policy)
        verdict = derive(attempt.request, policy, evidence)
        final = is_rejected(verdict, policy)
        return event_for(
            attempt, verdict, prefix=self.prefix, pipeline_version=version, final=final
        )

    def _by_operators(
        self, records: RequestRecords, attempt: Attempt, event: Accepted, evidence: Evidence
    ) -> Decided:
        policy = self.policies[event.pipeline_version]
        assert policy is not None
        approved = _action(records, "approve", attempt.number).details
        choice = Choice(approved["rows"], approved["minus_rows"], approved["overrides"])
        policy = evidence.as_it_ruled(attempt.request, policy)
        checked = check_approval(attempt.request, [policy], evidence, choice)
        if checked.obstacles or checked.total is None:
            raise _Altered(f"breaks a rule that nobody overrode ({checked.obstacles[0].reason})")
        return event_for(
            attempt,
            checked.total,
            prefix=self.prefix,
            pipeline_version=event.pipeline_version,
            final=True,
            decided_by=event.decided_by,
        )

    def _spent_row_findings(
        self, records: RequestRecords, last: Decided | None
    ) -> Iterator[Finding]:
        """`spent_rows` is what stops a second payment, so it must be what was accepted."""
        due: set[str] = set()
        if isinstance(last, Accepted):
            if (policy := self.policies.get(last.pipeline_version)) is None:
                return
            if policy.rows == "once":
                due = {*last.rows, *last.minus_rows}
        elif last is None and records.decisions:
            return
        if unspent := sorted(due - records.spent):
            detail = f"Rows that it counted are not spent in its name: {listed(unspent)}."
            yield Finding("missing", records.request_id, detail)
        if records.decisions and records.decisions[-1].recovered_at and isinstance(last, Accepted):
            due = {*last.rows, *last.minus_rows}  # In doubt, a recovery spends them.
        if stray := sorted(records.spent - due):
            detail = f"Rows that it never counted are spent in its name: {listed(stray)}."
            yield Finding("altered", records.request_id, detail)
