"""Compare the event topics with the request topic.

It imports nothing of Tallygate's, reads Kafka through librdkafka, and does its own arithmetic in
whole cents. A request's `metadata` says what it was built to cause (`expect`), and tells apart the
contents that were sent under one id (`variant`).
"""

import json
import re
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import confluent_kafka

_STALLED_AFTER_S = 60
KINDS = ("lost", "duplicated", "paid twice", "wrong", "held by a fault")


@dataclass
class Report:
    counts: Counter = field(default_factory=Counter)
    violations: dict = field(default_factory=lambda: defaultdict(list))

    def add(self, kind, what):
        self.violations[kind].append(what)

    def __str__(self):
        lines = [", ".join(f"{count:,} {name}" for name, count in sorted(self.counts.items()))]
        lines.append(", ".join(f"{len(self.violations.get(kind, ())):,} {kind}" for kind in KINDS))
        lines += [f"  {kind}: {one}" for kind, all_ in self.violations.items() for one in all_[:5]]
        return "\n".join(lines)


def read_topic(bootstrap_servers, topic):
    """Every committed record, as (partition, offset, key, value)."""
    consumer = confluent_kafka.Consumer(
        {"bootstrap.servers": bootstrap_servers, "group.id": "checker", "log_level": 0}
        | {"isolation.level": "read_committed", "enable.partition.eof": True}
        | {"enable.auto.commit": False, "fetch.wait.max.ms": 20}
    )
    try:
        unread = set(consumer.list_topics(topic, 60).topics[topic].partitions)
        assert unread, f"there is no topic {topic}"
        start = confluent_kafka.OFFSET_BEGINNING
        consumer.assign([confluent_kafka.TopicPartition(topic, n, start) for n in unread])
        heard_at = time.monotonic()
        while unread:
            assert time.monotonic() - heard_at < _STALLED_AFTER_S, f"cannot read {topic} to its end"
            for record in consumer.consume(10_000, 0.05):
                heard_at = time.monotonic()
                if record.error() is None:
                    yield record.partition(), record.offset(), record.key(), record.value()
                elif record.error().code() == confluent_kafka.KafkaError._PARTITION_EOF:
                    unread.discard(record.partition())
    finally:
        consumer.close()


def _as_request(value):
    try:
        body = json.loads(value)
        return body if body["metadata"]["expect"] != "invalid_request" else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def _selection(request, documents):
    """The row ids that the question names, and their total as text."""
    rows = documents[request["document_id"]]
    chosen = [rows[int(number) - 1] for number in re.findall(r"\br(\d+)\b", request["question"])]
    cents = sum(cents for _, cents in chosen)
    return [row_id for row_id, _ in chosen], f"{cents // 100}.{cents % 100:02}"


def check(bootstrap_servers, prefix, *, documents, records_sent, replays):
    """`documents` maps ids to (row id, cents). `replays` counts the replays of each request."""
    report = Report()
    copies = defaultdict(list)
    refusals_due = {}
    for partition, offset, _, value in read_topic(bootstrap_servers, f"{prefix}.requests"):
        report.counts["records"] += 1
        if request := _as_request(value):
            copies[request["request_id"]].append(((partition, offset), request))
        else:
            refusals_due[partition, offset] = "invalid_request"
    report.counts["requests"] = len(copies)
    if report.counts["records"] != records_sent:
        report.add("lost", f"Kafka has {report.counts['records']} of {records_sent} records sent")

    decisions, refusals = _read_events(bootstrap_servers, prefix, report)
    for request_id in decisions.keys() - copies.keys():
        report.add("wrong", f"{request_id} was decided but never sent")
    payers = _check_payments(decisions, report)
    for request_id, sent in copies.items():
        if not (events := decisions.get(request_id)):
            report.add("lost", f"{request_id} has no event")
            continue
        variants = {request["metadata"]["variant"]: request for _, request in sent}
        winner = events[0]["metadata"]["variant"]
        for place, request in sent:
            if request["metadata"]["variant"] != winner:
                refusals_due[place] = "request_conflict"
        _check_attempts(request_id, events, replays.get(request_id, 0), report)
        for event in events:
            _check_outcome(variants[winner], event, documents, payers, report)
    _check_refusals(refusals_due, refusals, report)
    return report


