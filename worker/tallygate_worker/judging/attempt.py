"""One attempt at one request: read its rows, ask both models, read again, decide and record.

Every step but the asking runs for a batch of attempts, which then share one statement.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from tallygate.events import Decided
from tallygate.requests import Request
from tallygate_worker.batching import Batcher
from tallygate_worker.config import Config
from tallygate_worker.gate import checks
from tallygate_worker.gate.claims import Answer
from tallygate_worker.gate.documents import Document
from tallygate_worker.gate.evidence import Evidence
from tallygate_worker.gate.verdicts import Hold, Verdict
from tallygate_worker.judging import cache
from tallygate_worker.judging.capacity import bytes_to_judge, document_memory
from tallygate_worker.judging.rules import Rules, RuleSet
from tallygate_worker.ledger import decisions
from tallygate_worker.ledger.database import Ledger, RowsSpent
from tallygate_worker.ledger.decisions import Decision
from tallygate_worker.ledger.events import Attempt, event_for
from tallygate_worker.ledger.policies import Pipeline
from tallygate_worker.models.asking import Asker
from tallygate_worker.models.calls import Call
from tallygate_worker.models.prompt import Prompt, Task
from tallygate_worker.outages import Postponed
from tallygate_worker.telemetry import metrics
from tallygate_worker.telemetry.health import Health

Outcome = Decided | None
"""The event that was written, or `None` if the attempt was closed or its policy just paused."""
Loop = Callable[[], Coroutine[Any, Any, NoReturn]]

# Nothing waits for the faster model's answer, so it shares a commit with those that are waited for.
_REMEMBER_WITHIN_S = 0.05
_GRACE_POLL_S = 0.5


class _Reloaded(Exception):
    """The policies or sources were replaced during the attempt."""


@dataclass(slots=True)
class _Case:
    attempt: Attempt
    rule_set: RuleSet
    pipeline: Pipeline
    request: Request
    """With the policy's rounding."""
    early_hold: Hold | None
    """Why no model is asked."""
    evidence: Evidence = field(default_factory=Evidence)
    memory: int = 0
    """The bytes that it has taken of the memory for documents."""


_Question = tuple[str, list[bytes], list[Answer | None]]
"""A task's text, and for each model its key in the cache and what that holds."""


