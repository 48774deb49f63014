"""The gate, from top to bottom: each check in the order in which its reason applies.

`screen` runs before any model is paid and `decide` after both have answered. Neither does I/O or
reads a clock, so the same evidence always gives the same verdict.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import get_args

from tallygate.amounts import MINOR_UNITS, canonical_unit, is_zero, plain
from tallygate.events import HoldReason
from tallygate.requests import Request
from tallygate_worker.gate import arithmetic
from tallygate_worker.gate.claims import CONFIDENCES, Answer, Claim
from tallygate_worker.gate.documents import Document, Row
from tallygate_worker.gate.policy import Policy
from tallygate_worker.gate.selection import Selection, select, spent_with_twins
from tallygate_worker.gate.verdicts import Accept, Hold, Verdict, listed

_REASONS = get_args(HoldReason)


@dataclass
class Evidence:
    """All that a verdict depends on, besides the request and its policy."""

    document: Document
    """The rows that the models were shown."""
    answers: Sequence[Answer] = ()
    changed: Document | None = None
    """The fresh read, if it differs from `document`."""
    spent: Mapping[str, str] = field(default_factory=dict)
    """For each row of the document that has paid under this policy, the request that it paid."""
    version: int = 2
    """Of the gate's rules. In 1, a request chose the rounding of its rate."""


def derive(request: Request, policy: Policy | None, evidence: Evidence) -> Verdict:
    """The whole gate."""
    if hold := permit(request, policy) or screen(request, evidence.document):
        return hold
    assert policy is not None
    return decide(policy.complete(request), policy, evidence)


def is_rejected(verdict: Verdict, policy: Policy | None) -> bool:
    """Whether the policy closes the request for this, instead of holding it."""
    return isinstance(verdict, Hold) and policy is not None and verdict.reason in policy.reject_on


# Before any model call


def permit(request: Request, policy: Policy | None) -> Hold | None:
    """Whether the operators allow this kind of request at all."""
    if policy is None:
        return Hold("unknown_policy", f"There is no policy {request.policy}. Add it, then replay.")
    if request.unit not in policy.bounds:
        what, allowed = f"unit {request.unit}", list(policy.bounds)
    elif request.operation not in policy.operations:
        what, allowed = f"operation {request.operation}", list(policy.operations)
    elif request.rate and Decimal(request.rate.percent) not in map(Decimal, policy.rates):
        what, allowed = f"rate {request.rate.percent}", policy.rates
    else:
        return _other_rounding(request, policy)
    return Hold(
        "not_allowed",
        f"The policy {request.policy} does not allow the {what}; it allows {listed(allowed)}.",
    )


def _other_rounding(request: Request, policy: Policy) -> Hold | None:
    if (rate := request.rate) is None:
        return None
    own = policy.own_rate(rate.percent, request.unit)
    if own.places is None:
        cause = f"sets no places for {request.unit}, which has no minor unit to round a rate to"
    elif policy.complete(request).rate != own:
        cause = (
            f"rounds {own.rounding} to {own.places} places, and the request names another rounding"
        )
    else:
        return None
    return Hold("not_allowed", f"The policy {request.policy} {cause}.")


def screen(request: Request, document: Document) -> Hold | None:
    """Whether the document is fit to be judged."""
    if document.fault:
        return document.fault
    if not document.rows:
        return Hold(
            "no_source_rows",
            f"The source has no rows for document {request.document_id}. Add them, then replay.",
        )
    if request.row_count not in (None, len(document.rows)):
        return Hold(
            "source_invalid",
            f"The request's row_count is {request.row_count}, but the source has "
            f"{len(document.rows)} rows. Replay once the document is complete.",
        )
    return None


def may_be_early(hold: Hold, document: Document) -> bool:
    """Whether the request may only have overtaken its rows' commit, or a rolling deployment."""
    return document.fault is None and hold.reason != "not_allowed"


# After both models


