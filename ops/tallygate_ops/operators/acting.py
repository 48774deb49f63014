"""Who acts, and the record that each action leaves."""

import getpass
import re
import socket
import unicodedata
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

import asyncpg
import orjson

from tallygate_worker.errors import Stopped
from tallygate_worker.gate.verdicts import listed
from tallygate_worker.ledger.database import Ledger

MAX_NOTE_CHARACTERS = 2000
_is_name = re.compile(r"[^\s,](?:[^,]{0,126}[^\s,])?").fullmatch


class NotDone(Stopped):
    """An operator asked for something that cannot be done. Nothing was changed."""


def operator_name(given: str) -> str:
    """Names ignore case, so that Ann cannot be the second operator for ann."""
    name = unicodedata.normalize("NFC", given).lower()
    if not (name.isprintable() and _is_name(name)):
        raise NotDone("An operator's name is 1 to 128 printable characters, without commas.")
    return name


@dataclass(frozen=True, slots=True)
class Signature:
    """Who acts, by what means, and why."""

    operator: str
    via: str
    note: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "operator", operator_name(self.operator))
        object.__setattr__(self, "note", self.note.strip())
        if len(self.note) > MAX_NOTE_CHARACTERS:
            raise NotDone(f"A note may have at most {MAX_NOTE_CHARACTERS:,} characters.")

    @classmethod
    def at_a_shell(cls, operator: str | None = None, note: str = "") -> Self:
        """Anyone can give any name here, so the account and the host are recorded beside it."""
        try:
            account = getpass.getuser()
        except (KeyError, OSError):  # A container may run under an id that has no name.
            if operator is None:
                raise NotDone("This account has no name. Give yours with --operator.") from None
            account = "unnamed"
        name = account if operator is None else operator
        return cls(name, f"shell {account}@{socket.gethostname()}", note)

    def require_note(self, purpose: str) -> None:
        if not self.note:
            raise NotDone(f"A note is needed {purpose}: say why, for the auditor.")

    def columns(self) -> tuple[str, str, str | None]:
        return self.operator, self.via, self.note or None


@dataclass(frozen=True, slots=True)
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
    withdrawn_at: datetime | None = None
    """When a recovery undid it."""

    @classmethod
    def stored(cls, row: asyncpg.Record) -> Self:
        if not isinstance(details := orjson.loads(row["details"]), dict):
            raise TypeError("an action's details must be an object")
        fields: dict[str, Any] = dict(row) | {"details": details}
        return cls(**fields)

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


async def record(
    ledger: Ledger,
    by: Signature,
    action: str,
    request_id: str | None = None,
    attempt: int | None = None,
    **details: Any,
) -> None:
    text = orjson.dumps(details).decode()
    await ledger.fetch("record_action", *by.columns(), action, request_id, attempt, text)
