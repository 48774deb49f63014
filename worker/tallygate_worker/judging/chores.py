"""A worker's periodic chores in the ledger."""

import time
from collections.abc import Callable
from typing import NoReturn

import anyio
import orjson

from tallygate_worker.judging.rules import Rules
from tallygate_worker.judging.scheduler import Scheduler
from tallygate_worker.ledger import answers, queue, workers
from tallygate_worker.ledger.database import WORKER_APPLICATION, Ledger
from tallygate_worker.telemetry.health import Health
from tallygate_worker.telemetry.logs import log

_RENEW_EVERY_S = 2
_EXPIRE_AT_ONCE = 5000
_STOPPED_FOR_S = 5


async def beat(
    ledger: Ledger, scheduler: Scheduler, rules: Rules, health: Health, wants: Callable[[], int]
) -> NoReturn:
    """Say that this worker lives and what it can take, and renew its leases."""
    slow: set[tuple[str, int]] = set()
    worker, renewed_at = scheduler.worker_id, time.monotonic()
    while True:
        health.beat("heartbeat")
        status = orjson.dumps({"waiting": health.waiting_for, "config_error": health.config_error})
        news = await workers.heartbeat(
            ledger,
            worker=worker,
            wants=wants(),
            status=status.decode(),
            run_id=rules.current.run_id,
        )
        scheduler.capacity.others_want = news.others_want
        scheduler.paused_policies = set(news.paused_policies)
        if not news.run_is_recorded:
            await rules.record_again()
        if time.monotonic() - renewed_at >= _RENEW_EVERY_S:
            renewed_at = time.monotonic()
            # Most requests are decided long before their first lease ends, and cost no renewal.
            if ids := [request_id for request_id, _ in slow & scheduler.in_flight]:
                await queue.renew(ledger, worker=worker, request_ids=ids)
            slow = set(scheduler.in_flight)
        # When its partitions run dry, the others should know before its last requests are done.
        await anyio.sleep(0.25 if scheduler.in_flight else 1)


async def expire_answers(ledger: Ledger) -> NoReturn:
    while True:
        expired = await answers.expire_answers(ledger, limit=_EXPIRE_AT_ONCE)
        await anyio.sleep(0.1 if expired == _EXPIRE_AT_ONCE else 60)


async def evict_stopped_workers(ledger: Ledger) -> NoReturn:
    """Ending a session by mistake costs a retry, since every write is safe to repeat."""
    while True:
        await anyio.sleep(2)
        for pid in await workers.evict(
            ledger, application=WORKER_APPLICATION, stopped_s=_STOPPED_FOR_S
        ):
            log.warning("ended the Postgres session of a worker that stopped mid-write", pid=pid)
