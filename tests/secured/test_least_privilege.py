"""The shipped grants and ACLs, tried: each role does its whole job, and cannot do the others'."""

import asyncio
import json
import os
import re
import secrets
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import TopicAuthorizationFailedError
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

import tallygate
from harness.commands import invoke
from harness.deployment import Deployment, eventually
from tallygate._io import kafka_clients
from tallygate_ops.stack import run_kafka

DEPLOY = Path(__file__).parents[2] / "ops/deploy"
POSTGRES_ROLES = ("migrator", "worker", "operator", "loader", "source_reader")
KAFKA_ROLES = ("migrator", "worker", "operator", "producer", "consumer")
PASSWORD = secrets.token_hex(8)
ORDER = "row_id,description,amount\nkettle,Kettle,39.90\ntoaster,Toaster,54.00\nmug,Mug,25.00\n"
BROKER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",  # The plain listener, for the broker itself and the harness.
    "sasl.enabled.mechanisms": "PLAIN",
    "listener.name.login.plain.sasl.jaas.config": (
        "org.apache.kafka.common.security.plain.PlainLoginModule required "
        + " ".join(f'user_{role}="{PASSWORD}"' for role in (*KAFKA_ROLES, "recovery"))
        + ";"
    ),
}

pytestmark = pytest.mark.xdist_group("least_privilege")


def execute(dsn, *scripts):
    async def job():
        connection = await asyncpg.connect(dsn)
        try:
            for script in scripts:
                await connection.execute(script)
        finally:
            await connection.close()

    asyncio.run(job())


def acls_of(role, prefix, user):
    """What acls.sh would ask Kafka's tool for."""
    variables = {"KAFKA_ACLS": "echo", "TOPIC_PREFIX": prefix, "CONSUMER": "payouts"}
    command = [DEPLOY / "kafka/acls.sh", role, f"User:{user}"]
    for line in subprocess.check_output(
        command, env=os.environ | variables, text=True
    ).splitlines():
        *_, kind, name, _, pattern = line.split()
        for operation in re.findall(r"--operation (\w+)", line):
            yield AclBinding(
                ResourceType[kind[2:].replace("-", "_").upper()],
                name,
                ResourcePatternType[pattern.upper()],
                f"User:{user}",
                "*",
                AclOperation[operation.replace("Configs", "_configs").upper()],
                AclPermissionType.ALLOW,
            )


def grant_acls(bootstrap_servers, prefix):
    admin = AdminClient({"bootstrap.servers": bootstrap_servers})
    users = [
        *zip(KAFKA_ROLES, KAFKA_ROLES, strict=True),
        ("worker", "recovery"),
        ("operator", "recovery"),
    ]
    acls = {acl for role, user in users for acl in acls_of(role, prefix, user)}
    for future in admin.create_acls(list(acls)).values():
        future.result()
    kinds = ResourceType, ResourcePatternType, AclOperation, AclPermissionType
    kind, pattern, operation, permission = (each.ANY for each in kinds)
    every = AclBindingFilter(kind, None, pattern, None, None, operation, permission)
    eventually(lambda: len(admin.describe_acls(every).result()) == len(acls))


class Site:
    """A deployment in a database of its own, whose settings can be any role's."""

    def __init__(self, deployment, login_port):
        self.deployment = deployment
        self._login_port = login_port
        self._url = urlsplit(deployment.dsn)._replace(path=f"/{deployment.name}")

    def script(self, name):
        text = (DEPLOY / "postgres" / name).read_text()
        return text.replace("tallygate", self.deployment.name)

    def dsn(self, role=None):
        if role is None:
            return self._url.geturl()
        login = f"{self.deployment.name}_{role}:{PASSWORD}"
        return self._url._replace(netloc=f"{login}@{self._url.netloc.split('@')[-1]}").geturl()

    def become(self, role):
        self.deployment.settings["postgres"]["dsn"] = self.dsn(role)
        self.deployment.settings["kafka"] |= {
            "bootstrap_servers": f"127.0.0.1:{self._login_port}",
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_username": role,
            "sasl_password": PASSWORD,
        }
        return self.deployment

    def run(self, role, *arguments, **options):
        return invoke(self.become(role), *arguments, **options).stdout


