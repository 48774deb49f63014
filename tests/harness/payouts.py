"""Run the payout example, kill it, rewind it, and count what it has paid."""

import random
import subprocess
import sys
import time
from pathlib import Path

import confluent_kafka
from confluent_kafka.admin import AdminClient

from harness.deployment import eventually
from tallygate.consumer.consumer import group_id

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def own_schema(deployment):
    """A DSN whose unqualified tables are in the deployment's schema."""
    return f"{deployment.dsn}{'&' if '?' in deployment.dsn else '?'}search_path={deployment.name}"


def start_example(deployment, *arguments, **variables):
    environment = deployment.environment | variables
    environment |= {"TALLYGATE_CONFIG": str(deployment.write_config())}
    environment |= {"DATABASE_URL": own_schema(deployment)}
    command = [sys.executable, EXAMPLES / "payout_consumer.py", *arguments]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
    deployment.cleanup.enter_context(process)
    deployment.cleanup.callback(process.kill)
    return process


def paid(deployment):
    if not deployment.sql("select to_regclass('payouts') is not null")[0][0]:
        return 0
    return deployment.sql("select count(*) from payouts")[0][0]


def kill_while_paying(deployment, *, kills, most_each):
    """Gives how many had been paid at each SIGKILL. Each run pays something before it is killed."""
    chance, counts = random.Random(1), []
    for _ in range(kills):
        target = paid(deployment) + chance.randint(1, most_each)
        process = start_example(deployment, INSTANCE_ID="only")
        deadline = time.monotonic() + 60
        while paid(deployment) < target:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.005)
        process.kill()
        process.wait()
        counts.append(paid(deployment))
    return counts


def group_offsets(deployment, name="payouts", *, move_to=None):
    """Read the group's offsets, or move them as kafka-consumer-groups would."""
    admin = AdminClient({"bootstrap.servers": deployment.bootstrap_servers, "log_level": 0})
    place = [] if move_to is None else [move_to]
    partitions = [
        confluent_kafka.TopicPartition(f"{deployment.name}.accepted", number, *place)
        for number in range(deployment.settings["kafka"]["partitions"])
    ]
    group = group_id(deployment.config.kafka, name, ["refunds"])
    request = [confluent_kafka.ConsumerGroupTopicPartitions(group, partitions)]

    def moved():  # Kafka refuses while a killed member is still in the group.
        answer = admin.alter_consumer_group_offsets(request)[group]
        return not answer.exception() and not any(p.error for p in answer.result().topic_partitions)

    if move_to is not None:
        eventually(moved)
        return group_offsets(deployment, name)
    answer = admin.list_consumer_group_offsets(request)[group].result()
    return [partition.offset for partition in answer.topic_partitions]
