"""A worker's chores: keep its claims alive, tell the others what it can take, expire the cache."""

import time
from collections.abc import Callable
from typing import NoReturn

import anyio
import orjson

from tallygate_worker.judging.rules import Rules
from tallygate_worker.judging.scheduler import LEASE_S, Scheduler
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.telemetry.health import Health

_RENEW_EVERY_S = 2
_EXPIRE_AT_ONCE = 5000


async def keep_alive(
    ledger: Ledger, judging: Scheduler, rules: Rules, health: Health, wants: Callable[[], int]
) -> NoReturn:
    slow: set[tuple[str, int]] = set()
    renewed_at = time.monotonic()
    while True:
        health.beat("heartbeat")
        status = orjson.dumps({"waiting": health.waiting_for, "config_error": health.config_error})
        [(judging.others_want, paused, run_is_recorded)] = await ledger.fetch(
            "heartbeat", judging.worker_id, wants(), status.decode(), rules.current.run_id
        )
        judging.paused_policies = set(paused)
        if not run_is_recorded:
            await rules.record_again()
        if time.monotonic() - renewed_at >= _RENEW_EVERY_S:
            renewed_at = time.monotonic()
            # Most requests are decided long before their first lease ends, and cost no renewal.
            if ids := [request_id for request_id, _ in slow & judging.in_flight]:
                await ledger.fetch("renew", judging.worker_id, LEASE_S, ids)
            slow = set(judging.in_flight)
        # When its partitions run dry, the others should know before its last requests are done.
        await anyio.sleep(0.25 if judging.in_flight else 1)


async def expire_answers(ledger: Ledger) -> NoReturn:
    while True:
        expired = await ledger.value("expire_answers", _EXPIRE_AT_ONCE)
        await anyio.sleep(0.1 if expired == _EXPIRE_AT_ONCE else 60)