class Judge:
    def __init__(
        self, config: Config, prompt: Prompt, rules: Rules, ledger: Ledger, health: Health
    ) -> None:
        self.rules = rules
        self.askers = [Asker(model, prompt, health) for model in config.models]
        self._prompt = prompt
        self._prefix = config.kafka.topic_prefix
        self._ledger = ledger
        self._turns = asyncio.Semaphore(config.worker.max_in_flight)
        self._memory = document_memory(config.worker.max_in_flight)
        self._opening = Batcher(self._open)
        self._closing = Batcher(self._close)
        self._remembering = Batcher(
            partial(cache.remember, ledger, config.worker.cache_ttl_s),
            linger_s=_REMEMBER_WITHIN_S,
        )

    async def open(self, stack: AsyncExitStack) -> list[Loop]:
        """Ties its connections to `stack`. Gives the loops that must run for `judge` to work."""
        loops: list[Loop] = [self._opening.serve, self._remembering.serve, self._closing.serve]
        for asker in self.askers:
            await stack.enter_async_context(asker.endpoint.caller)
            loops.append(asker.breaker.serve)
        return loops

    def lacks_a_model(self) -> bool:
        return any(asker.breaker.out_of_patience for asker in self.askers)

    def room_for_replays(self, under_way: int) -> int:
        now = time.monotonic()
        return min(asker.endpoint.pace.room_for_replays(now, under_way) for asker in self.askers)

    # One attempt

    async def judge(self, attempt: Attempt, *, grace_left_s: float) -> Outcome:
        """Raises `Postponed`.

        After a reload the attempt starts again under the new rules. It keeps the instructions that
        the models have answered, so their answers come from the cache and no call is lost.
        """
        name, instructions = attempt.request.policy, None
        while True:
            rule_set = self.rules.current
            pipeline = rule_set.pipeline(name)
            if instructions is not None:
                pipeline = await self.rules.as_asked(rule_set, name, instructions)
            policy = pipeline.policy
            request = policy.complete(attempt.request) if policy else attempt.request
            case = _Case(attempt, rule_set, pipeline, request, checks.permit(request, policy))
            try:
                return await self._judge(case, grace_left_s)
            except _Reloaded:
                if policy and case.evidence.answers:
                    instructions = policy.instructions
            finally:
                if case.memory:
                    self._memory.release(case.memory)

    async def _judge(self, case: _Case, grace_left_s: float) -> Outcome:
        evidence = case.evidence
        if not case.early_hold:
            evidence.document = shown = await self._read_within_memory(case)
            case.early_hold = checks.screen(case.request, shown)
        if hold := case.early_hold:
            if grace_left_s > 0 and checks.may_be_early(hold, evidence.document):
                cause = f"{hold.reason}, in case that is about to change"
                raise Postponed(cause, delay_s=min(grace_left_s, _GRACE_POLL_S))
        else:
            evidence.answers = await self._ask(case.attempt, *await self._opening.submit(case))
            # Only now that the ledger has the answers: it can keep us waiting for a whole outage.
            fresh = await self._read(case, shown)
            evidence.changed = None if fresh is shown or fresh == shown else fresh
            del fresh

        while True:
            self._require_current(case)
            with suppress(RowsSpent):  # The next try sees which request took them.
                return await self._closing.submit(case, case.memory // 8)

    def _require_current(self, case: _Case) -> None:
        if case.rule_set is not self.rules.current:
            raise _Reloaded

    def _read(self, case: _Case, known: Document | None = None) -> Coroutine[Any, Any, Document]:
        self._require_current(case)
        assert case.pipeline.policy is not None
        source = case.rule_set.sources[case.pipeline.policy.source]
        return source.read(case.request.document_id, known)

    async def _read_within_memory(self, case: _Case) -> Document:
        """A document's size is known only once it is read. To wait, it is dropped."""
        while True:
            document = await self._read(case)
            if (size := bytes_to_judge(document)) <= case.memory:
                return document
            self._memory.release(case.memory)
            case.memory = 0
            if self._memory.take(size):
                case.memory = size
                return document
            del document
            await self._memory.wait_for(size)
            case.memory = size

    async def _ask(
        self, attempt: Attempt, text: str, keys: list[bytes], cached: list[Answer | None]
    ) -> list[Answer]:
        """If one model's call is postponed, the other's answer is still awaited and cached."""
        await self._turns.acquire()
        one, other = map(partial(self._answer, attempt, text), self.askers, keys, cached)
        beside = asyncio.create_task(other)  # A task group would cost several times as much.
        try:
            both = await one, await beside
        finally:
            beside.cancel()
            self._turns.release()
        self._remembering.flush()
        found = [await each if isinstance(each, asyncio.Future) else each for each in both]
        for each in found:
            if isinstance(each, Postponed):
                raise each
        return [each for each in found if isinstance(each, Answer)]

    async def _answer(
        self, attempt: Attempt, text: str, asker: Asker, key: bytes, cached: Answer | None
    ) -> Answer | asyncio.Future[Answer | None] | Postponed:
        """Returns as soon as the model has answered, and leaves the writing under way."""
        if cached:
            metrics.CACHE_HITS.labels(asker.name).inc()
            return cached
        calls: list[Call] = []
        try:
            answer = await asker.ask(text, attempt.request.request_id, calls)
        except Postponed as postponed:
            if any(call.input_tokens for call in calls):  # What was paid for is on record.
                await self._remembering.submit(cache.asked(attempt, asker.name, key, None, calls))
            return postponed.with_traceback(None)
        asked = cache.asked(attempt, asker.name, key, answer, calls)
        return self._remembering.submit(asked, len(asked[0].calls))

    # Many at once

    async def _open(self, cases: list[_Case]) -> list[_Question]:
        """Write each task, and look its answers up in the cache."""
        tasks = [
            Task.of(case.request, policy.instructions, case.evidence.document.rows)
            for case in cases
            if (policy := case.pipeline.policy)
        ]
        digests = [task.digest() for task in tasks]
        keys = [[asker.cache_key(digest) for asker in self.askers] for digest in digests]
        cached = await cache.recall(self._ledger, [case.attempt for case in cases], keys)
        return list(zip(map(self._prompt.render, tasks), keys, cached, strict=True))

    async def _close(self, cases: list[_Case]) -> list[Outcome]:
        """Read which rows have paid, run the gate and write the decisions."""
        once = [
            case
            for case in cases
            if not case.early_hold and (policy := case.pipeline.policy) and policy.rows == "once"
        ]
        spent = await decisions.read_spent(self._ledger, [case.request for case in once])
        for case, paid in zip(once, spent, strict=True):
            case.evidence.spent = paid
        verdicts = [_verdict(case) for case in cases]
        events = [self._event(case, each) for case, each in zip(cases, verdicts, strict=True)]
        made = [
            Decision.of(event, case.attempt.traceparent, case.evidence, case.pipeline.policy)
            for case, event in zip(cases, events, strict=True)
        ]
        closed = await decisions.decide(self._ledger, decisions=made)
        return [each if (each.request_id, each.attempt) in closed else None for each in events]

    def _event(self, case: _Case, verdict: Verdict) -> Decided:
        return event_for(
            case.attempt,
            verdict,
            prefix=self._prefix,
            pipeline_version=case.pipeline.version,
            final=checks.is_rejected(verdict, case.pipeline.policy),
        )


def _verdict(case: _Case) -> Verdict:
    if case.early_hold:
        return case.early_hold
    assert case.pipeline.policy is not None
    return checks.decide(case.request, case.pipeline.policy, case.evidence)
