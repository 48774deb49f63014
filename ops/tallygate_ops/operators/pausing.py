"""Stop a policy from accepting anything, and start it again."""

from datetime import datetime

from tallygate_ops.operators.acting import NotDone, Signature, record
from tallygate_ops.operators.policies import policy_names
from tallygate_worker.config import Addresses
from tallygate_worker.gate.verdicts import listed
from tallygate_worker.ledger import policies, queue
from tallygate_worker.ledger.database import Ledger


async def _require_policy(config: Addresses, ledger: Ledger, policy: str) -> None:
    """Pausing a misspelt name would stop nothing, and say that it had."""
    names = dict.fromkeys([*await policy_names(ledger), *config.policies])
    if policy not in names and not await policies.policy_has_decisions(ledger, policy=policy):
        raise NotDone(f"There is no policy {policy}. The policies are {listed(names)}.")


async def pause(config: Addresses, ledger: Ledger, policy: str, by: Signature) -> bool:
    """Gives whether it was running. Once this returns, nothing more is accepted under it."""
    await _require_policy(config, ledger, policy)
    async with ledger.transaction() as together:
        if was_running := await policies.pause_policy(together, policy=policy):
            await record(together, by, "pause", policy=policy)
    await policies.outwait_accepts(ledger)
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
    async with ledger.transaction() as together:
        pauses = {each.policy: each.operator for each in await policies.paused_policies(together)}
        if lifted := await policies.unpause_policy(together, policy=policy):
            if paused_at not in (None, lifted):
                raise NotDone(
                    f"{policy} has been paused again by {pauses.get(policy) or 'someone'}, so it "
                    "was not resumed. The overview says why."
                )
            await record(together, by, "resume", policy=policy)
            return await queue.unpark(together, policy=policy)
    await _require_policy(config, ledger, policy)
    return None
