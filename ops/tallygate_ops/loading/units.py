"""Settle a row's unit from all that speaks of it. Nothing is relabelled: they have to agree."""

import unicodedata

from tallygate.amounts import MINOR_UNITS, canonical_unit, is_unit
from tallygate_ops.loading.faults import BadRow, quote

_DOLLARS = (
    "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP UYU BRL DOP CUP BSD BBD BMD BND BZD FJD GYD JMD "
    "KYD LRD NAD SBD SRD TTD XCD"
)
_SYMBOLS = {
    "$": _DOLLARS,
    "¥": "JPY CNY",
    "￥": "JPY CNY",
    "kr": "DKK NOK SEK ISK",
    "rs": "INR PKR LKR NPR MUR SCR",
    "fr": "CHF XOF XAF XPF",
    "£": "GBP EGP GIP FKP SHP SSP SYP",
    "€": "EUR",
    "euro": "EUR",
    "us$": "USD",
    "c$": "CAD NIO",
    "ca$": "CAD",
    "a$": "AUD",
    "au$": "AUD",
    "nz$": "NZD",
    "hk$": "HKD",
    "s$": "SGD",
    "mx$": "MXN",
    "nt$": "TWD",
    "r$": "BRL",
    "円": "JPY",
    "₹": "INR",
    "₩": "KRW",
    "₪": "ILS",
    "₺": "TRY",
    "₽": "RUB",
    "₴": "UAH",
    "₫": "VND",
    "₦": "NGN",
    "₱": "PHP",
    "฿": "THB",
    "zł": "PLN",
    "kč": "CZK",
    "%": "percent",
}


def _codes(symbol: str) -> list[str]:
    """The units that it can stand for; none if it is no symbol."""
    return _SYMBOLS.get(symbol.casefold().rstrip("."), "").split()


def is_currency(label: str) -> bool:
    return canonical_unit(label) in MINOR_UNITS or bool(_codes(label))


def settle(option: str | None, cell: str, labels: tuple[str, ...]) -> str:
    """`cell` is from the unit column. `labels` stand by the amount or in its column's title."""
    if cell and not is_unit(cell):
        raise BadRow(f"the unit {quote(cell)} is too long or has a control character")
    if cell and not is_currency(cell):
        meant = unicodedata.normalize("NFKC", cell).strip(".,;:'\"*")
        if canonical_unit(meant) in MINOR_UNITS and cell != option:
            raise BadRow(f"the unit {quote(cell)} would not match requests in {meant.upper()}")
    for label in labels:
        if not is_currency(label) and label not in (option, cell):
            raise BadRow(
                f"the amount has {quote(label)} in it, which is no currency. Correct it or, if "
                "that is the unit, give it as --unit."
            )
    said = [text for text in (option, cell, *labels) if text]
    if not said:
        raise BadRow("nothing says what unit the amount is in. Give it, as in --unit USD.")
    meanings = [_codes(text) or [canonical_unit(text)] for text in said]
    fewest = min(meanings, key=len)
    unit = fewest[0]
    for text, meaning in zip(said, meanings, strict=True):
        # $ fits USD_million as it fits USD.
        if unit not in meaning and not (text in labels and unit.partition("_")[0] in meaning):
            advice = "Correct --unit or leave it out." if option else "Correct the row."
            if cell:
                advice += " If that column is not the amount's unit, add --unit-column none."
            raise BadRow(f"the file says {quote(text)}, which is not {quote(unit)}. {advice}")
    # Other pounds have signs of their own, so a bare £ is sterling unless something says otherwise.
    if len(fewest) > 1 and unit != "GBP":
        raise BadRow(
            f"{quote(said[meanings.index(fewest)])} could be {', '.join(fewest[:4])} or another "
            f"currency. Say which, as in --unit {unit}."
        )
    return unit
