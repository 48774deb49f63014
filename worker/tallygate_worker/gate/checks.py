"""The gate's checks. Of those that fail, the one whose reason is first in `HoldReason` counts.

`permit` and `screen` run before any model is paid, and `decide` after both have answered. None does
I/O or reads a clock, so the same evidence always gives the same verdict.
"""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import get_args

from tallygate.amounts import MINOR_UNITS, canonical_unit, is_zero, plain
from tallygate.events import HoldReason
from tallygate.requests import Request
from tallygate_worker.gate import arithmetic
from tallygate_worker.gate.claims import CONFIDENCES, Answer, Claim
from tallygate_worker.gate.documents import Document, Row, ids
from tallygate_worker.gate.evidence import Evidence
from tallygate_worker.gate.policy import Policy
from tallygate_worker.gate.selection import Selection, differences, selections, spent_with_twins
from tallygate_worker.gate.verdicts import Accept, Hold, Verdict, listed

_REASONS = get_args(HoldReason)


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
        return _first(failures)

    rows = evidence.document.rows
    first, second = both = selections(evidence.answers, rows)
    if hold := _disagreement(first, second, rows) or _doubt(both, policy):
        return hold
    if evidence.changed is not None:
        return Hold("source_changed", "The rows changed while the models were answering. Replay.")

    spent = spent_with_twins(evidence.spent, rows)
    total, broken = check_rows(request, policy, rows, first.rows, first.minus_rows, spent)
    holds = [*_faults_of_claims(request, both, rows, total), *broken]
    return _first(holds) if holds else total


def _first(holds: list[Hold]) -> Hold:
    return min(holds, key=lambda hold: _REASONS.index(hold.reason))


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
    return unit if unit in MINOR_UNITS or any(unit == r.unit for r in rows) else "(another unit)"


def _summary(selection: Selection, rows: list[Row]) -> str:
    claim = selection.claim
    text = f"{selection.model} claimed {claim['value']} {_unit_for_detail(claim, rows)} from rows "
    text += listed(ids(selection.rows))
    return f"{text} less {listed(ids(selection.minus_rows))}" if selection.minus_rows else text


def _disagreement(first: Selection, second: Selection, rows: list[Row]) -> Hold | None:
    if not (matters := differences(first, second)):
        return None
    both = f"{_summary(first, rows)}; {_summary(second, rows)}"
    return Hold("disagreement", f"The models differ on the {matters[0]}: {both}.")


def _doubt(both: list[Selection], policy: Policy) -> Hold | None:
    for each in both:
        confidence = each.claim["confidence"]
        if CONFIDENCES.index(confidence) < CONFIDENCES.index(policy.min_confidence):
            return Hold(
                "low_confidence",
                f"{each.model} gave {confidence} confidence; the policy needs "
                f"{policy.min_confidence}.",
            )
    return None


def _faults_of_claims(
    request: Request, both: list[Selection], rows: list[Row], total: Accept
) -> Iterator[Hold]:
    """Of two claims that agree."""
    claim = both[0].claim
    if canonical_unit(claim["unit"]) != request.unit:
        yield Hold(
            "unit_mismatch",
            f"Both models answered in {_unit_for_detail(claim, rows)}, but the request is in "
            f"{request.unit}. Units are never converted.",
        )
    for each in both:
        if each.faults:
            yield Hold("invalid_rows", f"{each.model} {each.faults[0]}.")
    if claim["basis"] != request.operation:
        cause = f"a {claim['basis']}, but the request asks for a {request.operation}"
        yield Hold("recompute_mismatch", f"Both models claimed {cause}.")
    if Decimal(claim["value"]) != Decimal(total.value):
        cause = f"{claim['value']}, but the rows that they chose give {total.value} {request.unit}"
        yield Hold("recompute_mismatch", f"Both models claimed {cause}.")


# The rows, whether the models chose them or an operator did


def check_rows(
    request: Request,
    policy: Policy,
    rows: list[Row],
    counted: list[Row],
    deducted: list[Row],
    spent: Mapping[str, str],
) -> tuple[Accept, list[Hold]]:
    """Their total, which may be paid only if the list of what stands against it is empty."""
    value, chosen = recompute(request, counted, deducted), counted + deducted
    padded = _in_minor_units(value, request.unit)
    total = Accept(plain(value if padded is None else padded), ids(counted), ids(deducted))
    unfit = _unfit_rows(request, rows, chosen, bool(deducted))
    return total, [unfit] if unfit else list(_broken_rules(request, policy, value, chosen, spent))


def recompute(request: Request, counted: list[Row], deducted: list[Row]) -> Decimal:
    amounts = [row.amount for row in counted], [row.amount for row in deducted]
    return arithmetic.total(*amounts, request.rate)


def _unfit_rows(
    request: Request, rows: list[Row], chosen: list[Row], subtracts: bool
) -> Hold | None:
    for row in chosen:
        if row.unit != request.unit and canonical_unit(row.unit) != request.unit:
            return Hold(
                "unit_mismatch",
                f"Row {row.row_id} is in {row.unit}, but the request is in {request.unit}. "
                "Units are never converted.",
            )
    if subtracts and request.operation != "difference":
        return Hold("invalid_rows", f"Rows were subtracted, but a {request.operation} has none.")
    if request.scope == "all":
        taken = set(chosen)
        if missing := [row.row_id for row in rows if row not in taken and not is_zero(row.amount)]:
            cause = f"The scope is all, but these rows were left out: {listed(missing)}."
            return Hold("invalid_rows", cause)
    return None


def _in_minor_units(value: Decimal, unit: str) -> Decimal | None:
    places = MINOR_UNITS.get(unit)
    return value if places is None else arithmetic.with_places(value, places)


def _broken_rules(
    request: Request, policy: Policy, value: Decimal, counted: list[Row], spent: Mapping[str, str]
) -> Iterator[Hold]:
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

    if policy.rows == "once" and (paid := [each for each in ids(counted) if each in spent]):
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
