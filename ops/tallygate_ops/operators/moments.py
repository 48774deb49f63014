"""Read a time as an operator types it."""

import re
from datetime import UTC, datetime, timedelta

from tallygate_worker.ledger.search import EARLIEST, LATEST

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_as_age = re.compile(r"([0-9]{1,9}) ?([smhdw])").fullmatch


def read_moment(text: str) -> datetime:
    """An age such as `90m`, or an ISO 8601 date or time, in UTC unless it has an offset."""
    try:
        if age := _as_age(text.strip()):
            moment = datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        else:
            moment = datetime.fromisoformat(text.strip())
        return min(max(moment.replace(tzinfo=moment.tzinfo or UTC), EARLIEST), LATEST)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not an age (30s, 90m, 12h, 7d, 4w) or a time (2027-01-31, "
            "2027-01-31T14:00, in UTC unless it has an offset)"
        ) from None
