"""Ways for a model endpoint to be out of service, and one run through such an outage."""

import time

from harness.endpoints import Call, error

REPLIES = {
    "503": lambda _: error(503, "overloaded"),
    "401": lambda _: error(401, "invalid_api_key"),
    "quota": lambda _: error(429, "insufficient_quota"),
    "429": lambda _: error(429, "rate_limit_exceeded"),
    "404": lambda _: error(404, "model_not_found"),
}
KINDS = [*REPLIES, "refused"]


def ride_out(deployment, worker, kind, *, requests, seconds):
    """Send `requests`, with the first endpoint out for `seconds`. Gives their events."""
    endpoint = deployment.first
    before = len(deployment.events())
    batch = deployment.requests(requests)
    deployment.send(*batch[: requests // 10])
    deployment.wait_for_events(before + 1)

    if kind == "refused":
        endpoint.stop()
    else:
        endpoint.script = REPLIES[kind]
    said = len(worker.logs("waiting"))
    deployment.send(*batch[requests // 10 :])
    time.sleep(seconds)
    worker.wait_for_log("waiting", more_than=said)
    assert worker.logs("waiting")[-1]["service"] == "model alpha"
    assert (worker.get("/healthz")[0], worker.get("/readyz")[0]) == (200, 503)

    endpoint.script = Call.claim
    if kind == "refused":
        endpoint.start()
    return deployment.wait_for_events(before + requests)[before:]
