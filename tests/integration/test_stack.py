import asyncio

import asyncpg
import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tallygate_ops.stack import StackError, local_stack, run_kafka, run_postgres


def query(dsn, statement, **options):
    async def ask():
        connection = await asyncpg.connect(dsn, **options)
        try:
            return await connection.fetchval(statement)
        finally:
            await connection.close()

    return asyncio.run(ask())


def client(kafka, **options):
    return {"bootstrap.servers": kafka.bootstrap_servers, "log_level": 0, **options}


def create_topic(kafka, name):
    admin = AdminClient(client(kafka))
    admin.create_topics([NewTopic(name, 1)])[name].result()


def send(kafka, topic, value):
    producer = Producer(client(kafka))
    producer.produce(topic, value)
    assert producer.flush(60) == 0


def first_record(kafka, topic):
    consumer = Consumer(client(kafka, **{"group.id": "reader"}))
    try:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return consumer.poll(60).value()
    finally:
        consumer.close()


def test_a_stack_is_private_and_keeps_its_data_for_the_next_one(tmp_path):
    with local_stack(tmp_path, models=False) as stack:
        create_topic(stack.kafka, "kept")
        send(stack.kafka, "kept", b"record")
        query(stack.postgres.dsn, "create table kept as select 'größer' as word")

        servers = [psutil.Process(part.pid) for part in (stack.postgres, *stack.kafka.brokers)]
        listening = [
            socket.laddr.ip
            for server in servers
            for socket in server.net_connections()
            if socket.status == psutil.CONN_LISTEN
        ]
        assert set(listening) == {"127.0.0.1"}
        with pytest.raises(StackError, match="in use by another local stack"):
            local_stack(tmp_path, models=False).__enter__()
    assert not any(server.is_running() for server in servers)

    with pytest.raises(StackError, match="size 1, not 3"):
        run_kafka(tmp_path / "kafka", brokers=3).__enter__()
    with local_stack(tmp_path, models=False) as stack:
        assert first_record(stack.kafka, "kept") == b"record"
        assert query(stack.postgres.dsn, "select word from kept") == "größer"


def test_postgres_wants_its_password_and_recovers_from_a_kill(tmp_path):
    with run_postgres(tmp_path, settings={"work_mem": "7MB"}) as postgres:
        with pytest.raises(asyncpg.InvalidPasswordError):
            query(postgres.dsn, "select 1", password="not the password")
        assert query(postgres.dsn, "show work_mem") == "7MB"
        query(postgres.dsn, "create table committed as select 42 as answer")

        postgres.kill()
        with pytest.raises(ConnectionRefusedError):
            query(postgres.dsn, "select 1")
        postgres.start()
        assert query(postgres.dsn, "select answer from committed") == 42
        assert "not properly shut down" in postgres.log.read_text()
