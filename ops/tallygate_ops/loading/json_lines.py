"""JSON Lines as a table: one object a row, whose keys are the columns."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

from tallygate import exact_json
from tallygate.amounts import MAX_DIGITS, plain
from tallygate_ops.loading import titles
from tallygate_ops.loading.faults import NotLoaded, quote
from tallygate_ops.loading.lines import SAMPLE_RECORDS, Lines, Record, Table, not_text
from tallygate_ops.loading.notation import Number

_MEANINGFUL = {*titles.AMOUNT, *titles.DOCUMENT, *titles.ROW_ID, *titles.UNIT, *titles.DESCRIPTION}


def _objects(lines: Lines) -> Iterator[tuple[int, dict[str, Any] | str]]:
    for number, line in enumerate(lines, 1):
        if not (line := line.strip()):
            continue
        try:
            value = exact_json.loads(line)
        except exact_json.BadJson as error:
            named = "" if error.key is None else f": {quote(error.key)}"
            yield number, f"{error}{named}".replace("line 1, ", "")
        else:
            yield number, value if isinstance(value, dict) else "is not a JSON object"


def _cell(value: object) -> str:
    if isinstance(value, str):
        return value.strip()
    if value is None:
        return ""
    if type(value) is int:
        return Number(value)
    if isinstance(value, Decimal) and abs(value.adjusted()) <= MAX_DIGITS:
        return Number(plain(value))
    return exact_json.dumps(value).decode()


def _cells(members: dict[str, Any], keys: dict[str, None]) -> list[str] | str:
    for key in members.keys() - keys.keys():
        if titles.name(key) in _MEANINGFUL:
            return f"has the key {quote(key)}, which the first {SAMPLE_RECORDS} lines lack"
    try:
        cells = [_cell(members.get(key)) for key in keys]
        if not not_text("".join(cells)):
            return cells
    except TypeError:
        pass
    return "holds a NUL, a lone surrogate or a value that is nested too deeply"


def read_json_lines(lines: Lines) -> Table:
    sample = list(islice(_objects(lines), SAMPLE_RECORDS))
    if isinstance(sample[0][1], str):
        raise NotLoaded(
            f"line {sample[0][0]}: {sample[0][1]}. JSON Lines has one whole object on each line; "
            "`jq -c '.[]'` makes that of an array."
        )
    objects = [members for _, members in sample if isinstance(members, dict)]
    keys = dict.fromkeys(key for members in objects for key in members)
    if not_text("".join(keys)):
        raise NotLoaded("a key holds a NUL or a lone surrogate")

    def records() -> Iterator[Record]:
        for number, members in _objects(lines):
            yield number, members if isinstance(members, str) else _cells(members, keys)

    rows = [cells for members in objects if isinstance(cells := _cells(members, keys), list)]
    return Table(header=list(keys), width=len(keys), sample=rows, records=records, delimiter=None)
