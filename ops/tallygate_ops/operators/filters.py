"""Which holds or decisions an operator means."""

import re
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from typing import Any

EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = datetime(9000, 1, 1, tzinfo=UTC)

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


@dataclass(frozen=True, slots=True)
class Filter:
    """All of the fields that are given must match. `since` is inclusive and `until` is not."""

    reasons: tuple[str, ...] = ()
    policy: str | None = None
    document_id: str | None = None
    pipeline_version: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    proposed: bool = False
    """Only holds that wait for a second operator."""
    type: str | None = None
    """Only decisions of this type."""

    def given(self) -> dict[str, Any]:
        return {
            field.name: value
            for field in fields(self)
            if (value := getattr(self, field.name)) != field.default
        }

    def parameters(self) -> tuple[Any, ...]:
        """$1 to $6 of every query that takes a filter."""
        return (
            list(self.reasons) or None,
            self.policy,
            self.document_id,
            self.pipeline_version,
            self.since or EARLIEST,
            self.until or LATEST,
        )
