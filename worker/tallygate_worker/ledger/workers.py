"""Which workers are alive, and what they say of themselves."""

from typing import NamedTuple
from uuid import UUID

from tallygate_worker.ledger.database import Ledger, query


class News(NamedTuple):
    others_want: int
    paused_policies: list[str]
    run_is_recorded: bool


@query
async def heartbeat(
    ledger: Ledger, *, worker: UUID, wants: int, status: str, run_id: UUID
) -> News: ...
@query
async def leave(ledger: Ledger, *, worker: UUID) -> None: ...
@query
async def live_workers(ledger: Ledger) -> list[str]: ...
@query
async def evict(ledger: Ledger, *, application: str, stopped_s: float) -> list[int]: ...
