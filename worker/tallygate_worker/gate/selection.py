"""Which source rows a claim counts.

Models name rows by label, `r1` to `rN`. Two things keep differences that do not matter from
becoming disagreements. Rows of zero are ignored. Of rows identical in description, amount and
unit, any k count as the earliest k.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from tallygate.amounts import canonical_unit, is_zero
from tallygate_worker.gate.claims import Claim, QuotedRow
from tallygate_worker.gate.documents import MAX_ROWS, Row

LABELS = [f"r{number}" for number in range(1, MAX_ROWS + 1)]
_POSITIONS = {label: position for position, label in enumerate(LABELS)}
_is_label = re.compile(r"r[0-9]{1,9}").fullmatch


@dataclass(slots=True)
class Selection:
    """Positions in source order. Equal selections agree, whatever their faults."""

    rows: list[int] = field(default_factory=list)
    minus_rows: list[int] = field(default_factory=list)
    unknown: set[str] = field(default_factory=set)
    faults: list[str] = field(default_factory=list, compare=False)


def _identity(row: Row) -> tuple[str, Decimal, str]:
    _, description, amount, unit = row
    return description, Decimal(amount), canonical_unit(unit)


def _earliest(selection: Selection, rows: list[Row]) -> None:
    """Put the earliest identical rows in place of those that were named."""
    groups: dict[tuple[str, Decimal, str], list[int]] = {}
    for position, row in enumerate(rows):
        groups.setdefault(_identity(row), []).append(position)
    untaken: dict[object, Iterator[int]] = {key: iter(group) for key, group in groups.items()}
    for side in (selection.rows, selection.minus_rows):
        # A group runs out only if a row was named twice, which is a fault already.
        side[:] = [next(untaken[_identity(rows[position])], position) for position in side]


def spent_with_twins(spent: Mapping[str, str], rows: list[Row]) -> Mapping[str, str]:
    """A claim cannot tell identical rows apart, so once one has paid, a claim on any is in doubt.

    That may not be the earliest: an operator spends exactly the ids named.
    """
    if not spent:
        return spent
    paid = {_identity(row): spent[row[0]] for row in rows if row[0] in spent}
    return {row[0]: paid[key] for row in rows if (key := _identity(row)) in paid} | dict(spent)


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


def select(claim: Claim, rows: list[Row]) -> Selection:
    selection = Selection()
    selection.rows = _positions(claim["rows"], rows, selection)
    selection.minus_rows = _positions(claim["minus_rows"], rows, selection)
    named = selection.rows + selection.minus_rows
    if len(set(named)) != len(named):
        [(position, _)] = Counter(named).most_common(1)
        selection.faults.append(f"counted row {rows[position][0]} more than once")
    if len({description for _, description, _, _ in rows}) != len(rows):
        _earliest(selection, rows)
    selection.rows.sort()
    selection.minus_rows.sort()
    return selection
