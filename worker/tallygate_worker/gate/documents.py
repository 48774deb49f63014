"""A document: the rows that a source gave for one id, or the reason why they cannot be judged."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tallygate.amounts import MAX_DIGITS, is_amount, is_unit
from tallygate.requests import MAX_ID_CHARACTERS
from tallygate_worker.gate.verdicts import Hold

MAX_ROWS = 10_000
MAX_DESCRIPTION_CHARACTERS = 10_000
MAX_TEXT_CHARACTERS = 1_000_000
# An accepted event lists the ids that it counted, and has to fit in one Kafka record.
MAX_ROW_ID_BYTES = 400_000

ERASED = "[erased]"
"""What `tallygate erase` leaves of a description in the default source."""


_control_character = re.compile(r"[\x00-\x1f]").search


class Row(NamedTuple):
    row_id: str
    description: str
    amount: str
    """Fixed-point text."""
    unit: str


@dataclass
class Document:
    rows: list[Row] = field(default_factory=list)
    fault: Hold | None = None


def ids(rows: list[Row]) -> list[str]:
    return [row.row_id for row in rows]


def invalid(cause: str) -> Document:
    return Document(fault=Hold("source_invalid", f"{cause}. Correct the source, then replay."))


def too_large(what: str, limit: int) -> Document:
    detail = f"The document has more than {limit:,} {what}. Narrow the source query, then replay."
    return Document(fault=Hold("too_large", detail))


def _without_padding(amount: str) -> str:
    """A numeric(65,30) column gives thirty decimals, which the models would have to copy."""
    whole, point, fraction = amount.partition(".")
    return f"{whole}.{fraction[:2]}{fraction[2:].rstrip('0')}" if point else amount


def check_document(given: Sequence[tuple[Any, ...]]) -> Document:
    """Check rows as they came from a source, each value text or `None`."""
    if not given:
        return Document()
    if len(given) > MAX_ROWS:
        return too_large("rows", MAX_ROWS)
    ids, descriptions, amounts, units = columns = tuple(zip(*given, strict=True))

    if None in ids:
        return invalid(f"Row number {ids.index(None) + 1} has a NULL row_id")
    every_id = "".join(ids)
    if "" in ids or max(map(len, ids)) > MAX_ID_CHARACTERS or _control_character(every_id):
        return invalid(
            f"A row_id is empty, has a control character or is over {MAX_ID_CHARACTERS} characters"
        )
    if len(set(ids)) != len(ids):
        return invalid(f"The row_id {Counter(ids).most_common(1)[0][0]} is repeated")
    for name, values in zip(Row._fields, columns, strict=True):
        if None in values:
            return invalid(f"Row {ids[values.index(None)]} has a NULL {name}")
    if ERASED in descriptions:
        return invalid(f"The description of row {ids[descriptions.index(ERASED)]} was erased")
    for unit in dict.fromkeys(units):
        if not is_unit(unit):
            return invalid(
                f"Row {ids[units.index(unit)]} has a unit that is empty, padded or too long"
            )

    amounts = tuple([_without_padding(a) if a.endswith("000") else a for a in amounts])
    for row_id, amount in zip(ids, amounts, strict=True):
        if not is_amount(amount):
            what = amount if amount in ("NaN", "Infinity", "-Infinity") else "not such a number"
            return invalid(
                f"An amount must be a plain decimal of at most {MAX_DIGITS} digits; "
                f"that of row {row_id} is {what}"
            )

    if max(map(len, descriptions)) > MAX_DESCRIPTION_CHARACTERS:
        return too_large("characters in one description", MAX_DESCRIPTION_CHARACTERS)
    if sum(map(len, descriptions)) > MAX_TEXT_CHARACTERS:
        return too_large("characters of descriptions", MAX_TEXT_CHARACTERS)
    if len(every_id.encode()) > MAX_ROW_ID_BYTES:
        return too_large("bytes of row ids", MAX_ROW_ID_BYTES)
    return Document(list(map(Row, ids, descriptions, amounts, units)))
