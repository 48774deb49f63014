"""Run a replay from a terminal: its plan, its progress and its outcome."""

from collections import Counter
from contextlib import aclosing
from dataclasses import dataclass

import anyio

from tallygate_ops.cli.listing import progress_bar
from tallygate_ops.cli.operating import say
from tallygate_ops.cli.shell import print_json
from tallygate_ops.operators.acting import Signature
from tallygate_ops.operators.replay import Attempts, Outcomes, Plan, follow, start_replays
from tallygate_worker.gate.verdicts import listed
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.workers import live_workers


def _by_reason(reasons: Counter[str]) -> str:
    counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
    return f" ({counts})" if counts else ""


async def _wait(ledger: Ledger, attempts: Attempts, timeout_s: float | None) -> Outcomes:
    if attempts and not await live_workers(ledger):
        say("No worker is running. The replays wait for one.", err=True)
    outcomes = Outcomes(waiting=len(attempts))
    with progress_bar("Judging", len(attempts)) as move, anyio.move_on_after(timeout_s):
        async with aclosing(follow(ledger, attempts)) as counts:
            async for outcomes in counts:
                move(completed=len(attempts) - outcomes.waiting)
    return outcomes


@dataclass(frozen=True, slots=True)
class ReplayCommand:
    by: Signature
    fresh: bool
    dry_run: bool
    wait: bool
    timeout_s: float | None
    as_json: bool

    async def run(self, ledger: Ledger, plan: Plan) -> bool:
        """Gives whether all that was asked for was done."""
        for request_ids, cause in (
            (plan.closed, "Already closed"),
            ([request_id for request_id, _ in plan.under_way], "Already under way"),
            (plan.without_text, "Recovered without their text, so they can only be rejected"),
        ):
            if request_ids:
                say(f"{cause}: {listed(request_ids)}.", err=True)
        if self.dry_run:
            self._say(f"Would replay {len(plan.holds):,}{_by_reason(plan.reasons)}.")
            self._report(would_replay=len(plan.holds), by_reason=plan.reasons)
            return True

        with progress_bar("Queueing", len(plan.holds)) as move:
            started = await start_replays(
                ledger, plan.holds, self.by, fresh=self.fresh, on_progress=lambda n: move(advance=n)
            )
        overtaken = len(plan.holds) - len(started)
        others = f" Someone else acted first on {overtaken:,}." if overtaken else ""
        self._say(f"Queued {len(started):,} for replay.{others}")
        if not self.wait:
            self._report(replayed=len(started))
            return not plan.without_text

        outcomes = await _wait(ledger, plan.under_way + started, self.timeout_s)
        self._say(
            f"Accepted {outcomes.accepted:,}, held again {outcomes.held.total():,}"
            f"{_by_reason(outcomes.held)}, rejected {outcomes.rejected:,}."
        )
        if outcomes.paused:
            self._say(f"{outcomes.paused:,} wait until their policy is resumed.")
        if outcomes.waiting:
            self._say(f"{outcomes.waiting:,} are still queued, and will be judged all the same.")
        self._report(
            replayed=len(started),
            accepted=outcomes.accepted,
            held=outcomes.held.total(),
            held_by_reason=outcomes.held,
            rejected=outcomes.rejected,
            paused=outcomes.paused,
            waiting=outcomes.waiting,
        )
        return not (plan.without_text or outcomes.paused or outcomes.waiting)

    def _say(self, sentence: str) -> None:
        if not self.as_json:
            say(sentence)

    def _report(self, **counts: object) -> None:
        if self.as_json:
            print_json(counts)
