"""Turn a file's records into checked rows, one at a time."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache, partial

from pydantic import TypeAdapter, ValidationError

from tallygate.amounts import is_unit
from tallygate.requests import MAX_ID_CHARACTERS, Id
from tallygate_ops.loading import units
from tallygate_ops.loading.amounts import AmountReader
from tallygate_ops.loading.columns import Columns
from tallygate_ops.loading.delimited import read_delimited
from tallygate_ops.loading.faults import MOST_SHOWN, BadRow, NotLoaded, Remarks, quote
from tallygate_ops.loading.json_lines import read_json_lines
from tallygate_ops.loading.lines import Lines, Table, not_text
from tallygate_ops.loading.notation import looks_like_amount
from tallygate_ops.loading.options import Options
from tallygate_ops.loading.totals import Totals, reads_as_summary
from tallygate_worker.gate.arithmetic import add

Row = tuple[int, str, str | None, str, str, str]
"""Line, document_id, row_id (`None` to be numbered), description, amount and unit."""

_validate_id = TypeAdapter(Id).validator.validate_python
_is_comment = re.compile(r"\s*(//|```|# |$)").match
_looks_like_json = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))').match
_ends_in_cents = re.compile(r"(?<![0-9.,:/-])-?[0-9]+[.,][0-9]{2}$").search


def _checked_id(name: str, text: str) -> str:
    try:
        _validate_id(text)
    except ValidationError:
        raise BadRow(
            f"the {name} {quote(text)} is empty, padded, over {MAX_ID_CHARACTERS} characters or "
            "has a control character"
        ) from None
    return text


def _read_table(lines: Lines, options: Options, notes: Remarks) -> Table:
    first = next((line for line in lines if not _is_comment(line)), "")
    if not first:
        raise NotLoaded("The file has no rows.")
    if _looks_like_json(first):
        return read_json_lines(lines)
    if not (table := read_delimited(lines, options, notes)).sample:
        cause = next(table.records(), None)
        raise NotLoaded(f"line {cause[0]}: {cause[1]}" if cause else "The file has no rows.")
    return table


class RowReader:
    """Iterate once. Raises `NotLoaded` at the end, or sooner, if any line was at fault."""

    def __init__(self, lines: Lines, options: Options) -> None:
        self.notes = Remarks()
        self.totals = Totals()
        self._faults = Remarks()
        self._options = options
        self._table = table = _read_table(lines, options, self.notes)
        self.columns = columns = Columns(table, options)
        self._check_options()
        self._amounts = AmountReader(table, self.columns, options)
        self._unit = lru_cache(1024)(partial(units.settle, options.unit))
        self._finds_totals = table.delimiter is not None and not options.keep_totals
        # Numbers are no sign of a row: a total line may add up the quantities too.
        self._texts = [index for index in columns.texts if index not in columns.numeric]
        self._texts += [] if columns.row_id is None else [columns.row_id]
        self._last: tuple[int, list[str]] = 0, []
        self._footers: list[tuple[int, list[str]]] = []

    def _check_options(self) -> None:
        document, unit = self._options.document, self._options.unit
        if document is None and self.columns.document is None:
            raise NotLoaded(
                "Name the document with --document ID, or its column with --document-column."
            )
        if unit is not None and (not is_unit(unit) or not_text(unit)):
            raise NotLoaded(f"--unit: {quote(unit)} is empty, padded or too long")
        try:
            if document is not None:
                _checked_id("id", document)
        except BadRow as fault:
            raise NotLoaded(f"--document: {fault}") from None

    def __iter__(self) -> Iterator[Row]:
        for line, cells in self._table.records():
            try:
                if isinstance(cells, str):
                    raise BadRow(cells)
                if (row := self._read(line, cells)) and not self._faults.count:
                    yield row
            except BadRow as fault:
                self._faults.add(line, str(fault))
                if self._faults.count == MOST_SHOWN:
                    raise NotLoaded(*self._faults.shown(), "Reading stopped there.") from None
        self._finish()

    def _read(self, line: int, cells: list[str]) -> Row | None:
        table, columns = self._table, self.columns
        if cells == table.header and table.delimiter:
            self.notes.add(line, "left out as a repeat of the header")
            return None
        given = len(cells)
        cells += [""] * (table.width - given)
        if self._amounts.is_missing(cells):
            self._leave_out_text(line, cells, given)
            return None
        if self._footers:  # A row follows them, so they were inside the table.
            for earlier, _ in self._footers:
                self._faults.add(earlier, self._no_amount(earlier))
            self._footers.clear()
        if given != table.width or (table.header and given > len(table.header)):
            self._check_width(cells, given)

        amount, labels = self._amounts.read(cells)
        value = Decimal(amount)
        if self._finds_totals and self.totals.is_total_line(line, self._words(cells), value):
            self.notes.add(line, f"left out as a total, which agrees with the rows: {amount}")
            return None
        self._last = line, cells
        document = self._document(cells)
        unit = self._unit("" if columns.unit is None else cells[columns.unit], labels)
        self.totals.count(document, unit, value)
        row_id = None if columns.row_id is None else _checked_id("row id", cells[columns.row_id])
        description = " | ".join([cells[i] for i in columns.descriptions if cells[i]])
        return line, document, row_id, description, amount, unit

    def _words(self, cells: list[str]) -> list[str]:
        """What tells this line from a bare total. A total's label can stand in any column."""
        if words := [cells[index] for index in self._texts if cells[index]]:
            return words
        return [cell for cell in cells if reads_as_summary([cell])] or [
            cells[index] for index in self.columns.texts if cells[index]
        ]

    def _document(self, cells: list[str]) -> str:
        named = self._options.document
        own = "" if self.columns.document is None else cells[self.columns.document]
        if named is None:
            return _checked_id("document id", own)
        if own and own != named:
            raise BadRow(
                f"belongs to the document {quote(own)}. Leave --document out, or put every row in "
                "one document with --document-column none."
            )
        return named

    def _check_width(self, cells: list[str], given: int) -> None:
        """A delimiter too many or too few would put another number in the amount's place."""
        table, columns = self._table, self.columns
        if given < table.width:
            shifted = not table.header or any(index >= given for index in columns.numeric)
        else:
            after = cells[columns.amount + 1] if columns.amount + 1 < given else ""
            split = table.delimiter == "," and after[:2].isdecimal()
            split = split and cells[columns.amount].lstrip("-").isdecimal()
            shifted = split or any(cells[len(table.header or "") or table.width :])
        if shifted:
            raise BadRow(
                f"has {given} cells where the table has {len(table.header or '') or table.width}. "
                f"Put quotation marks around a cell that contains {table.delimiter!r}, or name "
                "another --delimiter."
            )

    def _leave_out_text(self, line: int, cells: list[str], given: int) -> None:
        """A line with no amount is a footer only if it cannot be a row that has lost its own."""
        filled = [cell for cell in cells if cell]
        if self._table.delimiter is None or not filled:
            raise BadRow("has no amount")
        if reads_as_summary(filled) or (len(filled) == 1 and filled[0].startswith("#")):
            self.notes.add(line, f"left out, with no amount: {quote(filled[0])}")
            return
        last_line, last = self._last
        set_apart = bool(self._footers) or line > last_line + 1 + "".join(last).count("\n")
        is_labelled = filled[0].endswith(":") or reads_as_summary(filled[:1])
        is_prose = len(filled) == 1 and bool(cells[0]) and not _ends_in_cents(filled[0])
        # Straight after the rows, a lone description could be the last of them.
        like_a_row = self.columns.descriptions == [0] and given > 1
        if is_prose:
            is_footer = set_apart or not like_a_row
        else:
            is_footer = is_labelled or (
                set_apart and len(filled) <= 2 < self._table.width and given < self._table.width
            )
        if not is_footer or looks_like_amount(filled[0]) or len(self._footers) == MOST_SHOWN:
            raise BadRow(self._no_amount(line))
        self._footers.append((line, filled))

    def _no_amount(self, line: int) -> str:
        return (
            f"has no amount in column {self.columns.label(self.columns.amount)}. If it is not a "
            f"row, leave it out with --skip-lines {line}."
        )

    def _finish(self) -> None:
        if self._faults.count:
            raise NotLoaded(*self._faults.shown())
        if not self.totals.rows:
            raise NotLoaded("The file has no rows.")
        for line, filled in self._footers:
            self.notes.add(line, f"left out as a footer: {quote(' '.join(filled))}")
        self._amounts.check_signs()
        self._check_last_row()

    def _check_last_row(self) -> None:
        """A total in a language that is not known here would double the document."""
        line, cells = self._last
        if not self._finds_totals or self.totals.rows < 3:
            return
        amount = Decimal(self._amounts.read(cells)[0])
        if not amount or not self.totals.is_sum(add(amount, amount)):
            return
        remark = "is the sum of the rows above it, so it could be their total"
        usual = min(len(self._words(row)) for row in self._table.sample[:2])
        if len(self._words(cells)) < usual:
            raise NotLoaded(
                f"line {line}: {remark}. Leave it out with --skip-lines {line}, or load it as a "
                "row with --keep-totals."
            )
        self.notes.add(line, f"loaded as a row, but it {remark}")