@contextmanager
def database_with_roles(site):
    name, shared = site.deployment.name, site.deployment.dsn
    roles = [f"{name}_{role}" for role in POSTGRES_ROLES]
    execute(shared, f"create database {name}", f"revoke all on database {name} from public")
    try:
        logins = (f"alter role {role} login password '{PASSWORD}'" for role in roles)
        execute(site.dsn(), site.script("roles.sql"), *logins)
        site.deployment.dsn = site.dsn()
        yield
    finally:
        drop_roles = f"drop role if exists {', '.join(roles)}"
        execute(shared, f"drop database {name} with (force)", drop_roles)


@pytest.fixture(scope="module")
def site(services, tmp_path_factory):
    directory = tmp_path_factory.mktemp("least_privilege")
    listeners = {"LOGIN": "SASL_PLAINTEXT"}
    with (
        run_kafka(directory / "kafka", properties=BROKER, listeners=listeners) as kafka,
        Deployment(services | {"bootstrap_servers": kafka.bootstrap_servers}, directory) as ours,
        database_with_roles(site := Site(ours, kafka.brokers[0].ports["LOGIN"])),
    ):
        grant_acls(kafka.bootstrap_servers, ours.name)
        site.run("migrator", "migrate")
        execute(site.dsn("migrator"), site.script("grants.sql"), site.script("grants.sql"))
        execute(
            site.dsn(),
            "create table public.lines as select 'own' as document_id, 'a' as row_id, "
            "'Mug' as description, 2.50 as amount, 'USD' as unit",
            f"grant select on public.lines to {ours.name}_source_reader",
        )
        query = "select * from public.lines where document_id = any($1)"
        ours.settings["sources"] = {"shop": {"query": query, "dsn": site.dsn("source_reader")}}
        ours.settings["policies"]["shop"] = {"bounds": {"USD": ["0", "9"]}, "source": "shop"}
        yield site


def test_each_role_can_do_its_whole_job(site):
    deployment = site.deployment
    worker = site.become("worker").start_worker()
    deployment.run("doctor")

    def load(request, *options, text=ORDER):
        document = request["document_id"]
        site.run("loader", "load", "-", "--document", document, "--unit=USD", *options, input=text)

    def operate(*arguments):
        return site.run("operator", *arguments)

    paid, approved, rejected, replayed = requests = deployment.requests(4, rows=None)
    for request in requests:
        load(request)
    for request in requests[1:]:
        request["expected"] = "65.90"
    requests.append(
        paid | {"request_id": "own", "policy": "shop", "document_id": "own", "question": "All?"}
    )
    file = deployment.directory / "requests.jsonl"
    file.write_text("\n".join(map(json.dumps, requests)))
    outcomes = invoke(site.become("producer"), "submit", file, "--wait", status=None)
    assert outcomes.stdout.count("reconciliation_break") == 3, outcomes.output
    deployment.send(b"not a request")
    deployment.wait_for_events(6)

    load(replayed, "--replace", text=ORDER.replace("25.00", "26.00"))
    assert approved["request_id"] in operate("holds", "list")
    operate("holds", "show", approved["request_id"])
    operate(
        *("holds", "approve", approved["request_id"], "--rows", "mug", "--note", "Checked"),
        *("--override", "reconciliation_break"),
    )
    operate("holds", "reject", rejected["request_id"], "--note", "Withdrawn")
    operate("pause", "refunds")
    operate("holds", "replay", replayed["request_id"], "--fresh", "--note", "Corrected")
    deployment.wait_for_rows("select from pending where ready_at = 'infinity'")
    operate("resume", "refunds")
    assert deployment.wait_for_events(2, replayed["request_id"])[1]["value"] == "65.90"
    deployment.wait_for_events(9)
    assert paid["request_id"] in operate("decisions")
    operate("audit")
    operate("status")
    operate("operators", "add", "ana")
    operate("operators", "remove", "ana")
    operate("refusals", "list")
    operate("refusals", "dismiss", "--all", "--note", "Seen")
    operate("erase", "--document", paid["document_id"], "--note", "Asked to")
    operate("prune", "--older-than", "2999-01-01")

    payouts = []

    async def pay(connection, event):
        payouts.append(event.value)

    kafka = site.become("consumer").config.kafka
    options = {"name": "payouts", "policies": ["refunds"], "dsn": site.dsn(), "stop_at_end": True}
    asyncio.run(tallygate.consume(pay, kafka=kafka, **options))
    assert sorted(map(str, payouts)) == ["25.00", "64.90", "65.90"]

    eventually(lambda: "\ntallygate_kafka_backlog 0" in worker.get("/metrics")[1])
    eventually(lambda: "\ntallygate_holds_size 0" in worker.get("/metrics")[1])
    assert worker.stop() == 0
    assert [e for e in worker.logs("waiting") if re.search("(?i)privilege|authoriz", str(e))] == []

    site.become("recovery").settings["postgres"]["dsn"] = site.dsn("migrator")
    invoke(deployment, "recover", "--note", "A drill")


