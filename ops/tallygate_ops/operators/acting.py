"""Who acts, and the record that each action leaves."""

import getpass
import re
import socket
import unicodedata
from dataclasses import dataclass
from typing import Any, Self

import orjson

from tallygate_worker.errors import Stopped
from tallygate_worker.ledger.actions import Actor, record_action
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


@dataclass(frozen=True)
class Signature(Actor):
    """An actor whose name and note have been checked."""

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


async def record(
    ledger: Ledger,
    by: Signature,
    action: str,
    request_id: str | None = None,
    attempt: int | None = None,
    **details: Any,
) -> None:
    text = orjson.dumps(details).decode()
    await record_action(
        ledger, by=by, action=action, request_id=request_id, attempt=attempt, details=text
    )
