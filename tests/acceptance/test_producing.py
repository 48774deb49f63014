"""`tallygate.Client` and `tallygate submit`: a request goes in, and its own outcome comes back."""

import asyncio
import io
import json
import socket
import time
from decimal import Decimal

import confluent_kafka
import pytest
from confluent_kafka.admin import AdminClient, NewPartitions
from jsonschema import Draft7Validator
from opentelemetry import trace

import tallygate
import tallygate.client.outcomes
from harness.accepts import accepted, publish
from harness.deployment import Deployment, eventually
from harness.schemas import FOLDER, validator
from tallygate.client.sending import check
from tallygate_ops import submission

pytestmark = pytest.mark.xdist_group("producing")
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
LONG_AGO_MS = int((time.time() - 3 * 24 * 3600) * 1000)


@pytest.fixture(scope="module")
def running(services, tmp_path_factory):
    with Deployment(services, tmp_path_factory.mktemp("producing")) as deployment:
        deployment.settings["policies"]["refunds"]["reject_on"] = ["no_source_rows"]
        deployment.migrate().start_worker()
        yield deployment


@pytest.fixture
def eager(monkeypatch):
    """Search the past without the usual second of patience."""
    monkeypatch.setattr(tallygate.client.outcomes, "_LEAST_PATIENCE_S", 0)


def with_client(deployment, job):
    async def run():
        async with tallygate.Client(deployment.config.kafka) as client:
            return await job(client)

    return asyncio.run(run())


def judge(deployment, *requests, **options):
    async def job(client):
        receipts = await client.submit_all(requests)
        return [event async for event in client.outcomes(receipts, **options)]

    return with_client(deployment, job)


def decided(request, **changes):
    return accepted(request["request_id"], request_hash=check(request).request_hash, **changes)


def held(request, **changes):
    return decided(request, type="held", reason="disagreement", detail="They differ.", **changes)


def sent(deployment):
    consumer = confluent_kafka.Consumer(
        {"bootstrap.servers": deployment.bootstrap_servers, "group.id": "none"}
    )
    partitions = [confluent_kafka.TopicPartition(f"{deployment.name}.requests", n) for n in (0, 1)]
    count = sum(consumer.get_watermark_offsets(each, 60)[1] for each in partitions)
    consumer.close()
    return count


def test_many_outcomes_come_in_the_order_of_their_receipts(running):
    requests = [*running.requests(150), running.request(expected="1"), *running.requests(150)]

    events = judge(running, *requests)

    assert [event.request_id for event in events] == [each["request_id"] for each in requests]
    assert events.pop(150).reason == "reconciliation_break"
    assert {event.amount for event in events} == {Decimal("64.90")}


def test_new_requests_do_not_search_the_past_however_late_they_are_awaited(running, monkeypatch):
    monkeypatch.setattr(tallygate.client.outcomes, "_LEAST_PATIENCE_S", 1000)
    monkeypatch.setattr(tallygate.client.outcomes, "Search", None)
    first, *others = running.requests(20)

    async def job(client):
        async def ask(request):
            return await client.outcome(await client.submit(request))

        early = await client.submit(first)
        await asyncio.to_thread(running.wait_for_events, 1, first["request_id"])
        return await asyncio.gather(client.outcome(early), *map(ask, others))

    assert [event.type for event in with_client(running, job)] == ["accepted"] * 20


def test_each_record_with_one_id_gets_its_own_outcome(running):
    request = running.request()
    other = request | {"question": "What is owed for r2?"}

    first, conflict, resend, again = judge(running, request, other, request, other)

    assert first == resend and first.value == "64.90"
    assert [conflict.reason, again.reason] == ["request_conflict"] * 2
    assert conflict.offset < again.offset


def test_anothers_refusal_or_decision_is_not_taken_for_ours(deployment, eager):
    request = deployment.request(rows=None)
    refusal = {"type": "refused", "reason": "request_conflict", "detail": "", "partition": 0}
    publish(deployment, [accepted(request["request_id"], **refusal, offset=77)], topic="holds")
    publish(deployment, [accepted(request["request_id"])])

    with pytest.raises(tallygate.NoOutcome, match=r"'refund-1' in 0\.5 s"):
        judge(deployment, request, timeout_s=0.5)


def test_a_resend_gets_its_outcome_from_long_ago(deployment, eager):
    paid, still_held, approved, moved = deployment.requests(4, rows=None)
    holds = [held(still_held), held(still_held, attempt=2), held(approved)]
    publish(deployment, holds, topic="holds", timestamp=LONG_AGO_MS)
    publish(deployment, [decided(still_held)], commit=False, timestamp=LONG_AGO_MS)
    later = [accepted(f"later-{number}") for number in range(2500)]
    events = [decided(paid), decided(approved, decided_by="operator"), *later]
    publish(deployment, events, timestamp=LONG_AGO_MS + 3_600_000)
    # Where another partitioner, or another number of partitions, would have put it.
    home = 1 - confluent_kafka.murmur2(moved["request_id"].encode(), 2)
    publish(deployment, [decided(moved)], partition=home, timestamp=LONG_AGO_MS + 3_600_000)

    events = judge(deployment, paid, still_held, approved)

    assert [(each.type, each.attempt) for each in events] == [
        ("accepted", 1),
        ("held", 2),
        ("accepted", 1),
    ]
    assert judge(deployment, moved)[0].type == "accepted"


