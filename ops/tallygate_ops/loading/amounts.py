"""Read a row's signed amount from its one or two amount columns."""

import re
from collections import Counter

from tallygate.amounts import MAX_DIGITS, is_amount, is_zero
from tallygate_ops.loading import notation, titles
from tallygate_ops.loading.columns import Columns
from tallygate_ops.loading.faults import BadRow, NotLoaded, quote
from tallygate_ops.loading.lines import Table
from tallygate_ops.loading.notation import Number, Written, is_sign_word
from tallygate_ops.loading.options import Options

_USUAL = {
    mark: re.compile(
        rf"(-?)([$€£]?)([1-9][0-9]{{0,2}}(?:[{other}][0-9]{{3}}){{1,5}}|[1-9][0-9]{{0,17}})"
        rf"(?:[{mark}]([0-9]{{1,18}}))?(?: ?([$€£]))?"
    ).fullmatch
    for mark, other in (".,", ",.")
}
_has_exponent = re.compile(r"[0-9][eE][+-]?[0-9]").search


class AmountReader:
    def __init__(self, table: Table, columns: Columns, options: Options) -> None:
        self._columns = columns
        self._signed = options.signed
        self._minus_when = (options.minus_when or "").casefold()
        self._plus_word = notation.SIGN_WORDS.get(self._minus_when)
        self._is_json = table.delimiter is None
        self._indexes = [i for i in (columns.amount, columns.minus) if i is not None]
        self._currencies = [titles.name_and_currency(title)[1] for title in columns.titles]
        self._saw_the_word = False
        self._net_minus: Counter[str] = Counter()  # By sign word, negative rows less the others.
        self._mark, self._why = options.decimal_mark, "--decimal-mark says"
        # JSON numbers need no proof, and looking for one would read the whole file twice.
        numbers = all(isinstance(row[i], Number) for row in table.sample for i in self._indexes)
        if not self._mark and not numbers and (proof := self._proven_mark(table)):
            self._mark, self._why = proof[1], f"line {proof[0]} shows"
        # The usual spellings take a short cut, which gives what `_read` would in less time.
        self._is_simple = columns.minus is None and columns.sign is None
        self._usual = _USUAL[self._mark] if self._is_simple and self._mark else None

    def _proven_mark(self, table: Table) -> tuple[int, str] | None:
        """The first line whose amount can be read under one decimal mark only, and that mark."""
        for line, cells in table.records():
            for index in self._indexes if isinstance(cells, list) else ():
                if index < len(cells) and (mark := notation.only_mark(cells[index])):
                    return line, mark
        return None

    def is_missing(self, cells: list[str]) -> bool:
        return not (cells[self._indexes[0]] or cells[self._indexes[-1]])

    def read(self, cells: list[str]) -> tuple[str, tuple[str, ...]]:
        """The amount in fixed point, and whatever speaks of its currency."""
        index = self._columns.amount
        if isinstance(number := cells[index], Number) and self._is_simple:
            if is_amount(number) and not is_zero(number):
                return str(number), self._currencies[index]
        elif self._usual and (usual := self._usual(cells[index])):
            sign, before, whole, fraction, after = usual.groups()
            whole = whole.replace(",", "").replace(".", "")
            labels = (*(before + (after or "")), *self._currencies[index])
            return f"{sign}{whole}.{fraction}" if fraction else sign + whole, labels
        if len(self._indexes) == 1:
            return self._read(cells, self._indexes[0])
        read = [self._read(cells, index) for index in self._indexes if cells[index]]
        filled = [each for each in read if not is_zero(each[0])]
        if len(filled) > 1:
            raise BadRow("has an amount in both the amount column and the minus column")
        return (filled or read)[0]

    def _read(self, cells: list[str], index: int) -> tuple[str, tuple[str, ...]]:
        cell = cells[index]
        if not (written := notation.take_apart(cell)):
            if _has_exponent(cell):
                raise BadRow(
                    f"{quote(cell)} is not an amount: a spreadsheet drops digits when it writes an "
                    "exponent. Format the column as numbers and export it again."
                )
            raise BadRow(f"{quote(cell)} is not an amount")
        size = self._size(cell, written)
        if len(size) > MAX_DIGITS and not is_amount(size):
            raise BadRow(f"{quote(cell)} has more than {MAX_DIGITS} digits")

        labels, word = written.labels, ""
        if labels and (is_sign_word(labels[-1]) or labels[-1].casefold() == self._minus_when):
            word = labels.pop()
            if not self._minus_when:
                raise BadRow(
                    f"{quote(cell)} has a word for its sign. Say which word means minus, as in "
                    "--minus-when DR."
                )
        elif self._minus_when and self._columns.sign is not None:
            word = cells[self._columns.sign]
            if not word:
                raise BadRow(f"column {self._columns.label(self._columns.sign)} gives no sign")
        negative = written.negative
        is_minus = index == self._columns.minus and not self._signed
        if (word and self._means_minus(word)) or is_minus:
            if negative and not is_zero(size):
                raise BadRow(
                    f"{quote(cell)} is negative already, so it could count either way. To take "
                    "signs as they are written, use --signed."
                )
            negative = True
        if self._columns.sign is not None and is_sign_word(cells[self._columns.sign]):
            self._net_minus[cells[self._columns.sign]] += 1 if negative else -1
        if negative and not is_zero(size):
            size = f"-{size}"
        return size, (*labels, *self._currencies[index])

    def _means_minus(self, word: str) -> bool:
        """There are two words. A third could be either."""
        word = word.casefold()
        if word == self._minus_when:
            self._saw_the_word = True
            return True
        self._plus_word = self._plus_word or word
        if word != self._plus_word and notation.SIGN_WORDS.get(word) != self._minus_when:
            raise BadRow(
                f"{quote(word)} is neither {quote(self._minus_when)} (--minus-when) nor "
                f"{quote(self._plus_word)}"
            )
        return False

    def check_signs(self) -> None:
        """After the last row: a column of sign words must not have been ignored."""
        columns = self._columns
        if self._minus_when:
            if not (self._saw_the_word or (self._net_minus and is_sign_word(self._minus_when))):
                raise NotLoaded(f"--minus-when: no row is marked {quote(self._minus_when)}")
            return
        is_settled = self._signed or columns.minus is not None
        all_plus = max(self._net_minus.values(), default=1) <= 0
        if columns.sign is not None and not is_settled and all_plus:
            raise NotLoaded(
                f"Column {columns.label(columns.sign)} seems to give the amounts' signs (such as "
                f"{quote(columns.example(columns.sign))}). Say which word means minus with "
                "--minus-when WORD, or take the amounts as they are with --signed."
            )

    def _size(self, cell: str, written: Written) -> str:
        mark = self._mark
        # In JSON, fixed-point text is how Tallygate itself writes amounts.
        if isinstance(cell, Number) or (mark is None and self._is_json and is_amount(cell)):
            mark = "."
        if mark and (size := written.under(mark)):
            return size
        point, comma = written.under("."), written.under(",")
        if not point and not comma:
            raise BadRow(f"{quote(cell)} is not an amount")
        if mark:
            raise BadRow(
                f"{quote(cell)} does not fit the decimal mark {mark!r}, which {self._why} the "
                "file to use"
            )
        if not point or not comma:
            raise BadRow(f"{quote(cell)} is text among JSON numbers. Give its --decimal-mark.")
        if point != comma:
            raise BadRow(
                f"{quote(cell)} is ambiguous, and no other amount settles it. Give --decimal-mark "
                f"'.' to read it as {point}, or --decimal-mark ',' to read it as {comma}."
            )
        return point