def decide(request: Request, policy: Policy, evidence: Evidence) -> Verdict:
    """The verdict on a request that passed `permit` and `screen`, and that is complete."""
    if failures := list(_failures(evidence.answers)):
        return min(failures, key=lambda hold: _REASONS.index(hold.reason))

    rows = evidence.document.rows
    first, second = stands = [
        ModelClaim(answer.model, answer.claim, select(answer.claim, rows))
        for answer in evidence.answers
        if answer.claim
    ]
    if hold := _disagreement(first, second, rows) or _doubt(stands, policy):
        return hold

    if evidence.changed is not None:
        return Hold("source_changed", "The rows changed while the models were answering. Replay.")

    counted = [rows[position] for position in first.selection.rows]
    deducted = [rows[position] for position in first.selection.minus_rows]
    if hold := (
        _claimed_in_another_unit(request, first.claim, rows)
        or counted_in_another_unit(request, counted + deducted)
        or _misquoted(stands)
        or wrong_rows(request, rows, counted, deducted)
    ):
        return hold

    value = recompute(request, counted, deducted)
    if hold := _miscalculated(request, first.claim, value):
        return hold
    spent = spent_with_twins(evidence.spent, rows)
    hold = next(broken_rules(request, policy, value, counted + deducted, spent), None)
    return hold or acceptance(request, value, counted, deducted)


@dataclass(slots=True)
class ModelClaim:
    model: str
    claim: Claim
    selection: Selection


def _failures(answers: Sequence[Answer]) -> Iterator[Hold]:
    for answer in answers:
        if answer.failure:
            yield answer.failure
        elif answer.claim and answer.claim["basis"] == "cannot_answer":
            yield Hold("model_abstained", f"{answer.model} said that the rows do not answer this.")


# Consensus


def _unit_for_detail(claim: Claim, rows: list[Row]) -> str:
    """A model can write anything here, so only a known label is repeated."""
    unit = canonical_unit(claim["unit"])
    return unit if unit in MINOR_UNITS or any(unit == row[3] for row in rows) else "(another unit)"


def _summary(stand: ModelClaim, rows: list[Row]) -> str:
    claim, selection = stand.claim, stand.selection
    text = f"{stand.model} claimed {claim['value']} {_unit_for_detail(claim, rows)} from rows "
    text += listed([rows[position][0] for position in selection.rows])
    if selection.minus_rows:
        text += f" less {listed([rows[position][0] for position in selection.minus_rows])}"
    return text


def _disagreement(first: ModelClaim, second: ModelClaim, rows: list[Row]) -> Hold | None:
    one, other = first.claim, second.claim
    if Decimal(one["value"]) != Decimal(other["value"]):
        matter = "value"
    elif canonical_unit(one["unit"]) != canonical_unit(other["unit"]):
        matter = "unit"
    elif one["basis"] != other["basis"]:
        matter = "basis"
    elif first.selection != second.selection:
        matter = "rows"
    else:
        return None
    return Hold(
        "disagreement",
        f"The models differ on the {matter}: {_summary(first, rows)}; {_summary(second, rows)}.",
    )


def _doubt(stands: list[ModelClaim], policy: Policy) -> Hold | None:
    for stand in stands:
        confidence = stand.claim["confidence"]
        if CONFIDENCES.index(confidence) < CONFIDENCES.index(policy.min_confidence):
            return Hold(
                "low_confidence",
                f"{stand.model} gave {confidence} confidence; the policy needs "
                f"{policy.min_confidence}.",
            )
    return None


# Recompute


def _claimed_in_another_unit(request: Request, claim: Claim, rows: list[Row]) -> Hold | None:
    if canonical_unit(claim["unit"]) == request.unit:
        return None
    return Hold(
        "unit_mismatch",
        f"Both models answered in {_unit_for_detail(claim, rows)}, but the request is in "
        f"{request.unit}. Units are never converted.",
    )


def counted_in_another_unit(request: Request, counted: list[Row]) -> Hold | None:
    for row_id, _, _, unit in counted:
        if unit != request.unit and canonical_unit(unit) != request.unit:
            return Hold(
                "unit_mismatch",
                f"Row {row_id} is in {unit}, but the request is in {request.unit}. "
                "Units are never converted.",
            )
    return None


