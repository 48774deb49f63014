"""Read the ledger, the outbox and the topics, in an order that workers at work cannot upset.

An event enters the ledger and the outbox together, and leaves the outbox only once Kafka has it.
So whatever was seen in the ledger is in the outbox when that is read next, or else on the topics
when they are read after that. What those two hold beyond it was decided meanwhile, and is looked
up in the ledger again. No snapshot is kept for long, since it would stop the queues being vacuumed.
"""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing, suppress

from aiokafka import ConsumerRecord

from tallygate import exact_json
from tallygate_ops.audit.deriving import Deriver, RequestRecords
from tallygate_ops.audit.findings import Finding, Totals
from tallygate_ops.audit.register import Mismatch, Register, Side, digest_of, name_of
from tallygate_ops.event_topics import event_offsets, read_records
from tallygate_ops.operators.acting import Action
from tallygate_ops.operators.damage import UNREADABLE
from tallygate_ops.operators.transactions import snapshot
from tallygate_worker.config import Addresses
from tallygate_worker.errors import Stopped
from tallygate_worker.gate.policy import Policy
from tallygate_worker.ledger.database import Ledger, columns
from tallygate_worker.models.pipeline import version_of

_AT_ONCE = 500
_STRETCH_BYTES = 8_000_000
_AFTER_EVERY_ID = "\U0010ffff" * 257


async def audit(
    config: Addresses,
    ledger: Ledger,
    on_finding: Callable[[Finding], object],
    on_progress: Callable[[Totals], object] = id,
) -> Totals:
    """Changes nothing, and asks no model."""
    await event_offsets(config.kafka)  # If Kafka is down, say so before the long walk.
    try:
        with closing(Register()) as register:
            walk = _Walk(config, ledger, register, on_finding, on_progress)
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


class _RecordsById(dict[str, RequestRecords]):
    def __missing__(self, request_id: str) -> RequestRecords:
        return self.setdefault(request_id, RequestRecords(request_id))


async def _read_stretch(ledger: Ledger, after: str) -> tuple[Iterable[RequestRecords], str]:
    by_id = _RecordsById()
    async with snapshot(ledger) as moment:
        last = await moment.value("audit_stretch", after, _AT_ONCE, _STRETCH_BYTES)
        stretch = after, last or _AFTER_EVERY_ID
        for row in await moment.fetch("audit_requests", *stretch):
            by_id[row["request_id"]].request = row
        for row in await moment.fetch("audit_decisions", *stretch):
            by_id[row["request_id"]].decisions.append(row)
        for row in await moment.fetch("audit_holds", *stretch):
            by_id[row["request_id"]].queued = row
            by_id[row["request_id"]].states.append(("held", row["attempt"]))
        for request_id, attempt in await moment.fetch("audit_pending", *stretch):
            by_id[request_id].states.append(("pending", attempt))
        for row in await moment.fetch("audit_actions", *stretch):
            with suppress(*UNREADABLE):  # A decision that needs it is reported.
                by_id[row["request_id"]].actions.append(Action.stored(row))
        for request_id, row_id in await moment.fetch("audit_spent", *stretch):
            by_id[request_id].spent.add(row_id)
    return by_id.values(), stretch[1]


class _Walk:
    def __init__(
        self,
        config: Addresses,
        ledger: Ledger,
        register: Register,
        on_finding: Callable[[Finding], object],
        on_progress: Callable[[Totals], object],
    ) -> None:
        self.totals = Totals()
        self._topics = config.kafka.topics
        self._ledger = ledger
        self._register = register
        self._on_finding = on_finding
        self._on_progress = on_progress
        self._policies: dict[str, Policy | None] = {}
        self._versions: set[str] = set()

    def _report(self, finding: Finding) -> None:
        self.totals.findings += 1
        self._on_finding(finding)

    def _enter(self, side: Side, texts: Iterable[str]) -> None:
        entries = []
        for event in map(str.encode, texts):
            if named := name_of(event):
                entries.append((named[0], event, None))
            else:
                detail = f"An event in the {side.name.lower()} cannot be read."
                self._report(Finding("altered", None, detail))
        self._register.enter(side, entries)

    async def _learn_policies(self, versions: set[str]) -> None:
        for version in versions - self._versions:
            self._versions.add(version)
            contents = await self._ledger.value("pipeline", version) or ""
            if version_of(contents.encode()) == version:
                policy = exact_json.loads(contents)["policy"]
                self._policies[version] = policy and Policy.stored(policy)

    async def requests(self) -> None:
        deriver = Deriver(self._topics.prefix, self._policies, self.totals)
        after = ""
        while after != _AFTER_EVERY_ID:
            by_id, after = await _read_stretch(self._ledger, after)
            decisions = [row for records in by_id for row in records.decisions]
            await self._learn_policies({row["pipeline_version"] for row in decisions})
            for records in by_id:
                for finding in deriver.check(records):
                    self._report(finding)
            self._enter(Side.LEDGER, (row["event"] for row in decisions))
            self._on_progress(self.totals)

    async def refusals(self) -> None:
        after = -1, -1, b""
        while rows := await self._ledger.fetch("audit_refusals", *after, _AT_ONCE):
            self.totals.refusals += len(rows)
            self._enter(Side.LEDGER, (row["event"] for row in rows))
            after = rows[-1]["partition"], rows[-1]["offset"], rows[-1]["payload_hash"]

    async def outbox(self) -> None:
        after = 0
        while rows := await self._ledger.fetch("audit_outbox", after, _AT_ONCE):
            self.totals.unpublished += len(rows)
            self._enter(Side.OUTBOX, (row["event"] for row in rows))
            after = rows[-1]["position"]

    async def published(self, records: list[ConsumerRecord]) -> None:
        entries = []
        for record in records:
            place = f"{record.topic}[{record.partition}]:{record.offset}"
            if (named := name_of(record.value or b"")) is None:
                self._report(Finding("altered", None, f"The record at {place} is no event."))
                continue
            name, kind = named
            misplaced = record.topic != self._topics.for_event(kind)
            if misplaced or (name.request_id and record.key != name.request_id.encode()):
                detail = f"{name} at {place} has the wrong topic or key."
                self._report(Finding("altered", name.request_id, detail))
            entries.append((name, record.value, place))
        self._register.enter(Side.TOPICS, entries)
        self.totals.published += len(records)
        self._on_progress(self.totals)

    async def reconcile(self) -> None:
        for mismatches in self._register.mismatches(_AT_ONCE):
            await self._look_again([each for each in mismatches if not each.ledger])
            for mismatch in mismatches:
                if finding := mismatch.finding():
                    self._report(finding)

    async def _look_again(self, absent: list[Mismatch]) -> None:
        names = [each.name for each in absent]
        request_ids = [n.request_id for n in names if n.request_id and "\0" not in n.request_id]
        places = [(name.partition, name.offset) for name in names if name.refusal_id]
        found = {}
        for (text,) in await self._ledger.fetch(
            "audit_latecomers", request_ids, *columns(places, 2)
        ):
            if named := name_of(text.encode()):
                found[named[0]] = digest_of(text.encode()).hex().upper()
        for mismatch in absent:
            if digest := found.get(mismatch.name):
                mismatch.ledger.append(digest)
