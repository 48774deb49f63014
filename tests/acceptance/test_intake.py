"""Where reading starts, and what a record's place in the topic may not change."""

import json
from collections import Counter

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from harness.disasters import Topics


def move_the_group(deployment, offset):
    """On partition 0. Kafka allows it only while no worker is in the group."""
    place = TopicPartition(f"{deployment.name}.requests", 0, offset)
    group = ConsumerGroupTopicPartitions(f"{deployment.name}.workers", [place])
    topics = Topics(deployment)
    moved = topics.until_done(lambda: topics.admin.alter_consumer_group_offsets([group]))
    assert not moved.topic_partitions[0].error


def outcomes(deployment):
    return Counter(event.get("reason") or event["type"] for event in deployment.settle())


def test_a_rewound_group_is_read_again_and_nothing_is_decided_or_refused_twice(deployment):
    request = deployment.request()
    deployment.send(request, b"junk", request | {"context": "Another."}, partition=0)
    worker = deployment.start_worker()
    deployment.wait_for_events(3)
    worker.stop()

    move_the_group(deployment, 0)
    worker = deployment.start_worker()

    assert outcomes(deployment) == {"accepted": 1, "invalid_request": 1, "request_conflict": 1}
    assert worker.metric('tallygate_records_total{outcome="duplicate"}') >= 1


def test_a_group_that_is_moved_ahead_skips_nothing(deployment):
    deployment.send(*deployment.requests(5), partition=0)
    move_the_group(deployment, 5)

    deployment.start_worker()

    assert outcomes(deployment) == {"accepted": 5}


def test_records_that_kafka_deleted_unread_are_counted_and_the_rest_are_judged(deployment):
    worker = deployment.start_worker()
    deployment.send(deployment.request(), partition=0)
    deployment.wait_for_events(1)
    worker.stop()
    deployment.send(*deployment.requests(4), partition=0)
    Topics(deployment).expire("requests")
    deployment.send(deployment.request(), partition=0)

    worker = deployment.start_worker()

    assert outcomes(deployment) == {"accepted": 2}
    assert worker.metric("tallygate_records_expired_total") == 4
    [said] = worker.logs("records expired unread")
    assert (said["level"], said["partition"]) == ("error", 0)


def test_the_id_in_the_body_counts_whatever_the_key_or_the_partition(deployment):
    one, other = deployment.requests(2)
    for partition, key in enumerate((None, other["request_id"])):
        deployment.send(json.dumps(one), key=key, partition=partition)
    deployment.send(json.dumps(other), key=one["request_id"], partition=1)

    deployment.start_worker()

    assert outcomes(deployment) == {"accepted": 2}
    assert all(record.key().decode() == e["request_id"] for record, e in deployment.records)
