"""What a column's title says about it."""

import re

from tallygate_ops.loading.units import is_currency

AMOUNT = frozenset(
    {"amount", "amt", "transaction amount", "line amount", "betrag", "umsatz", "montant"}
    | {"importe", "monto", "importo", "bedrag", "belopp", "beløb", "beløp", "kwota", "金額"}
)
LIKE_AN_AMOUNT = frozenset({"total", "line total", "price", "value", "sum", "cost", "net", "gross"})
DEBIT = frozenset(
    {"debit", "debits", "debit amount", "withdrawal", "withdrawals", "paid out", "money out"}
    | {"outflow", "soll", "débit", "debe", "cargo"}
)
CREDIT = frozenset(
    {"credit", "credits", "credit amount", "deposit", "deposits", "paid in", "money in"}
    | {"inflow", "haben", "crédit", "haber", "abono"}
)
QUANTITY = frozenset({"qty", "quantity", "menge", "anzahl", "quantité", "cantidad"})
DOCUMENT = ("document id",)
ROW_ID = ("row id", "id")
UNIT = ("currency", "currency code", "ccy", "währung", "waehrung", "devise", "moneda", "unit")
DESCRIPTION = ("description",)

casts_doubt = re.compile(
    r"\b(bal|balance|saldo|solde|kontostand|cents?|pence|minor|thousands?|millions?|000s?|k|m|"
    r"unit|each|rate|qty|quantity|tax|vat|fee|discount|weight|date|time|id|no|number)\b"
).search
"""Whether a column of numbers with this title may be something else than what each row is worth."""

is_private = re.compile(
    r"\b(iban|bic|swift|account|acct|card|konto\w*|e ?mail|phone|address|ssn|routing|sort code|"
    r"billing|shipping|(bill|ship|sold|deliver) to|customer|client|buyer|recipient|contact|patient|"
    r"employee|(first|last|full|given|family|user) ?name|surname|birth\w*|dob|passport|tax id|ip|"
    r"street\w*|address\d|city|town|zip\w*|post ?code|postal|tel|telephone|mobile|"
    r"kunde\w*|(vor|nach)name|adresse|anschrift|strasse|plz|telefon\w*)\b"
).search
"""Whether a column is one that the models are shown only if the user names it."""

_words = re.compile(r"[^\s_()\[\]:,/*\-]+").findall
_humps = re.compile(r"(?<=[a-z])(?=[A-Z])").sub


def spelling(title: str) -> str:
    """The same for `Row ID`, `row_id` and `rowId`."""
    return " ".join(_words(_humps(" ", title))).casefold()


def name_and_currency(title: str) -> tuple[str, tuple[str, ...]]:
    """`Amount (EUR)` and `Amount in €` are both `amount`."""
    *words, last = spelling(title).split() or [""]
    if words and is_currency(last):
        return " ".join(words).removesuffix(" in"), (last.upper(),)
    return spelling(title).rstrip("."), ()


def name(title: str) -> str:
    return name_and_currency(title)[0]
