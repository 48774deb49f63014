"""What one bad request or document costs the healthy ones beside it. It prints, and times nothing
against a limit: run it alone to read the figures.
"""

import asyncio
import time
from datetime import datetime
from statistics import quantiles

from harness.endpoints import Completion, error
from harness.troubles import add_troubled_source, make_trouble

EACH_SECOND, SECONDS = 50, 6


async def answer(call):
    await asyncio.sleep(0.05)
    return call.claim()


def p95_ms(deployment, bad=None):
    """From sending to the decision. The bad request is sent after the first second."""
    requests, sent_at = deployment.requests(EACH_SECOND * SECONDS), {}
    started = time.time()
    for number, request in enumerate(requests):
        time.sleep(max(0, started + number / EACH_SECOND - time.time()))
        sent_at[request["request_id"]] = time.time()
        deployment.send(*[bad] * (bad is not None and number == EACH_SECOND), request)
    events = [deployment.wait_for_events(1, request_id)[0] for request_id in sent_at]
    assert {event["type"] for event in events} == {"accepted"}
    took = [
        datetime.fromisoformat(event["decided_at"]).timestamp() - sent_at[event["request_id"]]
        for event in events
    ]
    return 1000 * quantiles(took, n=20)[-1]


def test_healthy_requests_beside_each_kind_of_bad_one(deployment):
    def scripted(script):
        request = deployment.request()
        deployment.first.scripts[request["question"]] = script
        return request

    def troubled(trouble):
        request = deployment.request()
        make_trouble(deployment, trouble, [request["document_id"]])
        return request

    def retry_after(status, seconds):
        return scripted(lambda _: error(status, headers={"Retry-After": seconds}))

    add_troubled_source(deployment, timeout_s=10)
    deployment.first.script = deployment.second.script = answer
    deployment.start_worker()
    many_rows = [(str(n), "Part", "0.01") for n in range(10_000)]
    kinds = {
        "429, retry after 60 s": retry_after(429, "60"),
        "429, retry after 1 s": retry_after(429, "1"),
        "503, retry after 60 s": retry_after(503, "60"),
        "402": scripted(lambda _: error(402)),
        "500": scripted(lambda _: error(500)),
        "no reply": scripted(lambda _: asyncio.sleep(3600)),
        "refused": scripted(lambda _: Completion("", "refused")),
        "the query raises": troubled("raises"),
        "the query hangs": troubled("hangs"),
        "10,000 rows": deployment.request(many_rows),
        "480,000 characters": deployment.request(context="c" * 480_000),
    }
    p95_ms(deployment)
    usual = p95_ms(deployment)
    print(f"usual p95: {usual:.0f} ms")
    for name, bad in kinds.items():
        print(f"{name}: {p95_ms(deployment, bad) / usual:.2f} times")
