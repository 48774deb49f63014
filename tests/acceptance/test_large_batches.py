"""Batches that unpack to far more than was fetched. tests/full_size has the memory and times."""

import hashlib
import json

import anyio
import confluent_kafka
import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer.fetcher import Fetcher

from harness.disasters import back_up, restore
from harness.packed_batches import send_batch
from tallygate._io import kafka_clients
from tallygate._io.aiokafka_patches import UnsupportedAiokafka
from tallygate.requests import InvalidRequest, read_request
from tallygate_ops.event_topics import read_records
from tallygate_worker.intake.records import payload_hash
from tallygate_worker.kafka.offsets import read_offsets
from tallygate_worker.kafka.reader import reading
from tallygate_worker.ledger.events import event_id

OVERSIZED = b"x" * 1_100_000
TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"


def polls(deployment):
    """What each poll of the request topic gives."""

    async def job(kafka):
        async def take(records):
            taken.append(records)

        taken = []
        await read_records(kafka, await read_offsets(kafka, [kafka.topics.requests]), take)
        return taken

    return anyio.run(job, deployment.config.kafka)


def padded(request):
    return json.dumps(request).encode().ljust(999_000)


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_oversized_records_are_refused_and_the_rest_of_their_batch_is_judged(deployment, codec):
    first, second, last = deployment.requests(3)
    headers = [("wide", OVERSIZED), ("traceparent", TRACEPARENT)]
    wide = {"key": OVERSIZED, "value": json.dumps(second), "headers": headers}
    refused = {1: OVERSIZED, 2: b"y" * 1_000_001, 4: b"z" * 5_000_000}
    records = [padded(first), refused[1], refused[2], wide, refused[4], padded(last)]
    send_batch(deployment, records, codec=codec)
    deployment.start_worker()

    events = deployment.wait_for_events(6)

    accepted = {event["request_id"] for event in events if event["type"] == "accepted"}
    assert accepted == {request["request_id"] for request in (first, second, last)}
    refusals = {event["offset"]: event for event in events if event["type"] == "refused"}
    for offset, value in refused.items():
        with pytest.raises(InvalidRequest) as if_read_whole:
            read_request(value)
        assert refusals[offset]["detail"] == str(if_read_whole.value)
        digest = hashlib.sha256(value).hexdigest()
        assert refusals[offset]["event_id"] == event_id(deployment.name, 0, offset, digest)
    traced = deployment.sql("select request_id from requests where traceparent = $1", TRACEPARENT)
    assert [row[0] for row in traced] == [second["request_id"]]


def test_a_poll_is_limited_by_bytes_and_takes_partitions_in_turn(deployment):
    values = [b"%d" % number + b" " * 900_000 for number in range(40)]
    send_batch(deployment, values[:30])
    for value in values[30:]:
        send_batch(deployment, [value], partition=1)

    taken = polls(deployment)

    assert max(sum(len(record.value) for record in poll) for poll in taken) < 4_000_000
    records = [record for poll in taken for record in poll]
    assert [each.value for each in sorted(records, key=lambda each: each.partition)] == values
    assert records[-1].partition == 0
    assert records.index(next(each for each in records if each.partition == 0)) < 10


@pytest.mark.parametrize("value", [b"small", OVERSIZED], ids=["small", "large"])
def test_reading_can_start_within_a_batch(deployment, value):
    send_batch(deployment, [value] * 5)

    async def job(kafka):
        async with reading(kafka) as reader:
            reader.consumer.assign([partition := TopicPartition(kafka.topics.requests, 0)])
            offsets = []
            for start in (1, 3):  # The second seek leaves a large batch half read.
                reader.clear()
                reader.consumer.seek(partition, start)
                while not (records := await reader.poll(timeout_ms=50, enough=9)):
                    pass
                offsets.append(records[0].offset)
            return offsets

    assert anyio.run(job, deployment.config.kafka) == [1, 3]


def test_aborted_batches_are_left_out_whatever_their_size(deployment):
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": deployment.bootstrap_servers, "transactional.id": deployment.name}
        | {"compression.type": "zstd", "message.max.bytes": 10**8, "log_level": 0}
    )
    producer.init_transactions(30)
    for fate in ("abort", "commit", "abort"):
        producer.begin_transaction()
        for value in (b"small", OVERSIZED):
            producer.produce(f"{deployment.name}.requests", value, fate, 0)
            producer.flush(30)
        getattr(producer, f"{fate}_transaction")(30)

    read = [(each.key, payload_hash(each)) for poll in polls(deployment) for each in poll]

    assert read == [(b"commit", hashlib.sha256(v).digest()) for v in (b"small", OVERSIZED)]


def test_recovery_finds_the_hash_of_an_oversized_record(deployment):
    backup = back_up(deployment)
    send_batch(deployment, [OVERSIZED] * 2)
    worker = deployment.start_worker()
    deployment.wait_for_events(2)
    worker.stop()
    restore(deployment, backup)

    assert deployment.run_json("recover")[0]["refused"] == 2

    hashes = [row[0] for row in deployment.sql("select payload_hash from refusals")]
    assert hashes == [hashlib.sha256(OVERSIZED).digest()] * 2


def test_a_client_does_not_start_without_a_private_name_that_we_rely_on(deployment, monkeypatch):
    async def start_as_another_version(self):
        await start(self)
        self._fetcher.__class__ = type("Renamed", (Fetcher,), {"_pending_tasks": property()})

    async def job(kafka):
        async with kafka_clients.consumer(kafka):
            pass

    start = AIOKafkaConsumer.start
    monkeypatch.setattr(AIOKafkaConsumer, "start", start_as_another_version)

    with pytest.raises(UnsupportedAiokafka, match=r"has no _fetcher\._pending_tasks"):
        anyio.run(job, deployment.config.kafka)
