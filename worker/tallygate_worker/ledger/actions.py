"""The record that each operator's action leaves."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import orjson

from tallygate_worker.gate.verdicts import listed
from tallygate_worker.ledger.database import Ledger, query

UNREADABLE_ACTION = "unreadable"


@dataclass(frozen=True)
class Actor:
    """Who acts, by what means, and why."""

    operator: str
    via: str
    note: str = ""


@dataclass(slots=True)
class Action:
    action_id: int
    acted_at: datetime
    operator: str
    via: str | None
    action: str
    request_id: str | None
    attempt: int | None
    note: str | None
    details: dict[str, Any]
    withdrawn_at: datetime | None
    """When a recovery undid it."""

    def __post_init__(self) -> None:
        """One whose details are damaged stands for no action."""
        try:
            self.details = {**orjson.loads(str(self.details))}
        except (ValueError, TypeError):
            self.action, self.details = UNREADABLE_ACTION, {}

    @property
    def label(self) -> str:
        return f"{self.action} (withdrawn)" if self.withdrawn_at else self.action

    def stands_as(self, action: str, attempt: int) -> bool:
        return (self.action, self.attempt, self.withdrawn_at) == (action, attempt, None)

    def summary(self) -> str:
        """The details that are set, on one line."""
        return "; ".join(
            name if value is True else f"{name} {listed(value) if type(value) is list else value}"
            for name, value in self.details.items()
            if value
        )


@query
async def record_action(
    ledger: Ledger,
    *,
    by: Actor,
    action: str,
    request_id: str | None,
    attempt: int | None,
    details: str,
) -> None: ...
@query
async def search_actions(
    ledger: Ledger,
    *,
    request_id: str | None = None,
    operator: str | None = None,
    action: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    before: int,
    limit: int,
) -> list[Action]: ...
