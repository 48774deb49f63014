"""A worker reads nothing until Postgres and Kafka are set up as the promises need."""

import anyio
import pytest

from harness.disasters import Topics, with_ledger
from tallygate_worker.errors import NotReady
from tallygate_worker.kafka.topics import check_topics
from tallygate_worker.ledger.schema import check_server, require_migrated


def test_a_worker_refuses_asynchronous_commits(deployment):
    deployment.settings["postgres"]["dsn"] += "?synchronous_commit=off"
    deployment.send(deployment.request())

    assert "synchronous_commit is off" in deployment.run("worker", status=1).stderr
    assert not deployment.sql("select from requests")


def test_a_ledger_must_be_writable_and_have_exactly_the_known_migrations(deployment):
    deployment.sql("insert into migrations (number) values (9999)")
    with pytest.raises(NotReady, match="newer Tallygate"):
        with_ledger(deployment, lambda _, ledger: require_migrated(ledger))
    deployment.sql("delete from migrations where number in (2, 9999)")
    with pytest.raises(NotReady, match="out of date"):
        with_ledger(deployment, lambda _, ledger: require_migrated(ledger))

    deployment.settings["postgres"]["dsn"] += "?default_transaction_read_only=on"
    [warning] = with_ledger(deployment, lambda _, ledger: check_server(ledger))
    assert "read-only" in warning


def test_topics_that_could_lose_records_are_refused_with_the_setting_to_change(deployment):
    topics, kafka = Topics(deployment), deployment.config.kafka
    assert anyio.run(check_topics, kafka) == []

    for topic, key, unsafe in [
        ("requests", "cleanup.policy", "compact"),
        ("accepted", "cleanup.policy", "compact"),
        ("marker", "cleanup.policy", "delete"),
        ("holds", "max.message.bytes", 100_000),
    ]:
        safe = topics.settings(topic)[key]
        topics.set(topic, key, unsafe)
        with pytest.raises(NotReady, match=rf"\.{topic} could lose records. Set {key}={safe}"):
            anyio.run(check_topics, kafka)
        topics.set(topic, key, safe)

    topics.set("accepted", "retention.ms", 86_400_000)
    [warning] = anyio.run(check_topics, kafka)
    assert "accepted expires events" in warning

    topics.delete("holds")
    with pytest.raises(NotReady, match=r"no topic .*\.holds"):
        anyio.run(check_topics, kafka)
