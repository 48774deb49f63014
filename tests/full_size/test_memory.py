"""Input far past each limit is turned away without being held in memory."""

import asyncio

from aiohttp import web

CAP_BYTES = 300 * 1024 * 1024


async def flood(call):
    response = web.StreamResponse()
    await response.prepare(call.request)
    while True:
        await response.write(b" " * 65536)
        await asyncio.sleep(0)


def peak_bytes(process):
    with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024


def test_oversized_documents_records_and_replies(deployment):
    long, wide, *flooded = requests = [*deployment.requests(2, rows=[]), *deployment.requests(20)]
    add = """insert into source_rows (document_id, row_id, description, amount, unit)
             select $1, n, repeat('x', $3), 1, 'USD' from generate_series(1, $2::int) n"""
    deployment.sql(add, long["document_id"], 1_000_000, 100)
    deployment.sql(add, wide["document_id"], 1, 500_000_000)
    for request in flooded:
        deployment.first.scripts[request["question"]] = flood
    worker = deployment.start_worker()

    deployment.send(*requests, *[b"[" * 999_000, b" " * 1_040_000] * 200)

    events = deployment.wait_for_events(len(requests) + 400, timeout_s=150)
    reasons = {event["request_id"]: event["reason"] for event in events}
    assert reasons[long["request_id"]] == reasons[wide["request_id"]] == "too_large"
    assert {reasons[request["request_id"]] for request in flooded} == {"model_error"}
    print(f"peak resident memory: {peak_bytes(worker.process) >> 20} MiB")
    assert peak_bytes(worker.process) < CAP_BYTES
