"""What the gate says of the rows that an operator chose. Pure, so audit can say it again."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tallygate.events import UNDECIDED
from tallygate.requests import Request
from tallygate_worker.gate import checks
from tallygate_worker.gate.documents import Row
from tallygate_worker.gate.evidence import Evidence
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
    known = {row.row_id: None for row in evidence.document.rows}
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
    named = {row.row_id for row in chosen}
    paid = {row_id: by for row_id, by in evidence.spent.items() if row_id in named}
    alike = spent_with_twins(paid, evidence.document.rows)
    if twins := [each for each in alike if each not in evidence.spent and each not in named]:
        return Hold(hold.reason, f"{hold.detail} Identical and not yet paid: {listed(twins)}.")
    return hold


def check_approval(
    request: Request, policies: Sequence[Policy], evidence: Evidence, choice: Choice
) -> ApprovalCheck:
    """An approval must satisfy every one of `policies`."""
    rows, plus, minus = evidence.document.rows, set(choice.rows), set(choice.minus_rows)
    counted = [row for row in rows if row.row_id in plus]
    deducted = [row for row in rows if row.row_id in minus]
    totals, broken = [], dict[str, Hold]()
    for policy in policies:
        if hold := (
            checks.permit(request, policy)
            or checks.screen(request, evidence.document)
            or _misnamed([*choice.rows, *choice.minus_rows], evidence)
        ):
            return ApprovalCheck(None, [hold], [])
        complete = policy.complete(request)
        total, holds = checks.check_rows(complete, policy, rows, counted, deducted, evidence.spent)
        totals.append(total)
        broken |= {hold.reason: hold for hold in holds}
    if any(total != totals[0] for total in totals):
        cause = "The workers' policies round this rate differently. Wait until they agree."
        return ApprovalCheck(None, [Hold("not_allowed", cause)], [])

    broken.pop("needs_review", None)  # This is the review.
    if paid := broken.get("already_counted"):
        broken[paid.reason] = _with_twins(paid, counted + deducted, evidence)
    overridden = [
        reason for reason in broken if reason in OVERRIDABLE and reason in choice.overrides
    ]
    adds_up = not broken.keys() & {"unit_mismatch", "invalid_rows"}
    return ApprovalCheck(totals[0] if adds_up else None, list(broken.values()), overridden)


def decided_by(operators: Sequence[str]) -> str:
    """The prefix keeps an operator who is called gate from passing for it."""
    return f"operator:{','.join(operators)}"


def undecided(operator: str) -> Hold:
    """Why a request that was still waiting was rejected."""
    return Hold(UNDECIDED, f"{rejected_by(operator)}It was still waiting for a decision.")


def rejected_by(operator: str) -> str:
    """How a rejection's detail starts. It is all that the event says of who rejected."""
    return f"Rejected by operator {operator}. "
