"""What producers and consumers meet that needs servers of its own."""

import asyncio
import json
import signal
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest

import tallygate
from harness import payouts
from harness.deployment import TALLYGATE, Deployment, eventually
from tallygate_ops.stack import local_stack, spawn

pytestmark = pytest.mark.timeout(600)


def test_a_client_and_a_consumer_outlast_the_loss_of_kafka_and_postgres(tmp_path):
    with tempfile.TemporaryDirectory() as folder, local_stack(Path(folder), models=False) as stack:
        services = {"bootstrap_servers": stack.kafka.bootstrap_servers, "dsn": stack.postgres.dsn}
        with Deployment(services, tmp_path) as deployment:
            deployment.migrate().start_worker()
            consumer = payouts.start_example(deployment)
            before, during = deployment.requests(300), deployment.requests(300)

            async def scene():
                async with tallygate.Client(deployment.config.kafka, send_timeout_s=8) as client:
                    receipts = await client.submit_all(before)
                    await client.outcome(receipts[0])
                    await asyncio.to_thread(eventually, lambda: payouts.paid(deployment))
                    servers = *stack.kafka.brokers, stack.postgres
                    for server in servers:
                        await asyncio.to_thread(server.kill)
                    with pytest.raises(tallygate.Unavailable, match="a resend is safe"):
                        await client.submit_all(during)
                    for server in servers:
                        await asyncio.to_thread(server.start)
                    receipts += await client.submit_all(during)
                    return Counter([event.type async for event in client.outcomes(receipts)])

            assert asyncio.run(scene()) == {"accepted": 600}
            deployment._connection.terminate()
            eventually(lambda: payouts.paid(deployment) >= 600, 180)
            counts = deployment.sql("select count(*), count(distinct request_id) from payouts")
            assert (tuple(counts[0]), consumer.poll()) == ((600, 600), None)


def test_the_sandbox_command_serves_other_commands_and_leaves_nothing(tmp_path):
    with spawn([*TALLYGATE, "sandbox", "--json"], stdout=subprocess.PIPE, cwd=tmp_path) as box:
        config = Path(json.loads(box.stdout.readline())["config"])

        def run(*arguments, text=""):
            command = [*TALLYGATE, *arguments, "--config", config]
            return subprocess.run(command, input=text, capture_output=True, text=True, check=True)

        rows = "description,amount\nKettle,39.90\nMug,25.00\n"
        run("load", "-", "--document", "d", "--unit", "USD", text=rows)
        request = {"request_id": "a", "policy": "refunds", "document_id": "d", "unit": "USD"}
        request["question"] = "[stand-in rows: Mug] [stand-in second: Kettle]"
        assert (
            "a  held  disagreement" in run("submit", "-", "--wait", text=json.dumps(request)).stdout
        )
        run("holds", "approve", "a", "--rows", "2", "--note", "The mug came back.")
        again = run("submit", "-", "--wait", text=json.dumps(request))

        assert again.stdout == "a  accepted  25.00 USD\n"
        box.send_signal(signal.SIGINT)
        assert box.wait(120) == 0
    assert not config.parent.exists()
