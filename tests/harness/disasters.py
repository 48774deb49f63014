"""What operators do to Kafka and Postgres, on purpose or by mistake."""

import subprocess
from contextlib import suppress

import anyio
import confluent_kafka
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from harness.deployment import eventually
from tallygate_ops.stack import postgres
from tallygate_worker.ledger.database import Ledger


def with_ledger(deployment, job):
    """Run `job(config, ledger)` in this process."""

    async def opened(config):
        async with Ledger(config.postgres) as ledger:
            return await job(config, ledger)

    return anyio.run(opened, deployment.config)


def _client_program(deployment, name, *arguments):
    program = postgres._program().locate().with_name(name)
    subprocess.run([program, "--dbname", deployment.dsn, *arguments], check=True)


def back_up(deployment):
    path = deployment.directory / "backup"
    _client_program(deployment, "pg_dump", "-Fc", "--schema", deployment.name, "--file", path)
    return path


def restore(deployment, backup):
    deployment.sql(f"drop schema {deployment.name} cascade")
    _client_program(deployment, "pg_restore", "--single-transaction", backup)
    deployment.sql("update workers set seen_at = seen_at - interval '1 hour'")  # Time has passed.


class Topics:
    """A deployment's topics, by the last part of their names."""

    def __init__(self, deployment):
        self._prefix = deployment.name
        self.admin = AdminClient(
            {"bootstrap.servers": deployment.bootstrap_servers, "log_level": 0}
        )

    def until_done(self, start):
        """Repeats one of the admin client's calls until it succeeds."""

        def done():
            with suppress(confluent_kafka.KafkaException):
                return [future.result() for future in start().values()]

        return eventually(done, 120)[0]

    def delete(self, *topics):
        names = {f"{self._prefix}.{topic}" for topic in topics}
        self.until_done(lambda: self.admin.delete_topics(list(names)))
        eventually(lambda: not names & self.admin.list_topics().topics.keys())

    def expire(self, topic):
        """All that it holds now."""
        name = f"{self._prefix}.{topic}"
        ends = [
            confluent_kafka.TopicPartition(name, number, confluent_kafka.OFFSET_END)
            for number in self.admin.list_topics(name).topics[name].partitions
        ]
        self.until_done(lambda: self.admin.delete_records(ends))

    def set(self, topic, key, value):
        entry = ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", f"{self._prefix}.{topic}", incremental_configs=[entry])
        self.until_done(lambda: self.admin.incremental_alter_configs([resource]))
        eventually(lambda: self.settings(topic)[key] == str(value))

    def settings(self, topic):
        resource = ConfigResource("topic", f"{self._prefix}.{topic}")
        found = self.until_done(lambda: self.admin.describe_configs([resource]))
        return {key: entry.value for key, entry in found.items()}
