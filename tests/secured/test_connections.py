"""Production connections, each against the real thing on loopback."""

import asyncio
import json
import os
import pwd
import shutil
import socket
import ssl
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trustme
from confluent_kafka import Producer
from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography.hazmat.primitives import serialization as s

import tallygate
import tallygate_sql
from harness.deployment import Deployment, eventually
from harness.endpoints import Endpoint
from tallygate_ops.stack import run_kafka, run_postgres, spawn
from tallygate_ops.stack.ports import free_port
from tallygate_worker.config import Source
from tallygate_worker.sources.reader import QueryFailed, SourceReader

PASSWORD = "kafka-secret-4711"
SECURITY = "org.apache.kafka.common.security"


@pytest.fixture(scope="module")
def pki():
    """A private CA, and its certificate for 127.0.0.1, where servers that drop root can read."""
    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    with tempfile.TemporaryDirectory() as folder:
        folder = Path(folder)
        folder.chmod(0o755)
        authority.cert_pem.write_to_path(folder / "ca.pem")
        trustme.CA().cert_pem.write_to_path(folder / "stranger.pem")
        leaf.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        yield folder


def program(name):
    if path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"):
        return path
    assert not os.environ.get("CI"), f"{name} is not installed"
    pytest.skip(f"{name} is not installed")


@contextmanager
def listening(command, port, **options):
    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with spawn(command, stop_timeout_s=0, **options):
        eventually(accepts)
        yield


def failures(deployment):
    findings = deployment.run_json("doctor", status=None)
    return {each["subject"]: each["detail"] for each in findings if each["status"] == "failed"}


def test_kafka_and_postgres_over_tls_with_each_login(pki, tmp_path):
    key_pem = (pki / "server.pem").read_text()
    key, certificate = key_pem.split("-----BEGIN CERTIFICATE", 1)
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.key": as_pkcs8(key),
        "ssl.keystore.certificate.chain": f"-----BEGIN CERTIFICATE{certificate}",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.certificates": (pki / "ca.pem").read_text(),
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.login.plain.sasl.jaas.config": (
            f'{SECURITY}.plain.PlainLoginModule required user_worker="{PASSWORD}";'
        ),
    } | {
        f"listener.name.login.scram-sha-{bits}.sasl.jaas.config": (
            f"{SECURITY}.scram.ScramLoginModule required;"
        )
        for bits in (256, 512)
    }
    listeners = {"LOGIN": "SASL_SSL", "MUTUAL": "SSL"}
    # Postgres wants a key that only its own account can read.
    postgres_key = Path(shutil.copy(pki / "server.pem", pki / "postgres.pem"))
    postgres_key.chmod(0o600)
    with ExitStack() as running:
        with run_postgres(tmp_path / "postgres") as postgres:
            os.chown(postgres_key, postgres.data_directory.stat().st_uid, -1)
        tls = {"ssl": "on", "ssl_cert_file": str(postgres_key), "ssl_key_file": str(postgres_key)}
        postgres = running.enter_context(run_postgres(tmp_path / "postgres", settings=tls))
        kafka = running.enter_context(
            run_kafka(tmp_path / "kafka", properties=properties, listeners=listeners)
        )
        admin = AdminClient({"bootstrap.servers": kafka.bootstrap_servers, "log_level": 0})
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            info = ScramCredentialInfo(mechanism, 4096)
            change = UserScramCredentialUpsertion("worker", info, PASSWORD.encode())
            admin.alter_user_scram_credentials([change])["worker"].result(60)
        del admin

        services = {"bootstrap_servers": kafka.bootstrap_servers, "dsn": postgres.dsn}
        deployment = running.enter_context(Deployment(services, tmp_path)).migrate()
        verified = f"{postgres.dsn}?sslmode=verify-full&sslrootcert={pki}/%s.pem"
        deployment.settings["postgres"]["dsn"] = verified % "ca"
        plain = deployment.settings["kafka"]

        def through(listener, **settings):
            address = f"127.0.0.1:{kafka.brokers[0].ports[listener]}"
            deployment.settings["kafka"] = plain | settings
            deployment.settings["kafka"] |= {"bootstrap_servers": address}
            deployment.settings["kafka"].setdefault("ca_file", str(pki / "ca.pem"))

        login = {"security_protocol": "SASL_SSL", "sasl_username": "worker"}
        deployment.environment["TALLYGATE_KAFKA__SASL_PASSWORD"] = PASSWORD
        through("LOGIN", **login, sasl_mechanism="SCRAM-SHA-512")
        worker = deployment.start_worker()
        assert deployment.judge(deployment.request())["type"] == "accepted"
        sessions = deployment.sql(
            "select ssl from pg_stat_ssl join pg_stat_activity using (pid) "
            "where application_name like 'tallygate%'"
        )
        assert {ssl for (ssl,) in sessions} == {True}
        worker.stop()
        assert PASSWORD not in worker.log_path.read_text()

        for mechanism in ("PLAIN", "SCRAM-SHA-256"):
            through("LOGIN", **login, sasl_mechanism=mechanism)
            assert failures(deployment) == {}
        through("MUTUAL", security_protocol="SSL", cert_file=str(pki / "server.pem"))
        assert failures(deployment) == {}

        deployment.settings["postgres"]["dsn"] = verified % "stranger"
        through("LOGIN", **login, ca_file=str(pki / "stranger.pem"))
        failed = failures(deployment)
        assert "certificate verify failed" in failed["postgres"]
        assert "certificate verify failed" in failed["kafka"]

        deployment.environment["TALLYGATE_KAFKA__SASL_PASSWORD"] = "wrong"
        through("LOGIN", **login)
        assert "Authentication failed" in failures(deployment)["kafka"]


