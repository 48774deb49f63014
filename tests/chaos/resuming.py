"""How long after a SIGKILL a `read_committed` consumer sees the work go on."""

import asyncio
import signal
import time

from chaos.proxy import Proxy
from harness.deployment import Deployment, eventually

LIMIT_S = 15


async def _in_a_while(call):
    await asyncio.sleep(0.5)
    return call.claim()


def measure(services, directory, *, workers, kills):
    """Each time, the publisher dies with an open transaction, claims and partitions, and a new
    worker is started at once. Settings are the defaults.
    """
    times = {"publishing": [], "its requests": [], "every partition": []}
    with Deployment(services, directory) as deployment, Proxy(deployment) as proxy:
        deployment.settings["kafka"]["partitions"] = 6
        deployment.first.script = _in_a_while
        deployment.migrate()
        for _ in range(workers):
            deployment.start_worker()
        for _ in range(kills):
            for what, seconds in _kill_once(deployment, proxy).items():
                times[what].append(seconds)
    return times


def _send_to_every_partition(deployment):
    requests = deployment.requests(6)
    for partition, request in enumerate(requests):
        deployment.send(request, partition=partition)
    return {request["request_id"] for request in requests}


def _kill_once(deployment, proxy):
    deployment.settle()
    time.sleep(3)  # The last replacement has its partitions by now.
    caught = proxy.arm("EndTxn", "before")
    while not caught.done():
        _send_to_every_partition(deployment)
        time.sleep(0.05)
    worker = proxy.owner(link := caught.result())
    worker.stop(signal.SIGKILL)
    killed_at = time.monotonic()
    link.cut()
    deployment.start_worker(ready=False)

    worker_id = worker.logs("starting")[0]["worker"]
    claimed = deployment.sql("select request_id from pending where worker = $1", worker_id)
    unpublished = deployment.sql("select convert_from(key, 'UTF8') from outbox")
    assert claimed, "the worker died with no request in flight"
    awaited = {
        "publishing": {row[0] for row in unpublished},
        "its requests": {row[0] for row in claimed},
        "every partition": _send_to_every_partition(deployment),
    }
    times = {}

    def all_seen():
        seen = {event["request_id"] for event in deployment.events()}
        for what in awaited.keys() - times.keys():
            if awaited[what] <= seen:
                times[what] = time.monotonic() - killed_at
        return len(times) == len(awaited)

    eventually(all_seen)
    return times