def _read_events(bootstrap_servers, prefix, report):
    decisions, refusals, ids = defaultdict(list), defaultdict(list), set()
    for topic in ("accepted", "holds"):
        for _, _, key, value in read_topic(bootstrap_servers, f"{prefix}.{topic}"):
            event = json.loads(value)
            request_id, kind = event["request_id"], event["type"]
            if event["event_id"] in ids:
                report.add("duplicated", f"{kind} {event['event_id']} of {request_id}")
            ids.add(event["event_id"])
            report.counts[f"{kind} {event.get('reason', '')}".strip()] += 1
            if (kind == "accepted") != (topic == "accepted"):
                report.add("wrong", f"{kind} {request_id} is on the topic {topic}")
            if request_id is not None and key != request_id.encode():
                report.add("wrong", f"{request_id} has the key {key}")
            if kind == "refused":
                refusals[event["partition"], event["offset"]].append(event["reason"])
            else:
                decisions[request_id].append(event)
    return decisions, refusals


def _check_payments(decisions, report):
    """Gives the request that each row paid for. Rows pay once under the policy `refunds`."""
    payers = {}
    for request_id, events in decisions.items():
        accepts = [event for event in events if event["type"] == "accepted"]
        if len(accepts) > 1:
            report.add("paid twice", f"{request_id} was accepted {len(accepts)} times")
        for event in accepts[:1]:
            for row_id in event["rows"] if event["policy"] == "refunds" else ():
                payer = payers.setdefault((event["document_id"], row_id), request_id)
                if payer != request_id:
                    report.add("paid twice", f"row {row_id} paid for {payer} and {request_id}")
    return payers


def _check_attempts(request_id, events, replays, report):
    attempts = Counter(event["attempt"] for event in events)
    due = Counter(range(1, replays + 2))
    if due - attempts:
        report.add("lost", f"{request_id} has no event for the attempts {list(due - attempts)}")
    if attempts - due:
        report.add("duplicated", f"{request_id} has extra attempts {list(attempts - due)}")
    if any(e["type"] == "accepted" and e["attempt"] < max(attempts) for e in events):
        report.add("wrong", f"{request_id} was judged again after it was accepted")


def _check_outcome(request, event, documents, payers, report):
    name, expect = request["request_id"], request["metadata"]["expect"]
    if event["metadata"]["variant"] != request["metadata"]["variant"] or any(
        event[key] != request[key] for key in ("policy", "document_id")
    ):
        report.add("wrong", f"{name} was judged on other content")
    elif event["type"] == "accepted":
        # The rows of some documents are loaded late, and a replay then finds them.
        allowed = expect in ("accepted", "one of two") or (
            expect == "no_source_rows" and event["attempt"] > 1
        )
        found = event["rows"], event["value"], event["minus_rows"], event["unit"]
        if not allowed or request["document_id"] not in documents:
            report.add("wrong", f"{name} was accepted, not held as {expect}")
        elif found != (*_selection(request, documents), [], request["unit"]):
            report.add("wrong", f"{name} was accepted as {found}")
    elif (event["type"], event["reason"], expect) == ("held", "already_counted", "one of two"):
        rows, _ = _selection(request, documents)
        if all(payers.get((request["document_id"], row), name) == name for row in rows):
            report.add("wrong", f"{name} is already_counted, but no other request has its rows")
    elif (event["type"], event["reason"]) != ("held", expect):
        report.add("held by a fault", f"{name}: {event['reason']}: {event['detail']}")


def _check_refusals(due, found, report):
    for place in due.keys() | found.keys():
        reasons = found.get(place, [])
        if not reasons:
            report.add("lost", f"the record at {place} was not refused as {due[place]}")
        elif len(reasons) > 1:
            report.add("duplicated", f"the record at {place} was refused {len(reasons)} times")
        elif reasons[0] != due.get(place):
            report.add("wrong", f"the record at {place} was refused as {reasons[0]}")
