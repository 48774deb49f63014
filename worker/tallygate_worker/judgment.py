"""One attempt at one request: read its rows, ask both models, read again, decide and record.

All but the asking is done for many attempts at once. They share statements, and each small step
runs for all of them before the next starts, which the interpreter does nearly twice as fast.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from tallygate.events import Accepted, Held, Rejected
from tallygate_worker import metrics
from tallygate_worker.batching import Batcher
from tallygate_worker.config import Config
from tallygate_worker.gate import checks
from tallygate_worker.gate.checks import Evidence
from tallygate_worker.gate.claims import Answer
from tallygate_worker.gate.documents import Document
from tallygate_worker.gate.policy import Policy
from tallygate_worker.gate.verdicts import Hold, Verdict
from tallygate_worker.health import Health
from tallygate_worker.ledger import answers, decisions
from tallygate_worker.ledger.database import Ledger, RowsSpent, columns
from tallygate_worker.ledger.decisions import Attempt, Decision
from tallygate_worker.models.asking import Asker
from tallygate_worker.models.pipeline import Pipeline
from tallygate_worker.models.prompt import Task, default_prompt
from tallygate_worker.sources import SourceReader, SourceUnavailable

Outcome = Accepted | Held | Rejected | None
"""The event that was written, or `None` if the attempt was closed or its policy just paused."""
Saving = asyncio.Future[Answer]
"""A model has answered. This gives the answer that counts, once the ledger has the calls."""
_Prepared = tuple[str, list[bytes], list[Answer | None]]
"""A task's text, and for each model its key in the cache and what that holds."""
_NO_DOCUMENT = Document()


class NotYet(Exception):
    """The attempt cannot be decided now, through no fault of the request."""

    def __init__(self, *, outage: bool) -> None:
        self.outage = outage


@dataclass(slots=True)
class _Case:
    attempt: Attempt
    pipeline: Pipeline
    evidence: Evidence
    characters: int = 0
    early_hold: Hold | None = None

    def verdict(self) -> Verdict:
        if self.early_hold:
            return self.early_hold
        assert self.pipeline.policy is not None
        return checks.decide(self.attempt.request, self.pipeline.policy, self.evidence)


