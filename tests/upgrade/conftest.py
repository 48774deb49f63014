"""Put back, on the real Postgres and Kafka, what `make_fixture.py` saved from a release."""

import json
from datetime import datetime
from pathlib import Path

import confluent_kafka
import pytest
from confluent_kafka.admin import NewTopic

from harness.deployment import Deployment
from harness.disasters import Topics

MIGRATIONS = Path(__file__).parents[2] / "sql" / "tallygate_sql" / "migrations"

# The columns that are compared with the clock. They move, as if the release had only just stopped.
DEADLINES = {
    "pending": ("since", "ready_at"),
    "publisher": ("expires_at",),
    "answers": ("expires_at",),
}


def as_bytes(text):
    return None if text is None else text.encode(errors="surrogateescape")


class Release:
    def __init__(self, version):
        self.folder = Path(__file__).with_name(version)
        self.manifest = json.loads((self.folder / "manifest.json").read_text())

    def migration_files(self):
        """Today's copies of those that it shipped."""
        return [MIGRATIONS / name for name in self.manifest["migrations"]]

    def _lines(self, kind, name):
        return (self.folder / kind / f"{name}.jsonl").read_text("utf-8").split("\n")[:-1]

    def rows(self, table):
        return [json.loads(line) for line in self._lines("tables", table)]

    def records(self, topic):
        return [json.loads(line) for line in self._lines("topics", topic)]

    def restore_ledger(self, deployment):
        schema = deployment.name
        deployment.sql(f"create schema {schema}")
        deployment.sql(
            """create table migrations (number integer primary key,
                                        applied_at timestamptz not null default now())"""
        )
        for path in self.migration_files():
            script = path.read_text("utf-8").replace("{schema}", f'"{schema}"')
            deployment.sql(f"do $do$ begin execute $script${script}$script$; end $do$")

        # Migrations write some rows, and a trigger on decisions fills tallies, which sorts later.
        for table in sorted(path.stem for path in (self.folder / "tables").iterdir()):
            deployment.sql(f"delete from {table}")
            deployment.sql(
                f"""insert into {table} overriding system value
                    select * from json_populate_recordset(null::{table}, $1)""",
                f"[{','.join(self._lines('tables', table))}]",
            )
        for sequence, value in self.manifest["sequences"].items():
            deployment.sql(f"select setval('{sequence}', $1)", value)
        saved_at = datetime.fromisoformat(self.manifest["saved_at"])
        for table, columns in DEADLINES.items():
            moves = ", ".join(f"{column} = {column} + (now() - $1)" for column in columns)
            deployment.sql(f"update {table} set {moves}", saved_at)

    def restore_topics(self, deployment):
        topics, prefix = Topics(deployment), deployment.name
        client = {"bootstrap.servers": deployment.bootstrap_servers, "log_level": 0}
        for topic, saved in self.manifest["topics"].items():
            new = NewTopic(f"{prefix}.{topic}", saved["partitions"], config=saved["settings"])
            topics.until_done(lambda new=new: topics.admin.create_topics([new]))

        errors = []
        producer = confluent_kafka.Producer(client | {"enable.idempotence": True})
        for topic in self.manifest["topics"]:
            for record in self.records(topic):
                producer.produce(
                    f"{prefix}.{topic}",
                    as_bytes(record["value"]),
                    as_bytes(record["key"]),
                    record["partition"],
                    on_delivery=lambda error, _: errors.append(error),
                    headers=[(key, as_bytes(value)) for key, value in record["headers"]],
                )
        assert producer.flush(60) == 0
        assert not any(errors), errors

        offsets = [
            confluent_kafka.TopicPartition(f"{prefix}.requests", int(partition), offset)
            for partition, offset in self.manifest["group_offsets"].items()
        ]
        group = confluent_kafka.ConsumerGroupTopicPartitions(f"{prefix}.workers", offsets)
        topics.until_done(lambda: topics.admin.alter_consumer_group_offsets([group]))

    def clear_away(self, deployment):
        deployment.sql(f"drop schema if exists {deployment.name} cascade")
        topics = Topics(deployment)
        existing = topics.admin.list_topics().topics
        if left := [t for t in self.manifest["topics"] if f"{deployment.name}.{t}" in existing]:
            topics.delete(*left)


@pytest.fixture(scope="session")
def release():
    return Release("0.1.0")


@pytest.fixture(scope="module")
def restored(release, services, tmp_path_factory):
    """As the release left it: not migrated, and with no worker."""
    with Deployment(services, tmp_path_factory.mktemp("upgrade")) as deployment:
        # Event ids are hashes of the prefix, so every run has the same one, and runs take turns.
        deployment.name = name = release.manifest["topic_prefix"]
        deployment.settings["kafka"]["topic_prefix"] = name
        deployment.settings["postgres"]["schema"] = name
        deployment.sql("select pg_advisory_lock(hashtext($1))", name)
        release.clear_away(deployment)
        release.restore_ledger(deployment)
        release.restore_topics(deployment)
        yield deployment
        for worker in deployment.workers:
            worker.stop()