def test_every_table_has_a_decision_about_its_grants(site):
    unmentioned = site.deployment.sql(
        """select relname from pg_class
           where relnamespace = $1::text::regnamespace and relkind in ('r', 'v', 'p')
             and coalesce(cardinality(relacl), 0) < 2""",
        site.deployment.name,
    )
    assert unmentioned == [], "add these tables to ops/deploy/postgres/grants.sql"


@pytest.mark.parametrize("role", POSTGRES_ROLES[1:])
def test_only_the_migrator_could_free_an_id_or_a_row_or_change_the_record(site, role):
    statements = [
        *map("delete from {}".format, ("requests", "decisions", "spent_rows", "actions")),
        "update requests set request_hash = ''",
        "update decisions set event = ''",
        "update outbox set event = ''",
        "update source_rows set amount = 0",
        "create table mine ()",
    ]
    statements += {
        "worker": ["delete from holds", "delete from paused_policies", "table operators"],
        "operator": ["delete from source_rows", "update batches set cleared = 0"],
        "loader": ["select body from requests", "table calls", "delete from pending"],
        "source_reader": ["table source_rows"],
    }[role]
    for statement in statements:
        qualified = re.sub(
            r"(from|^update|table) (\w+)", rf"\1 {site.deployment.name}.\2", statement
        )
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            execute(site.dsn(role), qualified)


@pytest.mark.parametrize("role", ["migrator", "operator", "producer", "consumer"])
def test_only_a_worker_can_write_an_accepted_event(site, role):
    kafka = site.become(role).config.kafka

    async def write():
        producer = AIOKafkaProducer(**kafka.client_options())
        async with producer:
            await producer.send_and_wait(kafka.topics.accepted, b"{}")

    with pytest.raises(TopicAuthorizationFailedError):
        asyncio.run(write())


@pytest.mark.parametrize("role", ["migrator", "operator", "producer", "consumer"])
def test_only_a_worker_can_read_customers_text_from_kafka(site, role):
    kafka = site.become(role).config.kafka

    async def read():
        async with kafka_clients.consumer(kafka) as consumer:
            if kafka.topics.requests not in await consumer.topics():
                raise TopicAuthorizationFailedError  # The broker does not even show it.
            consumer.assign([TopicPartition(kafka.topics.requests, 0)])
            await asyncio.wait_for(consumer.getone(), 30)

    with pytest.raises(TopicAuthorizationFailedError):
        asyncio.run(read())
