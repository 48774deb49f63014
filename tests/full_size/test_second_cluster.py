"""What needs a second cluster, of three brokers."""

import anyio
import pytest

from chaos.checker import read_topic
from harness.deployment import eventually
from harness.disasters import Topics
from tallygate_ops.stack import run_kafka
from tallygate_worker.errors import NotReady
from tallygate_worker.kafka.topics import check_topics


@pytest.mark.timeout(600)
def test_a_move_to_a_new_cluster_halts_until_its_topics_are_safe_and_filled(deployment, tmp_path):
    def accepted():
        records = read_topic(deployment.bootstrap_servers, f"{deployment.name}.accepted")
        return sorted(value for *_, value in records)

    worker = deployment.start_worker()
    deployment.send(*deployment.requests(20))
    deployment.wait_for_events(20)
    worker.stop()
    before = accepted()

    with run_kafka(tmp_path / "kafka", brokers=3) as kafka:
        deployment.bootstrap_servers = kafka.bootstrap_servers
        deployment.settings["kafka"]["bootstrap_servers"] = kafka.bootstrap_servers
        assert "Kafka has no topic" in deployment.run("worker", status=1).stderr
        deployment.migrate()
        topics = Topics(deployment)
        for topic in topics.admin.list_topics().topics.values():
            assert {len(partition.replicas) for partition in topic.partitions.values()} == {3}
        for key, unsafe, safe in [
            ("min.insync.replicas", 1, "2"),
            ("unclean.leader.election.enable", "true", "false"),
        ]:
            assert topics.settings("accepted")[key] == safe
            topics.set("accepted", key, unsafe)
            with pytest.raises(NotReady, match=f"Set {key}={safe}"):
                anyio.run(check_topics, deployment.config.kafka)
            topics.set("accepted", key, safe)

        assert "another Kafka cluster" in deployment.run("worker", status=1).stderr
        assert "--republish" in deployment.run("recover", status=1).stderr
        assert "again: 20 events" in deployment.run("recover", "--republish").stdout
        worker = deployment.start_worker()
        eventually(lambda: not deployment.sql("select from outbox"))
        worker.stop()

        eventually(lambda: accepted() == before)
