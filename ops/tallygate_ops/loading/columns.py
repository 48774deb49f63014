"""Which column is which: as the options say, or else as the titles and the sample prove."""

from collections.abc import Callable, Sequence

from tallygate_ops.loading import titles
from tallygate_ops.loading.faults import NotLoaded, quote
from tallygate_ops.loading.lines import Table
from tallygate_ops.loading.notation import (
    SIGN_WORDS,
    is_sign_word,
    looks_like_amount,
    looks_like_money,
)
from tallygate_ops.loading.options import Options
from tallygate_ops.loading.units import is_currency

_MOST_LISTED = 30


class Columns:
    """Each column is its index, or `None` if the file has no such column."""

    def __init__(self, table: Table, options: Options) -> None:
        self._every = range(table.width)
        self.titles = ((table.header or []) + [""] * table.width)[: table.width]
        self._names = [titles.name(title) for title in self.titles]
        rows = [row for row in table.sample if row != self.titles]
        rows = [row for row in rows if any(map(looks_like_amount, row))] or rows
        self._values = [[row[index] for row in rows if row[index]] for index in self._every]
        self.numeric = [index for index in self._every if self._mostly(looks_like_amount, index)]
        self._money = [i for i in self.numeric if any(map(looks_like_money, self._values[i]))]

        self.document = self._optional(
            "--document-column", options.document_column, titles.DOCUMENT
        )
        self.row_id = self._optional("--row-id-column", options.row_id_column, titles.ROW_ID)
        self.minus = self._optional("--minus-column", options.minus_column, ())
        chosen = options.amount_column
        self.amount = self._find("--amount-column", chosen) if chosen else self._amount()
        if self.amount == self.minus:
            raise NotLoaded("--amount-column and --minus-column must name different columns")
        self.unit = self._optional("--unit-column", options.unit_column, titles.UNIT)
        if self.unit is None and options.unit_column is None:
            self.unit = self._currencies()
        self.sign = self._sign(options.minus_when)
        self._quantities = [
            index for index in self.numeric if titles.QUANTITY & set(self._names[index].split())
        ]
        if self.unit is not None and options.unit_column is None:
            self._refuse_a_quantitys_unit(self.unit)

        taken = {self.document, self.row_id, self.amount, self.minus, self.unit, *self._money}
        self.texts = [index for index in self._every if index not in taken]
        self.descriptions = [
            self._find("--description-column", given) for given in options.description_columns
        ]
        if not self.descriptions:
            named = self._optional("--description-column", None, titles.DESCRIPTION)
            shown = [
                index
                for index in self.texts
                if (self.titles[index] or self._values[index])
                and not titles.is_private(self._names[index])
            ]
            self.descriptions = shown if named is None else [named]

    def _refuse_a_quantitys_unit(self, unit: int) -> None:
        if (
            self._names[unit] == "unit"
            and set(self._quantities) - {self.amount}
            and not self._mostly(is_currency, unit)
        ):
            raise NotLoaded(
                f"The column {self._listed([unit])} may be the unit of the quantity, not of the "
                f"amount. Give --unit-column none and --unit, or --unit-column {self.label(unit)}."
            )

    def warnings(self) -> list[str]:
        """A price for one, beside a quantity, is probably not what the row is worth."""
        words = set(self._names[self.amount].split())
        if "total" in words or not words & {"price", "preis", "einzelpreis", "rate", "each"}:
            return []
        return [
            f"The amounts were not multiplied by the column {self.label(index)}. If they are "
            "prices for one, load a column of line totals instead."
            for index in self._quantities
            if set(self._values[index]) != {"1"}
        ]

    def label(self, index: int) -> str:
        """As an option would name it."""
        title = self.titles[index]
        return quote(title) if title and self.titles.count(title) == 1 else str(index + 1)

    def example(self, index: int) -> str:
        return next(iter(self._values[index]), "")

    def _listed(self, indexes: Sequence[int]) -> str:
        return ", ".join(
            f"{self.label(index)} (such as {quote(self.example(index))})"
            for index in indexes[:_MOST_LISTED]
        )

    def _mostly(self, test: Callable[[str], bool], index: int) -> bool:
        values = self._values[index]
        return bool(values) and 2 * sum(map(test, values)) >= len(values)

    def _find(self, option: str, given: str) -> int:
        for spell in (str.strip, titles.spelling):
            found = [index for index in self._every if spell(self.titles[index]) == spell(given)]
            if len(found) == 1:
                return found[0]
        if not found and given in [str(index + 1) for index in self._every]:
            return int(given) - 1
        raise NotLoaded(
            f"{option}: there is {'more than one' if found else 'no'} column {quote(given)}. Give "
            f"a title, or a number from 1: {self._listed(found or self._every)}."
        )

    def _optional(self, option: str, given: str | None, names: Sequence[str]) -> int | None:
        if given is not None:
            return None if given == "none" else self._find(option, given)
        for name in names:
            found = [index for index in self._every if self._names[index] == name]
            if len(found) > 1:
                raise NotLoaded(f"Choose with {option} between {self._listed(found)}.")
            if found:
                return found[0]
        return None

    def _amount(self) -> int:
        named = [index for index in self._every if self._names[index] in titles.AMOUNT]
        candidates = [i for i in self.numeric if i not in (self.document, self.row_id)]
        # Whole numbers titled "amount" beside a column of prices may well be quantities.
        doubtful = set(candidates) - set(self._money) if set(self._money) & set(candidates) else ()
        if len(named) == 1 and named[0] not in doubtful:
            return named[0]
        debits = [index for index in self._every if self._names[index] in titles.DEBIT]
        credits = [index for index in self._every if self._names[index] in titles.CREDIT]
        if debits and credits and not named:
            debit, credit = self.label(debits[0]), self.label(credits[0])
            raise NotLoaded(
                "Debits and credits have separate columns, and either could be the negative one. "
                f"For a bank statement, give --amount-column {credit} --minus-column {debit}."
            )
        if len(candidates) == 1 and not named:
            name = self._names[only := candidates[0]]
            if name in titles.LIKE_AN_AMOUNT or (
                only in self._money and not titles.casts_doubt(name)
            ):
                return only
        raise NotLoaded(
            "Nothing shows which column holds the amounts. Choose with --amount-column from "
            f"{self._listed(sorted({*candidates, *named}) or self._every)}."
        )

    def _currencies(self) -> int | None:
        """An untitled column of currencies, next to the amount."""
        for index in (self.amount + 1, self.amount - 1):
            if index in self._every and not self.titles[index] and self._values[index]:
                values = self._values[index]
                if all(is_currency(value) and value == value.upper() for value in values):
                    return index
        return None

    def _sign(self, minus_when: str | None) -> int | None:
        """A column that says debit or credit, or holds the word of --minus-when."""
        for index in self._every:
            words = {value.casefold() for value in self._values[index]}
            if index == self.amount or not words:
                continue
            if minus_when and minus_when.casefold() in words and len(words) <= 2:
                return index
            # A lone S or C is as likely a size or a grade.
            telling = any(is_sign_word(word) and len(word) > 1 for word in words) or any(
                {minus, plus} == words for minus, plus in SIGN_WORDS.items()
            )
            if telling and self._mostly(is_sign_word, index):
                return index
        return None
