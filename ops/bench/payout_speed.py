"""Time the client, `tallygate submit` and `consume`. No worker runs: events are written directly.

TEST_STACK names a running stack, as it does for the tests.
"""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import psutil

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

import tallygate
from conftest import running_services
from harness.accepts import accepted, publish
from harness.deployment import TALLYGATE, Deployment
from harness.payouts import group_offsets
from tallygate.client.sending import check


def request(number):
    return {
        "request_id": f"refund-{number}",
        "policy": "refunds",
        "document_id": f"order-{number}",
        "unit": "USD",
        "question": "What is owed for the items the customer sent back?",
        "context": "I returned the kettle and the mug, but I am keeping the toaster.",
    }


@contextmanager
def timed(what, count=None):
    start = time.perf_counter()
    yield
    took = time.perf_counter() - start
    click.echo(f"{what:<58}{took:7.2f} s" + (f"{count / took:10,.0f}/s" if count else ""))


def time_submit(deployment, count):
    path = deployment.directory / "requests.jsonl"
    with path.open("w") as file:
        file.writelines(json.dumps(request(number)) + "\n" for number in range(count))
    command = [*TALLYGATE, "submit", path, "--config", deployment.write_config()]
    peak = 0
    with timed(f"tallygate submit, {count:,} lines", count):
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            peak = max(peak, watched.memory_info().rss)
            time.sleep(0.02)
    assert process.returncode == 0
    click.echo(f"  peak memory {peak / 1e6:.0f} MB")


async def time_client(deployment, history):
    async with tallygate.Client(deployment.config.kafka) as client:
        with timed("submit, 1,000 one after another", 1000):
            for number in range(1000):
                await client.submit(request(f"a{number}"))
        with timed("submit_all, 50,000", 50_000):
            await client.submit_all(request(f"b{number}") for number in range(50_000))
        for which, number in (("newest", history - 1), ("oldest", 0)):
            with timed(f"outcome of a resend, the {which} of {history:,} events"):
                await client.outcome(await client.submit(request(number)))
        with timed("outcomes of the oldest 10,000 resends", 10_000):
            receipts = await client.submit_all(map(request, range(10_000)))
            assert len([event async for event in client.outcomes(receipts)]) == 10_000


def time_consume(deployment, count):
    async def pay(connection, event):
        await connection.execute(insert, event.request_id, event.amount)

    def consume(name, **options):
        options |= {"kafka": deployment.config.kafka, "dsn": deployment.dsn, "stop_at_end": True}
        options |= {"name": name, "policies": ["refunds"], "schema": deployment.name}
        return asyncio.run(tallygate.consume(pay, **options))

    deployment.sql("create table payouts (request_id text, amount numeric)")
    insert = f"insert into {deployment.name}.payouts values ($1, $2)"
    publish(deployment, (accepted(f"refund-{number}") for number in range(count)))
    for size in (1, 100):
        with timed(f"consume, {count:,} events, {size} to a transaction", count):
            assert consume(f"by-{size}", events_per_transaction=size) == count
    group_offsets(deployment, "by-1", move_to=0)
    with timed("consume, the same after a rewind", count):
        assert consume("by-1") == 0
    with timed("consume, with nothing new"):
        assert consume("by-1") == 0


@click.command(help=__doc__)
@click.option("--lines", default=1_000_000, show_default=True)
@click.option("--history", default=500_000, show_default=True)
@click.option("--accepts", default=20_000, show_default=True)
def main(lines, history, accepts):
    with running_services() as services, TemporaryDirectory() as folder:
        with Deployment(services, Path(folder)) as deployment:
            deployment.settings["kafka"]["partitions"] = 6
            for count in (1, 10_000, lines):
                time_submit(deployment.migrate(), count)
            checked = map(check, map(request, range(history)))
            events = (accepted(each.request_id, request_hash=each.request_hash) for each in checked)
            publish(deployment, events, timestamp=int(time.time() - 86400) * 1000)
            asyncio.run(time_client(deployment, history))
        with Deployment(services, Path(folder)) as deployment:
            time_consume(deployment.migrate(), accepts)


if __name__ == "__main__":
    main()
