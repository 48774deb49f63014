"""Amounts and units as they are written on the wire."""

import re
from decimal import Decimal
from typing import Annotated

from iso4217 import Currency
from pydantic import AfterValidator, BeforeValidator, StringConstraints

MAX_DIGITS = 38
FIXED_POINT = r"-?[0-9]+(\.[0-9]+)?"
UNIT = r"[^\s\x00-\x1f\x7f]([^\x00-\x1f\x7f]{0,62}[^\s\x00-\x1f\x7f])?"

MINOR_UNITS: dict[str, int | None] = {currency.code: currency.exponent for currency in Currency}
"""Decimal places by ISO 4217 code. Gold and other units without a minor unit have `None`."""

is_unit = re.compile(UNIT).fullmatch
_is_fixed_point = re.compile(FIXED_POINT).fullmatch


def is_amount(text: str) -> bool:
    """Whether `text` is a fixed-point ASCII number of at most `MAX_DIGITS` digits."""
    fits = len(text) <= MAX_DIGITS or len(text) - text.startswith("-") - ("." in text) <= MAX_DIGITS
    return fits and _is_fixed_point(text) is not None


def is_zero(amount: str) -> bool:
    return not amount.strip("-0.")


def plain(value: Decimal) -> str:
    """Write `value` without an exponent or a negative zero."""
    return format(value or value.copy_abs(), "f")


def shortest(value: Decimal) -> str:
    """Write `value` so that equal values are equal text. `Decimal.normalize` would round."""
    text = plain(value)
    return text.rstrip("0").rstrip(".") if "." in text else text


def canonical_unit(label: str) -> str:
    """ISO 4217 codes ignore case. Every other label is exact: `mW` is not `MW`."""
    if len(label) == 3 and label.isascii() and label.upper() in MINOR_UNITS:
        return label.upper()
    return label


def _amount(value: object) -> str:
    if isinstance(value, float):
        raise ValueError('a float cannot hold an amount exactly; use a string such as "64.90"')
    if type(value) is int:
        value = Decimal(value)
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) <= MAX_DIGITS:
        value = plain(value)
    if isinstance(value, str) and is_amount(value):
        return value
    raise ValueError(f'must be a plain decimal of at most {MAX_DIGITS} digits, such as "64.90"')


Amount = Annotated[str, StringConstraints(pattern=f"^{FIXED_POINT}$"), BeforeValidator(_amount)]
Unit = Annotated[str, StringConstraints(pattern=f"^{UNIT}$"), AfterValidator(canonical_unit)]
