"""Failures that raise no error. Those that take many seconds to notice are in tests/full_size."""

import json
from operator import attrgetter

import anyio
import pytest
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from chaos.proxy import Proxy
from tallygate._io import kafka_clients


def test_a_write_that_never_reaches_its_commit_does_not_keep_its_locks(deployment):
    with Proxy(deployment) as proxy:
        worker = deployment.start_worker()
        caught = proxy.arm("admit", "midway")
        deployment.send(request := deployment.request())
        caught.result(60)  # The row is written and locked, and the session waits for ever.

        assert deployment.wait_for_events(1, request["request_id"])[0]["type"] == "accepted"
        assert worker.logs("ended the Postgres session of a worker that stopped mid-write")


class Latin1(str):
    def encode(self, *_):
        return super().encode("latin-1")


def test_a_header_name_that_is_not_utf_8_does_not_stop_its_partition(deployment, monkeypatch):
    async def send(kafka):
        async with kafka_clients.producer(kafka, compression_type="gzip", linger_ms=50) as producer:
            sends = [
                await producer.send(
                    kafka.topics.requests,
                    json.dumps(request).encode(),
                    None,
                    0,
                    headers=[(name, b"x")],
                )
                for request, name in zip(requests, ("a", Latin1("café"), "b"), strict=True)
            ]
            for each in sends:
                await each

    # Python's clients refuse to write one. Those in C and Go send whatever they are given.
    for module in ("message_accumulator", "producer"):
        name = f"aiokafka.producer.{module}.DefaultRecordBatchBuilder"
        monkeypatch.setattr(name, _DefaultRecordBatchBuilderPy)
    requests = deployment.requests(3)
    anyio.run(send, deployment.config.kafka)
    deployment.start_worker()

    assert [event["type"] for event in deployment.wait_for_events(3)] == ["accepted"] * 3


@pytest.mark.parametrize("owner", ["_fetcher._fetch_task", "_coordinator._coordination_task"])
def test_a_consumer_whose_background_task_ends_is_an_error_and_leaves_no_task(deployment, owner):
    async def job(kafka):
        tasks = len(anyio.get_running_tasks())
        with pytest.raises(kafka_clients.KafkaError):
            async with kafka_clients.consumer(kafka, group_id=deployment.name) as consumer:
                consumer.subscribe([kafka.topics.requests])
                while not consumer.assignment():
                    await consumer.getmany(timeout_ms=20)
                attrgetter(owner)(consumer).cancel()
                with anyio.fail_after(30):
                    while True:
                        await consumer.getmany(timeout_ms=20)
                        kafka_clients.require_alive(consumer)
        await anyio.sleep(0.3)
        assert [task.coro for task in anyio.get_running_tasks()][tasks:] == []

    anyio.run(job, deployment.config.kafka)
