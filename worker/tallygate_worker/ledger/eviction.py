"""End the sessions of workers that stopped in the middle of a write.

Postgres commits a statement only once its client has sent the last byte and taken the result. A
worker that is frozen or cut off in between keeps its row locks, and no server timeout covers that.
"""

from typing import NoReturn

import anyio

from tallygate_worker.ledger.database import WORKER_APPLICATION, Ledger
from tallygate_worker.telemetry.logs import log

_STOPPED_FOR_S = 5
_LOOK_EVERY_S = 2


async def evict_stopped_workers(ledger: Ledger) -> NoReturn:
    """Ending a session by mistake costs a retry, since every write is safe to repeat."""
    while True:
        await anyio.sleep(_LOOK_EVERY_S)
        for (pid,) in await ledger.fetch("evict", WORKER_APPLICATION, _STOPPED_FOR_S):
            log.warning("ended the Postgres session of a worker that stopped mid-write", pid=pid)