def test_a_final_wait_outlasts_a_hold(deployment):
    request = deployment.request(rows=None)

    async def job(client):
        receipt = await client.submit(request)
        await asyncio.to_thread(publish, deployment, [held(request)], topic="holds")
        assert (await client.outcome(receipt)).type == "held"
        with pytest.raises(tallygate.NoOutcome, match="held until an operator acts"):
            await client.outcome(receipt, final=True, timeout_s=0.1)
        await asyncio.to_thread(publish, deployment, [decided(request)])
        return await client.outcome(receipt, final=True)

    assert with_client(deployment, job).type == "accepted"


def test_an_event_on_a_partition_added_meanwhile_is_found(deployment, monkeypatch):
    monkeypatch.setattr(tallygate.client.outcomes, "_METADATA_AGE_MS", 100)
    request = deployment.request(rows=None)

    def close_it_on_a_new_partition():
        admin = AdminClient({"bootstrap.servers": deployment.bootstrap_servers})
        topic = f"{deployment.name}.accepted"
        admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
        eventually(lambda: len(admin.list_topics(topic).topics[topic].partitions) == 3)
        publish(deployment, [decided(request)], partition=2)

    async def job(client):
        receipt = await client.submit(request)
        await asyncio.to_thread(publish, deployment, [held(request)], topic="holds")
        await client.outcome(receipt)
        await asyncio.to_thread(close_it_on_a_new_partition)
        return await client.outcome(receipt, final=True)

    assert with_client(deployment, job).type == "accepted"


def test_an_event_of_a_newer_schema_is_an_error_and_not_a_silence(deployment):
    request = deployment.request(rows=None)
    publish(deployment, [decided(request, schema_version=2)])

    with pytest.raises(tallygate.UnreadableEvent, match="schema_version 2"):
        judge(deployment, request)


def test_keys_are_partitioned_as_java_does_it(deployment):
    requests = [*deployment.requests(50, None), deployment.request(None, request_id="größe")]

    receipts = with_client(deployment, lambda client: client.submit_all(requests))

    assert [each.partition for each in receipts] == [
        confluent_kafka.murmur2(each["request_id"].encode(), 2) for each in requests
    ]


def test_each_receipt_names_the_place_of_its_record_whatever_the_sizes(deployment):
    sizes = [0, 200_000, 0, 330_000, 100_000, 0, 0, 330_000, 10]
    requests = [deployment.request(None, context="€" * size) for size in sizes]

    receipts = with_client(deployment, lambda client: client.submit_all(requests))

    consumer = confluent_kafka.Consumer(
        {"bootstrap.servers": deployment.bootstrap_servers, "group.id": deployment.name}
    )
    topic = f"{deployment.name}.requests"
    consumer.assign([confluent_kafka.TopicPartition(topic, number, 0) for number in (0, 1)])
    records = consumer.consume(len(sizes), 60)
    consumer.close()
    assert {r.key().decode(): (r.partition(), r.offset()) for r in records} == {
        each.request_id: (each.partition, each.offset) for each in receipts
    }


def test_an_invalid_request_is_refused_before_anything_is_sent(deployment):
    good = deployment.request(rows=None)
    unchecked = tallygate.Request(**good).model_copy(update={"expected": 64.9})
    faults = {
        r"requests\[1\]: limt: is not a known field": good | {"limt": {"max": "1"}},
        "expected: a float cannot hold an amount": unchecked,
        "bytes; the limit is 1000000": good | {"context": "€" * 400_000},
        "a key appears twice": b'{"unit": "USD", "unit": "EUR"}',
    }

    async def job(client):
        for said, bad in faults.items():
            with pytest.raises(tallygate.InvalidRequest, match=said):
                await client.submit_all([good, bad])
        with pytest.raises(ValueError, match="traceparent"):
            await client.submit(good, traceparent="abc")

    with_client(deployment, job)
    assert sent(deployment) == 0


def test_a_timeout_says_when_a_worker_has_the_request(running):
    request, released = running.request(), []

    async def slow(call):
        await running.first.until(lambda: released)
        return call.claim()

    running.script(request["question"], slow)

    async def job(client):
        receipt = await client.submit(request)
        async with asyncio.timeout(60):
            while True:  # The worker reports its offsets to Kafka once a second.
                with pytest.raises(tallygate.NoOutcome) as timeout:
                    await client.outcome(receipt, timeout_s=0.3)
                if "A worker has read it but not decided" in str(timeout.value):
                    released.append(True)
                    return await client.outcome(receipt)

    assert with_client(running, job).type == "accepted"


