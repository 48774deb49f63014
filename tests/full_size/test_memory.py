"""Input far past each limit is turned away without being held in memory, and input just within
the limits is taken a little at a time.
"""

import asyncio
import json
import resource

import pytest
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


WIDE = "\U0001f4b8"  # One such character makes Python keep four bytes for each in the text.
SHAPES = {
    "long contexts": {"context": "c" * 480_000},
    "contexts that grow when escaped": {"context": WIDE + "<a" * 249_000},
    "metadata of many lists": {"metadata": {"m": [[]] * 5400}},
    "many rows": {"rows": 10_000},
    "many rows, all counted": {"rows": 10_000, "question": "All?"},
    "long descriptions": {"rows": 100, "description": WIDE + "<a" * 4990},
    "everything": {"rows": 10_000, "description": WIDE + "<a" * 45, "context": WIDE * 240_000},
}


@pytest.mark.timeout(400)
@pytest.mark.parametrize("shape", SHAPES)
def test_valid_input_of_any_shape_fits_in_600_mib(deployment, shape):
    async def slowly(call):
        await asyncio.sleep(1)
        return call.claim()

    fields = dict(SHAPES[shape])
    rows, description = fields.pop("rows", 3), fields.pop("description", "Part")
    deployment.sql(
        """insert into source_rows (document_id, row_id, description, amount, unit)
           select 'large', n, n || $2, 0.01, 'USD' from generate_series(1, $1::int) n""",
        rows,
        description,
    )
    deployment.settings["policies"]["refunds"]["rows"] = "reusable"
    for endpoint in deployment.endpoints:
        endpoint.script, endpoint.keeps_calls = slowly, False
    requests = deployment.requests(300, [], document_id="large", **fields)
    for number, request in enumerate(requests):
        request["question"] += f" ({number})"
        deployment.send(json.dumps(request, ensure_ascii=False, separators=(",", ":")).encode())
    worker = deployment.start_worker(ready=False)
    # The cap counts what is reserved and never touched too, such as the JSON writer's buffers.
    resource.prlimit(worker.process.pid, resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    # By then it has long been as full as it gets.
    events = deployment.wait_for_events(50, timeout_s=300)

    assert {event["type"] for event in events} == {"accepted"}
    assert worker.metric("tallygate_internal_errors_total") == 0
    print(f"{shape}: peak resident memory: {peak_bytes(worker.process) >> 20} MiB")
    assert peak_bytes(worker.process) < 600 << 20
