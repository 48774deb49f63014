"""Read the ledger, the outbox and the topics, in an order that workers at work cannot upset.

An event enters the ledger and the outbox together, and leaves the outbox only once Kafka has it.
So whatever was seen in the ledger is in the outbox when that is read next, or else on the topics
when they are read after that. What those two hold beyond it was decided meanwhile, and is looked
up in the ledger again. No snapshot is kept for long, since it would stop the queues being vacuumed.
"""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field

from aiokafka import ConsumerRecord

from tallygate import exact_json
from tallygate.topics import Topics
from tallygate_ops.audit.deriving import Deriver
from tallygate_ops.audit.findings import Finding, Totals
from tallygate_ops.audit.register import Mismatch, Register, Side, digest_of, name_and_type
from tallygate_ops.event_topics import event_offsets, read_records
from tallygate_worker.config import Addresses
from tallygate_worker.errors import Stopped
from tallygate_worker.gate.policy import Policy
from tallygate_worker.ledger.audit import (
    audit_latecomers,
    audit_outbox,
    audit_refusals,
    audit_stretch,
)
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.policies import pipeline_contents
from tallygate_worker.ledger.refusals import RecordPlace, StoredRefusal
from tallygate_worker.ledger.requests import records_between
from tallygate_worker.ledger.search import EARLIEST
from tallygate_worker.models.pipeline import version_of

_AT_ONCE = 500
_STRETCH_BYTES = 8_000_000
_AFTER_EVERY_ID = "\U0010ffff" * 257


async def audit(
    config: Addresses,
    ledger: Ledger,
    on_finding: Callable[[Finding], object],
    on_progress: Callable[[int], object] = int,
) -> Totals:
    """Changes nothing, and asks no model. Progress counts the decisions and then the events."""
    await event_offsets(config.kafka)  # If Kafka is down, say so before the long walk.
    try:
        with closing(Register()) as register:
            walk = _Walk(config.kafka.topics, ledger, register, on_finding, on_progress)
            await walk.requests()
            await walk.refusals()
            await walk.outbox()
            await read_records(config.kafka, await event_offsets(config.kafka), walk.published)
            await walk.reconcile()
    except sqlite3.OperationalError as error:
        raise Stopped(
            f"Audit cannot write its temporary file: {error}. Set TMPDIR to a disk with about "
            "300 bytes free for each decision."
        ) from None
    return walk.totals


@dataclass
class _Walk:
    topics: Topics
    ledger: Ledger
    register: Register
    on_finding: Callable[[Finding], object]
    on_progress: Callable[[int], object]
    totals: Totals = field(default_factory=Totals)
    policies: dict[str, Policy | None] = field(default_factory=dict)
    """By pipeline version. One that is gone or altered is left out."""
    versions_read: set[str] = field(default_factory=set)

    def _report(self, finding: Finding) -> None:
        self.totals.findings += 1
        self.on_finding(finding)

    def _enter(self, side: Side, texts: Iterable[str]) -> None:
        entries = []
        for event in map(str.encode, texts):
            if named := name_and_type(event):
                entries.append((named[0], event, None))
            else:
                detail = f"An event in the {side.name.lower()} cannot be read."
                self._report(Finding("altered", None, detail))
        self.register.enter(side, entries)

    async def _learn_policies(self, versions: set[str]) -> None:
        for version in versions - self.versions_read:
            self.versions_read.add(version)
            contents = await pipeline_contents(self.ledger, version=version) or ""
            if version_of(contents.encode()) == version:
                policy = exact_json.loads(contents)["policy"]
                self.policies[version] = policy and Policy.stored(policy)

    async def requests(self) -> None:
        deriver = Deriver(self.topics.prefix, self.policies, self.totals)
        after = ""
        while after != _AFTER_EVERY_ID:
            last = await audit_stretch(
                self.ledger, after=after, most=_AT_ONCE, most_bytes=_STRETCH_BYTES
            )
            # No id has a control character, so none lies between `after` and `first`.
            first, after = f"{after}\x01", last or _AFTER_EVERY_ID
            stretch = await records_between(self.ledger, first=first, last=after)
            decisions = [row for records in stretch for row in records.decisions]
            await self._learn_policies({row.pipeline_version for row in decisions})
            for records in stretch:
                for finding in deriver.check(records):
                    self._report(finding)
            self._enter(Side.LEDGER, (row.event for row in decisions))
            self.on_progress(self.totals.decisions + self.totals.published)

    async def refusals(self) -> None:
        after = StoredRefusal(EARLIEST)
        while rows := await audit_refusals(self.ledger, after=after, limit=_AT_ONCE):
            self.totals.refusals += len(rows)
            self._enter(Side.LEDGER, (row.event for row in rows))
            after = rows[-1]

    async def outbox(self) -> None:
        after = 0
        while events := await audit_outbox(self.ledger, after=after, limit=_AT_ONCE):
            self.totals.unpublished += len(events)
            self._enter(Side.OUTBOX, events.values())
            after = max(events)

    async def published(self, records: list[ConsumerRecord]) -> None:
        entries = []
        for record in records:
            place = f"{record.topic}[{record.partition}]:{record.offset}"
            if (named := name_and_type(record.value or b"")) is None:
                self._report(Finding("altered", None, f"The record at {place} is no event."))
                continue
            name, kind = named
            misplaced = record.topic != self.topics.for_event(kind)
            if misplaced or (name.request_id and record.key != name.request_id.encode()):
                detail = f"{name} at {place} has the wrong topic or key."
                self._report(Finding("altered", name.request_id, detail))
            entries.append((name, record.value, place))
        self.register.enter(Side.TOPICS, entries)
        self.totals.published += len(records)
        self.on_progress(self.totals.decisions + self.totals.published)

    async def reconcile(self) -> None:
        for mismatches in self.register.mismatches(_AT_ONCE):
            await self._look_again([each for each in mismatches if not each.ledger])
            for mismatch in mismatches:
                if finding := mismatch.finding():
                    self._report(finding)

    async def _look_again(self, absent: list[Mismatch]) -> None:
        names = [each.name for each in absent]
        request_ids = [n.request_id for n in names if n.request_id and "\0" not in n.request_id]
        places = [RecordPlace(n.partition or 0, n.offset or 0) for n in names if n.refusal_id]
        found = {}
        for text in await audit_latecomers(self.ledger, request_ids=request_ids, places=places):
            if named := name_and_type(text.encode()):
                found[named[0]] = digest_of(text.encode()).hex().upper()
        for mismatch in absent:
            if digest := found.get(mismatch.name):
                mismatch.ledger.append(digest)
