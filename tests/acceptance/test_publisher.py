"""A new publisher carries on from each state in which the last one can have stopped."""

import json

import confluent_kafka
import pytest

from harness.deployment import eventually


def queue(deployment, how_many, padding=0):
    """Put events in the outbox, and give their ids."""
    ids = [f"queued-{number}" for number in range(how_many)]
    deployment.sql(
        """insert into outbox (type, key, event)
           select 'accepted', convert_to(id, 'UTF8'),
                  json_build_object('request_id', id, 'padding', repeat('x', $2))
           from unnest($1::text[]) id""",
        ids,
        padding,
    )
    return ids


def published(deployment):
    """The ids of the queued events on the topics, once a later event has passed every partition."""
    deployment.wait_for_rows("select where not exists (table outbox)")
    producer = confluent_kafka.Producer({"bootstrap.servers": deployment.bootstrap_servers})
    partitions = deployment.settings["kafka"]["partitions"]
    for partition in range(partitions):
        producer.produce(f"{deployment.name}.accepted", '{"request_id": "end"}', None, partition)
    assert producer.flush(60) == 0
    deployment.wait_for_events(partitions, "end")
    return sorted(e["request_id"] for e in deployment.events() if e["request_id"] != "end")


def send_the_stamped_batch(deployment):
    """As a publisher does, up to its commit. Gives the producer."""
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": deployment.bootstrap_servers, "log_level": 0}
        | {"transactional.id": f"{deployment.name}.publisher"}
    )
    producer.init_transactions(60)
    producer.begin_transaction()
    for key, event in deployment.sql("select key, event from outbox"):
        producer.produce(f"{deployment.name}.accepted", event, key)
    [(marker,)] = deployment.sql(
        """select json_build_object('ledger_id', ledger_id, 'batch', stamped,
                                    'batch_id', stamped_id)
           from batches"""
    )
    producer.produce(f"{deployment.name}.marker", marker, b"marker", 0)
    assert producer.flush(60) == 0
    return producer


@pytest.fixture
def stamped(deployment):
    """The ids of the events in a batch that is stamped and not yet sent."""
    worker = deployment.start_worker()
    deployment.wait_for_rows("select from batches where cleared = 1")
    assert worker.stop() == 0
    ids = queue(deployment, 3)
    deployment.sql(
        """update batches set stamped = 2, stamped_id = gen_random_uuid(),
                              positions = array(select position from outbox)"""
    )
    return ids


def test_a_batch_that_was_left_uncommitted_is_sent_again_and_its_sender_fenced(deployment, stamped):
    last_publisher = send_the_stamped_batch(deployment)

    deployment.start_worker().wait_for_log("publishing")

    with pytest.raises(confluent_kafka.KafkaException, match=r"(?i)fenced"):
        last_publisher.commit_transaction(60)
    assert published(deployment) == stamped


def test_a_batch_that_was_committed_but_not_cleared_is_not_sent_again(deployment, stamped):
    send_the_stamped_batch(deployment).commit_transaction(60)

    worker = deployment.start_worker()

    assert published(deployment) == stamped
    assert worker.metric("tallygate_events_published_total") == 0


def test_a_worker_decides_but_does_not_publish_until_anothers_lease_lapses(deployment):
    deployment.sql("update publisher set worker = gen_random_uuid(), expires_at = 'infinity'")
    worker = deployment.start_worker()
    deployment.send(deployment.request())
    deployment.wait_for_rows("select from decisions")
    assert deployment.sql("select from batches where cleared = 0")

    deployment.sql("update publisher set expires_at = now()")

    assert deployment.wait_for_events(1)[0]["type"] == "accepted"
    eventually(lambda: worker.metric("tallygate_events_published_total") == 1)


@pytest.mark.parametrize(("how_many", "padding"), [(5000, 0), (12, 900_000)])
def test_a_backlog_of_many_or_large_events_is_published_once(deployment, how_many, padding):
    ids = queue(deployment, how_many, padding)

    deployment.start_worker()

    assert published(deployment) == sorted(ids)


def test_a_marker_that_something_else_wrote_halts_publishing(deployment, stamped):
    producer = confluent_kafka.Producer({"bootstrap.servers": deployment.bootstrap_servers})
    producer.produce(f"{deployment.name}.marker", json.dumps({"batch": 2}), b"marker", 0)
    assert producer.flush(60) == 0

    worker = deployment.start_worker(ready=False)

    assert worker.process.wait(60) == 1
    assert "tallygate recover" in worker.log_path.read_text()
    assert len(deployment.sql("select from outbox")) == len(stamped)
