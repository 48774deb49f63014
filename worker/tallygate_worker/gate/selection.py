"""Which source rows a claim counts.

Models name rows by label, `r1` to `rN`. Two things keep differences that do not matter from
becoming disagreements. Rows of zero are ignored. Of rows identical in description, amount and
unit, any k count as the earliest k.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from tallygate.amounts import canonical_unit, is_zero
from tallygate_worker.gate.claims import Answer, Claim, QuotedRow
from tallygate_worker.gate.documents import MAX_ROWS, Row

LABELS = [f"r{number}" for number in range(1, MAX_ROWS + 1)]
_POSITIONS = {label: position for position, label in enumerate(LABELS)}
_is_label = re.compile(r"r[0-9]{1,9}").fullmatch


@dataclass(slots=True)
class Selection:
    """One model's claim, with the source rows that it counts, in source order."""

    model: str
    claim: Claim
    rows: list[Row] = field(default_factory=list)
    minus_rows: list[Row] = field(default_factory=list)
    unknown: set[str] = field(default_factory=set)
    faults: list[str] = field(default_factory=list)


def _identity(row: Row) -> tuple[str, Decimal, str]:
    return row.description, Decimal(row.amount), canonical_unit(row.unit)


def _earliest(sides: tuple[list[int], list[int]], rows: list[Row]) -> None:
    """Put the earliest identical rows in place of those that were named."""
    groups: dict[tuple[str, Decimal, str], list[int]] = {}
    for position, row in enumerate(rows):
        groups.setdefault(_identity(row), []).append(position)
    untaken: dict[object, Iterator[int]] = {key: iter(group) for key, group in groups.items()}
    for side in sides:
        # A group runs out only if a row was named twice, which is a fault already.
        side[:] = [next(untaken[_identity(rows[position])], position) for position in side]


def spent_with_twins(spent: Mapping[str, str], rows: list[Row]) -> Mapping[str, str]:
    """A claim cannot tell identical rows apart, so once one has paid, a claim on any is in doubt.

    That may not be the earliest: an operator spends exactly the ids named.
    """
    if not spent:
        return spent
    paid = {_identity(row): spent[row.row_id] for row in rows if row.row_id in spent}
    return {row.row_id: paid[key] for row in rows if (key := _identity(row)) in paid} | dict(spent)


def _positions(quoted: list[QuotedRow], rows: list[Row], selection: Selection) -> list[int]:
    positions = []
    for quote in quoted:
        label = quote["id"]
        position = _POSITIONS.get(label, MAX_ROWS)
        if position >= len(rows):
            selection.unknown.add(label)
            selection.faults.append(
                f"named {label if _is_label(label) else 'a row'}, which is not in the document"
            )
            continue
        row_id, _, amount, _ = rows[position]
        if quote["amount"] != amount and Decimal(quote["amount"]) != Decimal(amount):
            selection.faults.append(f"quoted row {row_id} as {quote['amount']}, not {amount}")
        if not is_zero(amount):
            positions.append(position)
    return positions


def select(model: str, claim: Claim, rows: list[Row]) -> Selection:
    selection = Selection(model, claim)
    plus = _positions(claim["rows"], rows, selection)
    minus = _positions(claim["minus_rows"], rows, selection)
    if len({*plus, *minus}) != len(plus) + len(minus):
        [(position, _)] = Counter(plus + minus).most_common(1)
        selection.faults.append(f"counted row {rows[position].row_id} more than once")
    if len({row.description for row in rows}) != len(rows):
        _earliest((plus, minus), rows)
    selection.rows = [rows[position] for position in sorted(plus)]
    selection.minus_rows = [rows[position] for position in sorted(minus)]
    return selection


def selections(answers: Iterable[Answer], rows: list[Row]) -> list[Selection]:
    """One for each answer that gives an amount."""
    return [
        select(answer.model, answer.claim, rows)
        for answer in answers
        if answer.claim and answer.claim["basis"] != "cannot_answer"
    ]


def differences(first: Selection, second: Selection) -> list[str]:
    """The matters on which two claims differ. They agree if there is none."""
    one, other = first.claim, second.claim
    same = {
        "value": Decimal(one["value"]) == Decimal(other["value"]),
        "unit": canonical_unit(one["unit"]) == canonical_unit(other["unit"]),
        "basis": one["basis"] == other["basis"],
        "rows": (first.rows, first.minus_rows, first.unknown)
        == (second.rows, second.minus_rows, second.unknown),
    }
    return [matter for matter, is_same in same.items() if not is_same]
