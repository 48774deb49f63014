"""One attempt at one request: read its rows, ask both models, read again, decide and record."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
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


class NotYet(Exception):
    """The attempt cannot be decided now, through no fault of the request."""

    def __init__(self, *, outage: bool) -> None:
        self.outage = outage


class Judge:
    def __init__(self, config: Config, ledger: Ledger, health: Health) -> None:
        self._prefix = config.kafka.topic_prefix
        self._ledger = ledger
        self._health = health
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
        self._recall = Batcher(partial(answers.recall, ledger))
        self._remember = Batcher(partial(answers.remember, ledger, config.worker.cache_ttl_s))
        self._spent = Batcher(partial(decisions.read_spent, ledger))
        self._write = Batcher(partial(decisions.write_decisions, ledger))

    async def open(self, stack: AsyncExitStack) -> list[Callable[[], Coroutine[Any, Any, Any]]]:
        """Ties its connections to `stack`. Gives the loops that must run for `judge` to work."""
        for asker in self.askers:
            await stack.enter_async_context(asker.endpoint.caller)
        for source in self._sources.values():
            await stack.enter_async_context(source)
        batchers: list[Batcher[Any, Any]] = [self._recall, self._remember, self._spent, self._write]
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
        policy = self.pipeline(request.policy).policy
        evidence = Evidence(Document())
        if hold := checks.permit(request, policy):
            return await self._hold_early(attempt, hold, evidence, in_grace)
        assert policy is not None

        document = evidence.document = await self._read(policy, request.document_id)
        if hold := checks.screen(request, document):
            return await self._hold_early(attempt, hold, evidence, in_grace)

        evidence.answers = await self._ask(
            attempt, Task.of(request, policy.instructions, document.rows)
        )
        while True:
            spent = self._spent.submit(request) if policy.rows == "once" else None
            fresh = await self._read(policy, request.document_id, known=document)
            evidence.changed = None if fresh is document or fresh == document else fresh
            evidence.spent = await spent if spent else {}
            try:
                return await self._record(
                    attempt, checks.decide(request, policy, evidence), evidence
                )
            except RowsSpent:
                continue  # The next read shows which request took them.

    async def _hold_early(
        self, attempt: Attempt, hold: Hold, evidence: Evidence, in_grace: bool
    ) -> Outcome:
        if in_grace and checks.may_be_early(hold, evidence.document):
            raise NotYet(outage=False)
        return await self._record(attempt, hold, evidence)

    async def _read(
        self, policy: Policy, document_id: str, *, known: Document | None = None
    ) -> Document:
        source = self._sources[policy.source]
        try:
            document = await source.read(document_id, known=known)
        except SourceUnavailable as error:
            self._health.waiting(f"source {source.name}", str(error))
            raise NotYet(outage=True) from None
        if self._health.waiting_for:
            self._health.resumed(f"source {source.name}")
        return document

    async def _ask(self, attempt: Attempt, task: Task) -> list[Answer]:
        digest = task.digest()
        keys = [asker.cache_key(digest) for asker in self.askers]
        if attempt.fresh:
            await self._ledger.fetch("forget_answers", keys)
        cached = await self._recall.submit(keys)
        text = self._prompt.render(task)
        first, second = map(partial(self._answer, attempt, text), self.askers, keys, cached)
        # asyncio's task group costs a fifth of anyio's, and there is one for every request.
        async with asyncio.TaskGroup() as group:
            other = group.create_task(second)
            answer = await first
        return [answer, other.result()]

    async def _answer(
        self, attempt: Attempt, text: str, asker: Asker, key: bytes, cached: Answer | None
    ) -> Answer:
        if cached:
            metrics.CACHE_HITS.labels(asker.name).inc()
            return cached
        answer, calls = await asker.ask(text, attempt.request.request_id)
        characters = sum(len(call.reply) for call in calls)
        return await self._remember.submit(answers.Asked(attempt, key, answer, calls), characters)

    async def _record(self, attempt: Attempt, verdict: Verdict, evidence: Evidence) -> Outcome:
        pipeline = self.pipeline(attempt.request.policy)
        policy = pipeline.policy
        event = decisions.event_for(
            attempt,
            verdict,
            prefix=self._prefix,
            pipeline_version=pipeline.version,
            final=isinstance(verdict, Hold) and bool(policy and verdict.reason in policy.reject_on),
        )
        # A row is in the evidence, in both claims, in the event and among the spent rows.
        characters = sum([len(row[1]) + 200 for row in evidence.document.rows])
        decision = Decision(event, attempt.traceparent, evidence, policy)
        return event if await self._write.submit(decision, characters) else None
