"""Stop a policy from accepting anything, and start it again."""

from dataclasses import dataclass
from datetime import datetime

from tallygate_ops.operators.acting import NotDone, Signature, record
from tallygate_ops.operators.policies import policy_names
from tallygate_ops.operators.transactions import transaction
from tallygate_worker.config import Addresses
from tallygate_worker.gate.verdicts import listed
from tallygate_worker.ledger.database import Ledger


@dataclass(frozen=True, slots=True)
class Pause:
    policy: str
    paused_at: datetime
    operator: str | None
    note: str | None


async def list_pauses(ledger: Ledger) -> list[Pause]:
    return [Pause(*row) for row in await ledger.fetch("paused_policies")]


async def _require_policy(config: Addresses, ledger: Ledger, policy: str) -> None:
    """Pausing a misspelt name would stop nothing, and say that it had."""
    names = dict.fromkeys([*await policy_names(ledger), *config.policies])
    if policy not in names and not await ledger.value("policy_has_decisions", policy):
        raise NotDone(f"There is no policy {policy}. The policies are {listed(names)}.")


async def pause(config: Addresses, ledger: Ledger, policy: str, by: Signature) -> bool:
    """Gives whether it was running. Once this returns, nothing more is accepted under it."""
    await _require_policy(config, ledger, policy)
    async with transaction(ledger) as together:
        if was_running := bool(await together.value("pause_policy", policy)):
            await record(together, by, "pause", policy=policy)
    await ledger.fetch("outwait_accepts")
    return was_running


async def resume(
    config: Addresses,
    ledger: Ledger,
    policy: str,
    by: Signature,
    *,
    paused_at: datetime | None = None,
) -> int | None:
    """Gives how many requests were waiting for it, or `None` if it was not paused.

    With `paused_at`, it lifts that pause and no later one.
    """
    async with transaction(ledger) as together:
        if lifted := await together.value("unpause_policy", policy):
            if paused_at not in (None, lifted):
                raise NotDone(
                    f"{policy} has been paused again, so it was not resumed. The overview says why."
                )
            await record(together, by, "resume", policy=policy)
            return int(await together.value("unpark", policy))
    await _require_policy(config, ledger, policy)
    return None
