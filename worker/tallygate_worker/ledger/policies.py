"""What workers run and have run, and which policies are paused."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

import orjson

from tallygate_worker.gate.policy import Policy
from tallygate_worker.ledger.database import Ledger, query


class Pipeline(NamedTuple):
    """All that shapes a decision. `version` is the hash of `contents`."""

    policy: Policy | None
    version: str
    contents: str
    """JSON, from which any call can be shown and any verdict derived again."""


class Run(NamedTuple):
    """One worker's policies, from its start or a reload until the next."""

    run_id: UUID
    worker: UUID
    since: datetime
    until: datetime
    policies: str
    sources: str
    live: bool

    def versions(self) -> dict[str, str]:
        return dict(orjson.loads(self.policies))


@dataclass(frozen=True, slots=True)
class Pause:
    policy: str
    paused_at: datetime
    operator: str | None
    note: str | None


@query
async def register_pipelines(ledger: Ledger, *, pipelines: list[Pipeline]) -> None: ...
@query
async def pipeline_contents(ledger: Ledger, *, version: str) -> str | None: ...
@query
async def record_run(
    ledger: Ledger, *, run_id: UUID, worker: UUID, policies: str, sources: str
) -> None: ...
@query
async def runs_in_force(ledger: Ledger) -> list[Run]: ...
@query
async def policy_runs(ledger: Ledger) -> list[Run]: ...
@query
async def policy_has_decisions(ledger: Ledger, *, policy: str) -> bool: ...
@query
async def paused_policies(ledger: Ledger) -> list[Pause]: ...
@query
async def pause_policy(ledger: Ledger, *, policy: str) -> bool: ...
@query
async def outwait_accepts(ledger: Ledger) -> None: ...
@query
async def unpause_policy(ledger: Ledger, *, policy: str) -> datetime | None: ...
