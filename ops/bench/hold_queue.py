"""Measure the hold queue at full size. docs/performance.md has the commands and the figures.

Needs the test tools, and TEST_STACK set to the tallygate.toml of a running `tallygate dev`.
"""

import asyncio
import gc
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from pathlib import Path

import click
import httpx

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

import hold_queue_ledger

from harness.deployment import TALLYGATE, Deployment, eventually
from harness.operating import run_with_ledger, running_console
from tallygate._io import kafka_clients
from tallygate_ops.operators import accounts, queue, search
from tallygate_ops.operators.acting import Signature
from tallygate_ops.operators.moments import read_moment
from tallygate_worker.config import load_config
from tallygate_worker.ledger.search import Filter

CONFIG = click.argument("path", type=click.Path(exists=True, path_type=Path))


def new_deployment():
    stack = tomllib.loads(Path(os.environ["TEST_STACK"]).read_text())
    directory = Path(tempfile.mkdtemp(prefix="tallygate-bench-"))
    return Deployment(stack["kafka"] | stack["postgres"], directory)


def print_times(name, job):
    milliseconds = []
    for _ in range(7):
        started = time.perf_counter()
        job()
        milliseconds.append(1000 * (time.perf_counter() - started))
    print(f"{statistics.median(milliseconds):6.0f} {max(milliseconds):6.0f}  {name}", flush=True)


@click.group()
def main():
    pass


@main.command()
@click.option("--decisions", default=1_000_000)
def build(decisions):
    """Build a ledger, and print the path of its configuration."""
    with new_deployment() as deployment:
        hold_queue_ledger.build(deployment.migrate(), decisions)
        print(deployment.write_config())


@main.command()
@CONFIG
def pages(path):
    """Time each query, with its connection, and each page."""
    config = load_config(path)
    [oldest] = run_with_ledger(config, lambda ledger: queue.list_holds(ledger, Filter(), limit=1))
    filters = {
        "no filter": Filter(),
        "a common reason": Filter(reasons=("disagreement",)),
        "a rare reason": Filter(reasons=("model_refused",)),
        "a reason that none has": Filter(reasons=("too_large",)),
        "a rare policy": Filter(policy="rare"),
        "the oldest version": Filter(pipeline_version=oldest.pipeline_version),
        "a document": Filter(document_id="order-0000500"),
        "a policy and a week": Filter(
            policy="refunds", since=read_moment("20d"), until=read_moment("13d")
        ),
    }
    queries = {
        "holds list": lambda ledger, wanted: queue.list_holds(ledger, wanted, limit=51),
        "holds list --summary": queue.count_holds,
        "decisions": lambda ledger, wanted: anext(
            search.stream_decisions(ledger, wanted, page=51), None
        ),
        "decisions --summary": search.count_decisions,
    }
    print("median  worst  (milliseconds)")
    for command, query in queries.items():
        for name, wanted in filters.items():

            def job(query=query, wanted=wanted):
                run_with_ledger(config, lambda ledger: query(ledger, wanted))

            print_times(f"{command}: {name}", job)

    by = Signature.at_a_shell()
    token = run_with_ledger(config, lambda ledger: accounts.issue_token(ledger, "bench", by))
    with running_console(path) as url, httpx.Client(base_url=url) as browser:
        browser.post("/login", data={"token": token})
        for page in (
            "/",
            "/?span=30+days",
            "/holds",
            "/holds?reason=model_refused&policy=refunds",
            "/holds?after=1d",
            "/holds?document=order-0000500",
            f"/hold?id={oldest.request_id}",
            f"/hold?id={oldest.request_id}&reason=too_large",
        ):
            print_times(page, lambda page=page: browser.get(page).raise_for_status())


@main.command()
@CONFIG
def audit(path):
    """Run an audit, and print its time and peak memory."""
    started = time.perf_counter()
    subprocess.run([*TALLYGATE, "audit", "--config", path], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{time.perf_counter() - started:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of CPU, "
        f"peak {used.ru_maxrss / 1024:.0f} MiB"
    )


def live_latencies(deployment, requests, per_second, until):
    """Milliseconds from each send to its event's arrival at a read_committed consumer."""
    sent, latencies, seen = {}, [], len(deployment.records)
    next_at = time.monotonic()
    while sent or not until():
        if time.monotonic() >= next_at and not until():
            request = requests.pop()
            sent[request["request_id"]] = time.monotonic()
            deployment.send(request)
            next_at += 1 / per_second
        deployment.events("")
        for _, event in deployment.records[seen:]:
            if sent_at := sent.pop(event["request_id"], None):
                latencies.append(1000 * (time.monotonic() - sent_at))
        deployment.records.clear()
        seen = 0
        time.sleep(0.002)
    return latencies


@main.command()
@click.option("--holds", default=10_000)
@click.option("--model-ms", default=200, help="How long each scripted model takes to answer.")
@click.option("--per-second", default=20, help="Live requests.")
@click.option("--cached", is_flag=True, help="Change no prompt, so that replays call no model.")
def replay(holds, model_ms, per_second, cached):
    """Compare the latency of live requests before and during one replay."""

    async def answer(call):
        await asyncio.sleep(model_ms / 1000)
        return call.claim()

    with new_deployment() as deployment:
        policy = deployment.migrate().settings["policies"]["refunds"]
        policy["review_above"] = {"USD": "1"}
        worker = deployment.start_worker()
        deployment.send(*deployment.requests(holds))
        eventually(lambda: len(deployment.events()) >= holds or time.sleep(0.5), 300)
        worker.stop()

        del policy["review_above"]
        policy["instructions"] = "" if cached else "Count only what was returned."
        for endpoint in deployment.endpoints:
            endpoint.script = answer
            endpoint.calls.clear()
        deployment.start_worker()
        gc.disable()  # This process's pauses are not the worker's.
        live = deployment.requests(per_second * 200)
        done = []

        def for_seconds(seconds):
            end = time.monotonic() + seconds
            return live_latencies(deployment, live, per_second, lambda: time.monotonic() > end)

        def run_replay():
            try:
                done.append(deployment.run("holds", "replay", "--all", "--wait").stdout)
            finally:
                done.append(f"in {time.monotonic() - started:.0f} s")

        for_seconds(3)
        before = for_seconds(10)
        started = time.monotonic()
        threading.Thread(target=run_replay).start()
        during = live_latencies(deployment, live, per_second, lambda: len(done) > 0)
        print(*done)
        for name, latencies in (("before", before), ("during", during)):
            cuts = statistics.quantiles(latencies, n=100, method="inclusive")
            print(f"{name}: {len(latencies)} live requests,", end=" ")
            print(f"p50 {cuts[49]:.0f} ms, p95 {cuts[94]:.0f} ms, p99 {cuts[98]:.0f} ms")
        print(deployment.config_path)


@main.command()
@CONFIG
def drop(path):
    """Delete the schema and topics that `build` or `replay` made."""
    config = load_config(path)
    topics = config.kafka.topics

    async def job(ledger):
        async with ledger.lend() as connection, kafka_clients.admin(config.kafka) as admin:
            await connection.execute(f'drop schema "{ledger.schema}" cascade')
            await admin.delete_topics(
                [topics.requests, topics.accepted, topics.holds, topics.marker]
            )

    if not path.parent.name.startswith("tallygate-bench-"):
        raise click.UsageError("This script did not write that configuration.")
    run_with_ledger(config, job)


if __name__ == "__main__":
    main()
