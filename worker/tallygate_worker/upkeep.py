"""A worker's chores: keep its claims alive, tell the others what it can take, expire the cache."""

import time
from typing import NoReturn

import anyio
import orjson

from tallygate_worker.health import Health
from tallygate_worker.judging import LEASE_S, Judging
from tallygate_worker.ledger.database import Ledger

_RENEW_EVERY_BEATS = 2
_EXPIRE_AT_ONCE = 5000


async def keep_alive(ledger: Ledger, judging: Judging, health: Health, capacity: int) -> NoReturn:
    slow: set[tuple[str, int]] = set()
    beat = 0
    while True:
        beat += 1
        health.beat("heartbeat")
        wants = capacity if time.monotonic() - judging.oversupplied_at > 1 else 0
        status = orjson.dumps({"in_flight": len(judging.in_flight), "waiting": health.waiting_for})
        [news] = await ledger.fetch("heartbeat", judging.worker_id, wants, status.decode())
        judging.others_want, judging.paused_policies = news[0], set(news[1])
        if beat % _RENEW_EVERY_BEATS == 0:
            # Most requests are decided long before their first lease ends, and cost no renewal.
            if ids := [request_id for request_id, _ in slow & judging.in_flight]:
                await ledger.fetch("renew", judging.worker_id, LEASE_S, ids)
            slow = set(judging.in_flight)
        await anyio.sleep(1)


async def expire_answers(ledger: Ledger) -> NoReturn:
    while True:
        expired = await ledger.value("expire_answers", _EXPIRE_AT_ONCE)
        await anyio.sleep(0.1 if expired == _EXPIRE_AT_ONCE else 60)
