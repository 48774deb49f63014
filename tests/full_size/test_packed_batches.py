"""Whatever a batch unpacks to, a worker's memory stays bounded and other partitions flow."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import quantiles

import pytest

from harness.deployment import Deployment, eventually
from harness.packed_batches import send_batch

GROWTH_MIB = 60
OVERSIZED = b"x" * 1_100_000
PARTITIONS = 16


@pytest.fixture
def wide(services, tmp_path):
    with Deployment(services, tmp_path) as deployment:
        deployment.settings["kafka"]["partitions"] = PARTITIONS
        yield deployment.migrate()


def peak_mib(worker):
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def healthy_seconds(deployment):
    request = deployment.request()
    sent_at = time.monotonic()
    deployment.send(request, partition=PARTITIONS - 1)
    while not deployment.events(request["request_id"]):
        assert time.monotonic() < sent_at + 60
        time.sleep(0.003)
    return time.monotonic() - sent_at


def p95_ms(seconds):
    return round(quantiles(seconds, n=20, method="inclusive")[-1] * 1000)


def work_through(deployment, send, records):
    """Send healthy requests one by one throughout. Prints their p95, as usual and meanwhile."""
    worker = deployment.start_worker()
    usual = [healthy_seconds(deployment) for _ in range(120)][20:]
    before = peak_mib(worker)
    read = f"select coalesce(sum(next_offset), 0) from offsets where partition < {PARTITIONS - 1}"
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(send)
        while not (sending.done() or deployment.sql(read)[0][0]):
            healthy_seconds(deployment)
        started, meanwhile = time.monotonic(), []
        while len(meanwhile) < 2 or deployment.sql(read)[0][0] < records:
            meanwhile.append(healthy_seconds(deployment))
            if sending.done():
                sending.result()
        took = time.monotonic() - started
    eventually(lambda: not deployment.sql("select from pending"))
    print(
        f"{records:,} records in {took:.1f} s; peak {before} -> {peak_mib(worker)} MiB; p95 of "
        f"{len(meanwhile)} healthy requests {p95_ms(usual)} -> {p95_ms(meanwhile)} ms"
    )
    assert peak_mib(worker) - before < GROWTH_MIB
    assert len(worker.logs("assigned")) == 1, "nothing was read again"


def refusals(deployment):
    return deployment.sql("select count(*) from refusals")[0][0]


def test_1500_oversized_records(wide):
    work_through(wide, lambda: send_batch(wide, [OVERSIZED] * 1500), 1500)

    assert refusals(wide) == 1500


def test_1500_oversized_records_with_no_other_work(wide):
    worker = wide.start_worker()
    send_batch(wide, [OVERSIZED] * 1500)
    started = time.monotonic()

    events = wide.wait_for_events(1500)

    print(f"refused in {time.monotonic() - started:.1f} s; peak {peak_mib(worker)} MiB")
    assert {event["detail"] for event in events} == {
        "the record is 1100000 bytes; the limit is 1000000"
    }


# As many as fit in a batch of 1 MiB, or enough to take gigabytes together.
@pytest.mark.parametrize(
    ("codec", "each"), [("gzip", 100), ("snappy", 19), ("lz4", 200), ("zstd", 200)]
)
def test_such_a_batch_in_every_partition(wide, codec, each):
    for partition in range(PARTITIONS - 1):
        send_batch(wide, [OVERSIZED] * each, codec=codec, partition=partition)
    with Deployment(vars(wide), wide.directory) as idle:
        worker = idle.migrate().start_worker()
        idle.judge(idle.request())
        usual = peak_mib(worker)

    worker = wide.start_worker()

    wide.wait_for_events(each * (PARTITIONS - 1), timeout_s=120)
    print(f"peak {usual} -> {peak_mib(worker)} MiB")
    assert peak_mib(worker) - usual < GROWTH_MIB


def test_a_value_a_key_and_a_header_of_300_mb(wide):
    huge = b"x" * 300_000_000
    records = [huge, {"key": huge, "value": b"?"}, {"value": b"?", "headers": [("h", huge)]}]

    work_through(wide, lambda: send_batch(wide, records), 3)

    assert refusals(wide) == 3


@pytest.mark.timeout(600)
def test_2000_valid_records_of_nearly_1_mb(wide):
    values = (json.dumps(request).encode().ljust(999_000) for request in wide.requests(2000))

    work_through(wide, lambda: send_batch(wide, values), 2000)

    [(accepted,)] = wide.sql(
        """select count(*) from decisions join requests using (request_id)
           where type = 'accepted' and octet_length(body) = 999000"""
    )
    assert accepted == 2000


def test_millions_of_tiny_records(wide):
    """Refusing them all takes many minutes, so this watches the first of them."""

    def send():
        for partition in range(10):
            send_batch(wide, [b""] * 200_000, partition=partition)

    work_through(wide, send, 30_000)