def test_a_missing_topic_is_named(deployment):
    deployment.settings["kafka"]["topic_prefix"] = "misspelt"

    with pytest.raises(tallygate.Unavailable, match=r"no topic misspelt\.requests.*migrate"):
        judge(deployment, deployment.request(rows=None))


def test_a_kafka_that_is_not_there_is_named(deployment):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        deployment.settings["kafka"]["bootstrap_servers"] = address

        with pytest.raises(tallygate.Unavailable, match=f"Kafka at {address} failed"):
            judge(deployment, deployment.request(rows=None))


def test_type_version_and_trace_context_are_in_each_events_headers(running):
    *valid, invalid = requests = [running.request(expected=each) for each in ("64.9", "1", "x")]

    with_client(running, lambda client: client.submit_all(valid, traceparent=TRACEPARENT))
    running.send(invalid, headers={"traceparent": TRACEPARENT})

    for request, kind in zip(requests, (b"accepted", b"held", b"refused"), strict=True):
        [event] = running.wait_for_events(1, request["request_id"])
        [record] = [record for record, each in running.records if each is event]
        assert dict(record.headers()) == {
            "type": kind,
            "schema_version": b"1",
            "traceparent": TRACEPARENT.encode(),
        }


def test_the_current_span_reaches_the_consumers_handler(running):
    request = running.request()
    span = trace.NonRecordingSpan(trace.SpanContext(0xABC, 0xDEF, False, trace.TraceFlags(1)))
    traces = {}

    async def handler(_, event):
        traces[event.request_id] = trace.get_current_span().get_span_context().trace_id

    with trace.use_span(span):
        judge(running, request)
    running.settle()
    settings = {"kafka": running.config.kafka, "dsn": running.dsn, "schema": running.name}
    asyncio.run(
        tallygate.consume(handler, name="t", policies=["refunds"], stop_at_end=True, **settings)
    )

    assert traces[request["request_id"]] == 0xABC


def lines(*requests):
    return "".join(json.dumps(request) + "\n" for request in requests)


def test_submit_prints_each_outcome_and_fails_on_a_refusal(running):
    rows = [("big", "Ship", "1234567890123456789.12")]
    good, exact = running.request(), running.request(rows, question="All of it?", expected="@")
    text = lines(good, exact, good | {"unit": "EUR"}).replace('"@"', "1234567890123456789.12")

    done = running.run("submit", "-", "--wait", input=text, status=1)

    first, second, third = done.stdout.splitlines()
    assert first == f"{good['request_id']}  accepted  64.90 USD"
    assert "held  out_of_bounds" in second
    assert "refused  request_conflict" in third
    assert done.stderr == "3 requests: 1 accepted, 1 held, 1 refused.\n"
    [(body,)] = running.sql("select body from requests where request_id = $1", exact["request_id"])
    assert "1234567890123456789.12" in body


def test_submit_sends_nothing_from_a_file_with_a_fault(deployment):
    good = deployment.request(rows=None)

    done = deployment.run("submit", "-", input=lines(good, good | {"unit": 5}), status=1)

    assert "line 2: unit: " in done.stderr
    assert sent(deployment) == 0


def test_a_wait_that_is_given_up_still_sends_all_and_reports_what_it_has(deployment, monkeypatch):
    monkeypatch.setattr(submission, "_CHUNK_RECORDS", 2)
    monkeypatch.setattr(submission, "_CHUNKS_AWAITED_AT_ONCE", 1)
    requests = deployment.requests(5, rows=None)
    given = []

    async def job(client):
        receipt = await client.submit(requests[1])
        await asyncio.to_thread(publish, deployment, [decided(requests[1])])
        await client.outcome(receipt)
        with submission.checked(io.BytesIO(lines(*requests).encode()), "file", int) as checked:
            async for event in submission.send_and_wait(client, checked, timeout_s=1):
                given.append(event.request_id)

    with pytest.raises(tallygate.NoOutcome, match=r"'refund-1'.*`tallygate worker` is not running"):
        with_client(deployment, job)

    assert sent(deployment) == 6
    assert given == ["refund-2"]


def test_real_records_are_as_the_asyncapi_document_says(running):
    document = json.loads((FOLDER / "asyncapi.json").read_text())
    channels = {
        channel["address"].format(prefix=running.name): channel["messages"]
        for channel in document["channels"].values()
    }
    rejected = running.request(rows=None)
    running.send(running.request(), running.request(expected="1"), b"[]", rejected)
    running.settle()

    assert {event["type"] for _, event in running.records} == {
        *channels[f"{running.name}.accepted"],
        *channels[f"{running.name}.holds"],
    }
    for record, event in running.records[-30:]:
        message = channels[record.topic()][event["type"]]
        validator(message["name"]).validate(event)
        headers = {name: value.decode() for name, value in record.headers()}
        Draft7Validator(message["headers"]).validate(headers)
        assert tallygate.read_event(record.value()).to_json() == record.value()
