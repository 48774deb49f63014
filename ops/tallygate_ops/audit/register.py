"""Match the ledger's events with the topics', in a temporary file so that memory stays constant."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from importlib.resources import files
from typing import NamedTuple

import orjson

import tallygate_sql
from tallygate import exact_json
from tallygate_ops.audit.findings import Finding


class Side(IntEnum):
    LEDGER = 0
    OUTBOX = 1
    TOPICS = 2


class EventName(NamedTuple):
    """What there may be only one of: a request's final event, an attempt's hold, or a refusal."""

    request_id: str | None
    attempt: int | None = None
    partition: int | None = None
    offset: int | None = None
    refusal_id: str | None = None

    def __str__(self) -> str:
        if self.refusal_id is not None:
            return f"The refusal of record {self.partition}:{self.offset}"
        return f"The hold of attempt {self.attempt}" if self.attempt else "The final event"


def name_and_type(event: bytes) -> tuple[EventName, str] | None:
    """Its name and type, or `None` if it is no event."""
    try:
        fields = exact_json.loads(event.decode())
        request_id, kind = fields["request_id"], fields["type"]
        if kind == "refused":
            place = int(fields["partition"]), int(fields["offset"])
            name = EventName(request_id, None, *place, str(fields["event_id"]))
        else:
            name = EventName(request_id, int(fields["attempt"]) if kind == "held" else None)
        orjson.dumps(tuple(name))
    except (ValueError, LookupError, TypeError):
        return None
    return (name, kind) if isinstance(request_id, str | None) else None


def digest_of(event: bytes) -> bytes:
    return hashlib.sha256(event).digest()[:16]


@dataclass(slots=True)
class Mismatch:
    """Digests in hexadecimal, and for the topics where each record is."""

    name: EventName
    ledger: list[str]
    outbox: list[str]
    topics: list[tuple[str, str]]

    def finding(self) -> Finding | None:
        name, request_id = self.name, self.name.request_id
        places = ", ".join(place for _, place in self.topics[:5])
        if len(self.topics) > 1:
            detail = f"{name} is on the topics {len(self.topics)} times: at {places}."
            return Finding("doubled", request_id, detail)
        if len(self.ledger) > 1 or len(self.outbox) > 1:
            where = "the ledger" if len(self.ledger) > 1 else "the outbox"
            return Finding("doubled", request_id, f"{name} is in {where} more than once.")
        where = f"at {places}" if places else "in the outbox"
        if not self.ledger:
            return Finding("missing", request_id, f"{name} is {where}, but not in the ledger.")
        if not (copies := [*self.outbox, *(digest for digest, _ in self.topics)]):
            return Finding("missing", request_id, f"{name} is in the ledger, but on no topic.")
        if any(copy != self.ledger[0] for copy in copies):
            return Finding("altered", request_id, f"{name} {where} is not the ledger's.")
        return None


class Register:
    """It holds ids and hashes but no text, and SQLite deletes it when it is closed."""

    def __init__(self) -> None:
        script = (files(__package__) / "register.sql").read_text(encoding="utf-8")
        self._queries = tallygate_sql.named(script)
        self._file = sqlite3.connect("")
        self._file.executescript(self._queries["create"])

    def close(self) -> None:
        self._file.close()

    def enter(self, side: Side, events: Iterable[tuple[EventName, bytes, str | None]]) -> None:
        rows = (
            (orjson.dumps(tuple(name)), int(side), digest_of(event), place)
            for name, event, place in events
        )
        self._file.executemany(self._queries["enter"], rows)

    def mismatches(self, at_once: int) -> Iterator[list[Mismatch]]:
        cursor = self._file.execute(self._queries["unreconciled"])
        while rows := cursor.fetchmany(at_once):
            yield [
                Mismatch(
                    EventName(*orjson.loads(name)),
                    (ledger or "").split(),
                    (outbox or "").split(),
                    [copy.partition("@")[::2] for copy in (topics or "").split()],
                )
                for name, ledger, outbox, topics in rows
            ]