def _misquoted(stands: list[ModelClaim]) -> Hold | None:
    for stand in stands:
        if stand.selection.faults:
            return Hold("invalid_rows", f"{stand.model} {stand.selection.faults[0]}.")
    return None


def wrong_rows(
    request: Request, rows: list[Row], counted: list[Row], deducted: list[Row]
) -> Hold | None:
    if deducted and request.operation != "difference":
        return Hold("invalid_rows", f"Rows were subtracted, but a {request.operation} has none.")
    if request.scope == "all":
        taken = {row_id for row_id, _, _, _ in counted + deducted}
        missing = [row[0] for row in rows if row[0] not in taken and not is_zero(row[2])]
        if missing:
            return Hold(
                "invalid_rows",
                f"The scope is all, but these rows were left out: {listed(missing)}.",
            )
    return None


def recompute(request: Request, counted: list[Row], deducted: list[Row]) -> Decimal:
    return arithmetic.total(
        [amount for _, _, amount, _ in counted],
        [amount for _, _, amount, _ in deducted],
        request.rate,
    )


def _miscalculated(request: Request, claim: Claim, value: Decimal) -> Hold | None:
    if claim["basis"] != request.operation:
        cause = f"a {claim['basis']}, but the request asks for a {request.operation}"
    elif Decimal(claim["value"]) != value:
        cause = f"{claim['value']}, but the rows that they chose give {plain(value)} {request.unit}"
    else:
        return None
    return Hold("recompute_mismatch", f"Both models claimed {cause}.")


# Rules


def _in_minor_units(value: Decimal, unit: str) -> Decimal | None:
    places = MINOR_UNITS.get(unit)
    return value if places is None else arithmetic.with_places(value, places)


def broken_rules(
    request: Request, policy: Policy, value: Decimal, counted: list[Row], spent: Mapping[str, str]
) -> Iterator[Hold]:
    """Every rule that the recomputed `value` breaks."""
    unit = request.unit
    amount = f"{plain(value)} {unit}"

    if _in_minor_units(value, unit) is None:
        yield Hold(
            "excess_precision",
            f"{amount} has more than the {MINOR_UNITS[unit]} decimals of that currency, "
            "and nothing is rounded silently.",
        )

    low, high = policy.bounds[unit]
    if not Decimal(low) <= value <= Decimal(high):
        yield Hold("out_of_bounds", f"{amount} is outside the policy's bounds, {low} to {high}.")

    if limit := request.limit:
        for name, edge, beyond in (("min", limit.min, -1), ("max", limit.max, 1)):
            side = None if edge is None else value.compare(Decimal(edge))
            if side == beyond or (side == 0 and not limit.inclusive):
                kind = "inclusive" if limit.inclusive else "exclusive"
                yield Hold(
                    "limit_breached", f"{amount} breaches the request's {kind} {name} of {edge}."
                )

    if request.expected is not None and value != Decimal(request.expected):
        difference = plain(arithmetic.subtract(value, Decimal(request.expected)))
        yield Hold(
            "reconciliation_break",
            f"The rows give {amount}, but {request.expected} was expected: "
            f"a difference of {difference}.",
        )

    if policy.rows == "once" and (paid := [row[0] for row in counted if row[0] in spent]):
        earlier = listed(dict.fromkeys(spent[row_id] for row_id in paid))
        yield Hold(
            "already_counted",
            f"A row pays once, and request {earlier} already counted: {listed(paid)}.",
        )

    if unit in policy.review_above and value.copy_abs() > Decimal(policy.review_above[unit]):
        yield Hold(
            "needs_review",
            f"{amount} passed every check, but the policy asks a person to review amounts over "
            f"{policy.review_above[unit]}.",
        )


def acceptance(request: Request, value: Decimal, counted: list[Row], deducted: list[Row]) -> Accept:
    padded = _in_minor_units(value, request.unit)
    return Accept(
        plain(value if padded is None else padded),
        [row_id for row_id, _, _, _ in counted],
        [row_id for row_id, _, _, _ in deducted],
    )
