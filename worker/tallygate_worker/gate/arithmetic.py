"""The only place where amounts are added, subtracted, multiplied or rounded."""

import decimal
from collections.abc import Iterable
from decimal import Decimal
from functools import reduce

from tallygate.amounts import MAX_DIGITS
from tallygate.requests import Rate

# One amount can have 38 digits before the point and another 38 after it, and their sum is then
# multiplied by a third. Should a result ever need more digits than this, the trap raises.
_PRECISION = 4 * MAX_DIGITS
_EXACT = decimal.Context(prec=_PRECISION, traps=[decimal.Inexact, decimal.InvalidOperation])
_ROUNDS = decimal.Context(prec=_PRECISION, traps=[decimal.InvalidOperation])
_ZERO = Decimal(0)
_ONE = Decimal(1)

add = _EXACT.add
subtract = _EXACT.subtract


def total(rows: Iterable[str], minus_rows: Iterable[str], rate: Rate | None) -> Decimal:
    """The rows less the minus rows; with a rate, that share of it, rounded once."""
    value = reduce(_EXACT.add, map(Decimal, rows), _ZERO)
    value = reduce(_EXACT.subtract, map(Decimal, minus_rows), value)
    if rate is None:
        return value
    assert rate.rounding and rate.places is not None, "see Policy.complete"
    share = _EXACT.multiply(value, Decimal(rate.percent)).scaleb(-2, _EXACT)
    return share.quantize(_ONE.scaleb(-rate.places), f"ROUND_{rate.rounding.upper()}", _ROUNDS)


def with_places(value: Decimal, places: int) -> Decimal | None:
    """`value` written with exactly `places` decimals, or `None` if that would change it."""
    padded = _ROUNDS.quantize(value, _ONE.scaleb(-places))
    return padded if padded == value else None