def as_pkcs8(key_pem):
    """The only form of key that Kafka reads."""
    key = s.load_pem_private_key(key_pem.encode(), None)
    return key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption()).decode()


def test_compressed_and_transactional_requests_are_read(deployment):
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        producer = Producer(
            {"bootstrap.servers": deployment.bootstrap_servers, "log_level": 0}
            | {"compression.type": codec, "transactional.id": deployment.name}
        )
        producer.init_transactions(60)
        for end in (producer.abort_transaction, producer.commit_transaction):
            request_id = f"{codec} {end.__name__}"
            request = deployment.request(request_id=request_id, context="Compressible. " * 500)
            producer.begin_transaction()
            producer.produce(f"{deployment.name}.requests", json.dumps(request))
            producer.flush(60)
            end(60)
    deployment.start_worker()

    assert {(event["request_id"], event["type"]) for event in deployment.settle()} == {
        (f"{codec} commit_transaction", "accepted") for codec in ("gzip", "snappy", "lz4", "zstd")
    }


def test_workers_and_commands_run_through_pgbouncer_in_transaction_mode(services, tmp_path):
    url, port = urlsplit(services["dsn"]), free_port()
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        (folder / "users").write_text(f'"{url.username}" "{url.password}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={url.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
            "log_connections = 0\nlog_disconnections = 0\n"
        )
        account = {"user": pwd.getpwnam("nobody").pw_uid} if os.geteuid() == 0 else {}
        os.chown(folder, account.get("user", -1), -1)
        command = [program("pgbouncer"), folder / "pgbouncer.ini"]
        running.enter_context(listening(command, port, **account))
        deployment = running.enter_context(Deployment(services, tmp_path))
        deployment.settings["postgres"]["dsn"] = services["dsn"].replace(f":{url.port}", f":{port}")
        workers = [deployment.migrate().start_worker() for _ in range(2)]

        held = deployment.request(rows=[])
        deployment.send(held, *deployment.requests(300))
        deployment.wait_for_events(301)
        deployment.add_documents({held["document_id"]: [(n, "Part " + n, "1") for n in "abc"]})
        deployment.run("holds", "replay", held["request_id"], "--wait")

        assert sum(event["type"] == "accepted" for event in deployment.settle()) == 301
        waits = [entry for worker in workers for entry in worker.logs("waiting")]
        assert [entry for entry in waits if not entry["service"].startswith("kafka")] == []

        async def read_writing_source():
            query = f"select *, nextval('{deployment.name}.counter') from ({default}) rows"
            async with SourceReader(deployment.config.postgres, "s", Source(query=query)) as source:
                await source.read([held["document_id"]])

        default = tallygate_sql.queries(deployment.name)["default_source"]
        deployment.sql("create sequence counter")
        with pytest.raises(QueryFailed, match="read-only transaction"):
            asyncio.run(read_writing_source())

        async def read_one(connection, event):
            assert await connection.fetchval("show plan_cache_mode") == "auto"
            assert await connection.fetchval("select $1::numeric", event.amount) == event.amount

        options = {"kafka": deployment.config.kafka, "dsn": deployment.settings["postgres"]["dsn"]}
        options |= {"name": "pooled", "schema": deployment.name, "stop_at_end": True, "attempts": 1}
        handled = asyncio.run(tallygate.consume(read_one, policies=["refunds"], **options))
        assert handled == sum(event["type"] == "accepted" for event in deployment.events())


def test_https_with_a_private_ca_directly_and_through_a_proxy(pki, deployment, tmp_path):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(pki / "server.pem")
    port, log = free_port(), tmp_path / "proxy.log"
    (tmp_path / "proxy.conf").write_text(
        f'Listen 127.0.0.1\nPort {port}\nTimeout 60\nBasicAuth me secret\nLogFile "{log}"\n'
    )
    with (
        listening([program("tinyproxy"), "-d", "-c", tmp_path / "proxy.conf"], port),
        Endpoint("direct", ssl_context=context) as direct,
        Endpoint("proxied", ssl_context=context) as proxied,
    ):
        deployment.settings["models"] = [direct.settings(), proxied.settings()]
        assert "certificate" in failures(deployment)["model direct"]

        for model in deployment.settings["models"]:
            model["ca_file"] = str(pki / "ca.pem")
        address = f"http://me:secret@127.0.0.1:{port}"
        # The usual variable does not apply to an endpoint on this machine; the setting does.
        deployment.environment |= {"HTTPS_PROXY": address, "TALLYGATE_MODELS__1__PROXY": address}
        deployment.start_worker()

        assert deployment.judge(deployment.request())["type"] == "accepted"
        assert f"CONNECT 127.0.0.1:{proxied.port}" in log.read_text()
        assert f"127.0.0.1:{direct.port}" not in log.read_text()