class Judge:
    def __init__(self, config: Config, ledger: Ledger, health: Health) -> None:
        self._prefix = config.kafka.topic_prefix
        self._ledger = ledger
        self._health = health
        self._turns = asyncio.Semaphore(config.worker.max_in_flight)
        self._prompt = prompt = default_prompt()
        self.askers = [Asker(model, prompt, health) for model in config.models]
        self._no_pipeline = Pipeline.of(config, prompt, None)
        self._pipelines = {
            name: Pipeline.of(config, prompt, policy) for name, policy in config.policies.items()
        }
        self._sources = {
            name: SourceReader(config, name)
            for name in {policy.source for policy in config.policies.values()}
        }
        self._prepare = Batcher(self._prepare_all)
        self._remember = Batcher(partial(answers.remember, ledger, config.worker.cache_ttl_s))
        self._spent = Batcher(partial(decisions.read_spent, ledger))
        self._decide = Batcher(self._decide_all)

    async def open(self, stack: AsyncExitStack) -> list[Callable[[], Coroutine[Any, Any, Any]]]:
        """Ties its connections to `stack`. Gives the loops that must run for `judge` to work."""
        for asker in self.askers:
            await stack.enter_async_context(asker.endpoint.caller)
        for source in self._sources.values():
            await stack.enter_async_context(source)
        batchers: list[Batcher[Any, Any]] = [
            self._prepare,
            self._remember,
            self._spent,
            self._decide,
        ]
        batchers += [source.batcher for source in self._sources.values()]
        breakers = [asker.endpoint.breaker for asker in self.askers]
        return [*(each.serve for each in batchers), *(each.serve for each in breakers)]

    async def register_pipelines(self) -> None:
        every = [self._no_pipeline, *self._pipelines.values()]
        rows = [(pipeline.version, pipeline.contents) for pipeline in every]
        await self._ledger.fetch("register_pipelines", *columns(rows, 2))

    def pipeline(self, policy: str) -> Pipeline:
        return self._pipelines.get(policy, self._no_pipeline)

    async def judge(self, attempt: Attempt, *, in_grace: bool) -> Outcome:
        """Raises `NotYet`."""
        request = attempt.request
        case = _Case(attempt, self.pipeline(request.policy), Evidence(_NO_DOCUMENT))
        policy = case.pipeline.policy
        if hold := checks.permit(request, policy):
            return await self._hold_early(case, hold, in_grace)
        assert policy is not None

        source = self._sources[policy.source]
        try:
            document = await source.batcher.submit((request.document_id, None))
            if self._health.waiting_for:
                self._health.resumed(f"source {source.name}")
            case.evidence.document = document
            # A row is in the evidence, in both claims, in the event and among the spent rows.
            case.characters = sum([len(row[1]) + 200 for row in document.rows])
            if hold := checks.screen(request, document):
                return await self._hold_early(case, hold, in_grace)
            return await self._conclude(case, source, *await self._ask(case, policy))
        except SourceUnavailable as error:
            self._health.waiting(f"source {source.name}", str(error))
            raise NotYet(outage=True) from None

    async def _hold_early(self, case: _Case, hold: Hold, in_grace: bool) -> Outcome:
        if in_grace and checks.may_be_early(hold, case.evidence.document):
            raise NotYet(outage=False)
        case.early_hold = hold
        return await self._decide.submit(case, case.characters)

    async def _ask(self, case: _Case, policy: Policy) -> tuple[Saving, Saving]:
        attempt, document = case.attempt, case.evidence.document
        task = Task.of(attempt.request, policy.instructions, document.rows)
        text, keys, cached = await self._prepare.submit((task, attempt.fresh), case.characters)
        await self._turns.acquire()
        first, second = map(partial(self._answer, attempt, text), self.askers, keys, cached)
        other = asyncio.create_task(second)  # A task group would cost several times as much.
        try:
            return await first, await other
        finally:
            other.cancel()
            self._turns.release()

    async def _prepare_all(self, tasks: list[tuple[Task, bool]]) -> list[_Prepared]:
        """Each task comes with whether its cached answers are to be forgotten."""
        digests = [task.digest() for task, _ in tasks]
        keys = [[asker.cache_key(digest) for asker in self.askers] for digest in digests]
        if stale := [
            key for pair, (_, fresh) in zip(keys, tasks, strict=True) if fresh for key in pair
        ]:
            await self._ledger.fetch("forget_answers", stale)
        cached = await answers.recall(self._ledger, keys)
        texts = [self._prompt.render(task) for task, _ in tasks]
        return list(zip(texts, keys, cached, strict=True))

    async def _answer(
        self, attempt: Attempt, text: str, asker: Asker, key: bytes, cached: Answer | None
    ) -> Saving:
        if cached:
            metrics.CACHE_HITS.labels(asker.name).inc()
            saved: Saving = asyncio.Future()
            saved.set_result(cached)
            return saved
        answer, calls = await asker.ask(text, attempt.request.request_id)
        characters = sum([len(call.reply) for call in calls])
        return self._remember.submit(answers.Asked(attempt, key, answer, calls), characters)

    async def _conclude(
        self, case: _Case, source: SourceReader, first: Saving, second: Saving
    ) -> Outcome:
        request, evidence = case.attempt.request, case.evidence
        document = evidence.document
        pays_once = case.pipeline.policy and case.pipeline.policy.rows == "once"
        while True:
            reading = source.batcher.submit((request.document_id, document))
            spent = self._spent.submit(request) if pays_once else None
            evidence.answers = [await first, await second]
            fresh = await reading
            evidence.changed = None if fresh is document or fresh == document else fresh
            evidence.spent = await spent if spent else {}
            try:
                return await self._decide.submit(case, case.characters)
            except RowsSpent:
                continue  # The next read shows which request took them.

    async def _decide_all(self, cases: list[_Case]) -> list[Outcome]:
        verdicts = [case.verdict() for case in cases]
        made = [self._decision(case, each) for case, each in zip(cases, verdicts, strict=True)]
        written = await decisions.write_decisions(self._ledger, made)
        return [each.event if done else None for each, done in zip(made, written, strict=True)]

    def _decision(self, case: _Case, verdict: Verdict) -> Decision:
        policy = case.pipeline.policy
        event = decisions.event_for(
            case.attempt,
            verdict,
            prefix=self._prefix,
            pipeline_version=case.pipeline.version,
            final=isinstance(verdict, Hold) and bool(policy and verdict.reason in policy.reject_on),
        )
        return Decision(event, case.attempt.traceparent, case.evidence, policy)
