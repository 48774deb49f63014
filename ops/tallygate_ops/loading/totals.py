"""Add the rows up, and tell a line that only repeats their total from one more row."""

import re
from decimal import Decimal

from tallygate.amounts import plain
from tallygate_ops.loading.faults import BadRow, NotLoaded, quote
from tallygate_worker.gate.arithmetic import add

_MOST_UNITS = 1000
_ZERO = Decimal(0)
_TOTAL = (
    r"(grand |sub[ -]?|invoice |order |net )?total[se]?|(gesamt|zwischen|end)?summe|sum|suma|"
    r"gesamt(betrag)?|insgesamt|sous-total|somme|totaal|summa|i alt|razem|合計|合计"
)
_BALANCE = (
    r"((opening|closing|beginning|starting|ending|previous|new|final) )?balance"
    r"( (brought |carried )?forward)?|(anfangs|end)?saldo|kontostand|solde|amount due|"
    r"(row |record )?count|rows|records|average"
)
_QUALIFIER = r"( (due|amount|general|(?-i:[A-Z]{3})|[€$£]|(for|of|as|on|at|in|vom|am) .*|\(.*\)))?"

_summary = re.compile(
    rf"[*= ]*((?P<total>{_TOTAL})|{_BALANCE}){_QUALIFIER}[*=: ]*", re.IGNORECASE
).fullmatch
_mentions_a_total = re.compile(rf"\b({_TOTAL})\b", re.IGNORECASE).search


class Totals:
    def __init__(self) -> None:
        self.rows = 0
        self.by_unit: dict[str, Decimal] = {}
        self._of_section: dict[str, Decimal] = {}
        self._of_document: dict[str, Decimal] = {}
        self._document = ""

    def count(self, document: str, unit: str, amount: Decimal) -> None:
        self.rows += 1
        if document != self._document:
            self._document, self._of_document = document, {}
        for sums in (self.by_unit, self._of_section, self._of_document):
            sums[unit] = add(sums.get(unit, _ZERO), amount)
        if len(self.by_unit) > _MOST_UNITS:
            raise NotLoaded(f"There are over {_MOST_UNITS:,} units. Check --unit-column.")

    def is_sum(self, amount: Decimal) -> bool:
        """Of one unit: in the file so far, since the last total, or in the current document."""
        return (
            amount in self.by_unit.values()
            or amount in self._of_section.values()
            or amount in self._of_document.values()
        )

    def is_total_line(self, line: int, texts: list[str], amount: Decimal) -> bool:
        """`texts` are the line's filled cells, other than its numbers, unit and document.

        A total is left out only if it reads as one, has nothing else and adds up. With part of
        that evidence it could be either, which is a fault.
        """
        summary = next(filter(None, map(_summary, texts)), None)
        if summary is None:
            repeats = amount and self.rows > 1 and self.is_sum(amount)
            if not (repeats and (not texts or any(map(_mentions_a_total, texts)))):
                return False
        elif summary["total"]:
            if len(texts) == 1 and self.is_sum(amount):
                self._of_section = {}
                return True
            if len(texts) > 1 and not self.is_sum(amount):
                return False  # A dated payment to a firm called Total.
        what = quote(summary[0] if summary else " ".join(texts)) if texts else "a lone amount"
        sums = ", ".join(map(plain, list(self.by_unit.values())[:3])) or "0"
        raise BadRow(
            f"{what} could be a row, or a total or balance: it is {plain(amount)}, and the rows "
            f"above add up to {sums}. Leave it out with --skip-lines {line}, or load such lines as "
            "rows with --keep-totals."
        )


def reads_as_summary(texts: list[str]) -> bool:
    return len(texts) == 1 and _summary(texts[0]) is not None
