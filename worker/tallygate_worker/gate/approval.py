"""What the gate says of the rows that an operator chose. Pure, so audit can say it again."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tallygate import Request
from tallygate.events import UNDECIDED
from tallygate_worker.gate import checks
from tallygate_worker.gate.checks import Evidence
from tallygate_worker.gate.documents import Row
from tallygate_worker.gate.policy import Policy
from tallygate_worker.gate.selection import spent_with_twins
from tallygate_worker.gate.verdicts import Accept, Hold, listed

OVERRIDABLE = ("excess_precision", "out_of_bounds", "limit_breached", "reconciliation_break")


@dataclass(frozen=True, slots=True)
class Choice:
    """Source row ids, taken as they are: an identical row does not stand in for another."""

    rows: Sequence[str]
    minus_rows: Sequence[str] = ()
    overrides: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class ApprovalCheck:
    total: Accept | None
    """`None` if the rows cannot even be added up."""
    broken: list[Hold]
    overridden: list[str]

    @property
    def obstacles(self) -> list[Hold]:
        return [hold for hold in self.broken if hold.reason not in self.overridden]


def _misnamed(named: list[str], evidence: Evidence) -> Hold | None:
    known = {row[0]: None for row in evidence.document.rows}
    if not named:
        cause = "Choose at least one row. If nothing is owed, reject the request."
    elif unknown := [row_id for row_id in named if row_id not in known]:
        cause = f"The document has no row {listed(unknown)}. Its rows are {listed(known)}."
    elif repeated := [row_id for row_id, count in Counter(named).items() if count > 1]:
        cause = f"A row counts once, but these are named more often: {listed(repeated)}."
    else:
        return None
    return Hold("invalid_rows", cause)


def _with_twins(hold: Hold, chosen: list[Row], evidence: Evidence) -> Hold:
    """Name the unpaid rows that are identical to a chosen row which has paid."""
    named = {row[0] for row in chosen}
    paid = {row_id: by for row_id, by in evidence.spent.items() if row_id in named}
    alike = spent_with_twins(paid, evidence.document.rows)
    if twins := [each for each in alike if each not in evidence.spent and each not in named]:
        return Hold(hold.reason, f"{hold.detail} Identical and not yet paid: {listed(twins)}.")
    return hold


def check_approval(
    request: Request, policy: Policy, evidence: Evidence, choice: Choice
) -> ApprovalCheck:
    rows = evidence.document.rows
    plus, minus = set(choice.rows), set(choice.minus_rows)
    counted = [row for row in rows if row[0] in plus]
    deducted = [row for row in rows if row[0] in minus]
    if hold := (
        checks.permit(request, policy)
        or checks.screen(request, evidence.document)
        or _misnamed([*choice.rows, *choice.minus_rows], evidence)
        or checks.counted_in_another_unit(request, counted + deducted)
        or checks.wrong_rows(request, rows, counted, deducted)
    ):
        return ApprovalCheck(None, [hold], [])

    value = checks.recompute(policy.complete(request), counted, deducted)
    broken = [
        _with_twins(rule, counted + deducted, evidence)
        if rule.reason == "already_counted"
        else rule
        for rule in checks.broken_rules(request, policy, value, counted + deducted, evidence.spent)
        if rule.reason != "needs_review"  # This is the review.
    ]
    overridden: list[str] = [
        rule.reason
        for rule in broken
        if rule.reason in OVERRIDABLE and rule.reason in choice.overrides
    ]
    return ApprovalCheck(checks.acceptance(request, value, counted, deducted), broken, overridden)


def check_under_all(
    request: Request, policies: Sequence[Policy], evidence: Evidence, choice: Choice
) -> ApprovalCheck:
    """The rules that the choice breaks under any of `policies`, and a total that all agree on."""
    first, *others = results = [
        check_approval(request, policy, evidence, choice) for policy in policies
    ]
    if failed := next((each for each in results if each.total is None), None):
        return failed
    if any(other.total != first.total for other in others):
        cause = "The workers' policies round this rate differently. Wait until they agree."
        return ApprovalCheck(None, [Hold("not_allowed", cause)], [])
    broken = {hold.reason: hold for each in results for hold in each.broken}
    overridden = dict.fromkeys(reason for each in results for reason in each.overridden)
    return ApprovalCheck(first.total, list(broken.values()), list(overridden))


def decided_by(operators: Sequence[str]) -> str:
    """The prefix keeps an operator who is called gate from passing for it."""
    return f"operator:{','.join(operators)}"


def undecided(operator: str) -> Hold:
    """Why a request that was still waiting was rejected."""
    return Hold(UNDECIDED, f"{rejected_by(operator)}It was still waiting for a decision.")


def rejected_by(operator: str) -> str:
    """How a rejection's detail starts. It is all that the event says of who rejected."""
    return f"Rejected by operator {operator}. "
