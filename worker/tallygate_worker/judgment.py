"""One attempt at one request: read its rows, ask both models, read again, decide and record.

All but the asking is done for many attempts at once. They share statements, and each small step
runs for all of them before the next starts, which the interpreter does nearly twice as fast.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn

from tallygate.events import Accepted, Held, Rejected
from tallygate_worker import metrics
from tallygate_worker.batching import Batcher
from tallygate_worker.config import Config
from tallygate_worker.gate import checks
from tallygate_worker.gate.checks import Evidence
from tallygate_worker.gate.claims import Answer
from tallygate_worker.gate.documents import Document
from tallygate_worker.gate.verdicts import Hold, Verdict
from tallygate_worker.health import Health
from tallygate_worker.ledger import answers, decisions
from tallygate_worker.ledger.database import Ledger, RowsSpent, columns
from tallygate_worker.ledger.decisions import Attempt, Decision
from tallygate_worker.models.asking import Asker
from tallygate_worker.models.pipeline import Pipeline
from tallygate_worker.models.prompt import Task
from tallygate_worker.models.prompt_files import load_prompt
from tallygate_worker.sources import SourceReader, SourceUnavailable

Outcome = Accepted | Held | Rejected | None
"""The event that was written, or `None` if the attempt was closed or its policy just paused."""
Loop = Callable[[], Coroutine[Any, Any, NoReturn]]

_PROBE_EVERY_S = 1
# Nothing waits for the faster model's answer, so it shares a commit with those that are waited for.
_REMEMBER_WITHIN_S = 0.05


class NotYet(Exception):
    """The attempt cannot be decided now, through no fault of the request."""

    def __init__(self, *, outage: bool) -> None:
        self.outage = outage


@dataclass(slots=True)
class _Case:
    attempt: Attempt
    pipeline: Pipeline
    evidence: Evidence
    early_hold: Hold | None
    """Why no model is asked."""
    characters: int = 0
    answers: Sequence[asyncio.Future[Answer]] = ()
    """Each gives the answer that counts, once the ledger has its calls."""


_Question = tuple[str, list[bytes], list[Answer | None]]
"""A task's text, and for each model its key in the cache and what that holds."""


class _Desk(NamedTuple):
    """Each source has its own, so that a slow one delays no other."""

    source: SourceReader
    opening: Batcher[_Case, _Question | None]
    closing: Batcher[_Case, Outcome]
    down: asyncio.Event


class Judge:
    def __init__(self, config: Config, ledger: Ledger, health: Health) -> None:
        self._prefix = config.kafka.topic_prefix
        self._ledger = ledger
        self._health = health
        self._turns = asyncio.Semaphore(config.worker.max_in_flight)
        self.prompt = prompt = load_prompt(config.worker.prompt_file)
        self.askers = [Asker(model, prompt, health) for model in config.models]
        self._no_pipeline = Pipeline.of(config, prompt, None)
        self._pipelines = {
            name: Pipeline.of(config, prompt, policy) for name, policy in config.policies.items()
        }
        self._desks = {
            name: self._desk(SourceReader(config, name))
            for name in {policy.source for policy in config.policies.values()}
        }
        self._remembering = Batcher(
            partial(answers.remember, ledger, config.worker.cache_ttl_s),
            linger_s=_REMEMBER_WITHIN_S,
        )
        self._holding = Batcher(self._record)

    def _desk(self, source: SourceReader) -> _Desk:
        return _Desk(
            source,
            Batcher(partial(self._open, source), limit=lambda: source.limit),
            Batcher(partial(self._close, source), limit=lambda: source.limit),
            asyncio.Event(),
        )

    async def open(self, stack: AsyncExitStack) -> list[Loop]:
        """Ties its connections to `stack`. Gives the loops that must run for `judge` to work."""
        loops: list[Loop] = [self._remembering.serve, self._holding.serve]
        for asker in self.askers:
            await stack.enter_async_context(asker.endpoint.caller)
            loops.append(asker.endpoint.breaker.serve)
        for desk in self._desks.values():
            await stack.enter_async_context(desk.source)
            loops += [desk.opening.serve, desk.closing.serve, partial(self._probe, desk)]
        return loops

    async def register_pipelines(self) -> None:
        every = [self._no_pipeline, *self._pipelines.values()]
        rows = [(pipeline.version, pipeline.contents) for pipeline in every]
        await self._ledger.fetch("register_pipelines", *columns(rows, 2))

    def pipeline(self, policy: str) -> Pipeline:
        return self._pipelines.get(policy, self._no_pipeline)

    # A source that is down

    def _note_outage(self, desk: _Desk, error: SourceUnavailable) -> None:
        desk.down.set()
        self._health.waiting(f"source {desk.source.name}", str(error))

    async def _probe(self, desk: _Desk) -> NoReturn:
        """Only this waits for it. Its requests would take up the room of every other source's."""
        while True:
            await desk.down.wait()
            try:
                await desk.source.read(["0"])
            except SourceUnavailable as error:
                self._note_outage(desk, error)
                await asyncio.sleep(_PROBE_EVERY_S)
            else:
                desk.down.clear()
                self._health.resumed(f"source {desk.source.name}")

    # One attempt

    async def judge(self, attempt: Attempt, *, in_grace: bool) -> Outcome:
        """Raises `NotYet`."""
        pipeline = self.pipeline(attempt.request.policy)
        policy = pipeline.policy
        hold = checks.permit(attempt.request, policy)
        case = _Case(attempt, pipeline, Evidence(Document()), hold)
        if policy and not hold:
            desk = self._desks[policy.source]
            if desk.down.is_set():
                raise NotYet(outage=True)
            try:
                if question := await desk.opening.submit(case):
                    case.answers = await self._ask(attempt, *question)
                    while True:
                        with suppress(RowsSpent):  # The next try sees which request took them.
                            return await desk.closing.submit(case, case.characters)
            except SourceUnavailable as error:
                self._note_outage(desk, error)
                raise NotYet(outage=True) from None

        assert case.early_hold is not None
        if in_grace and checks.may_be_early(case.early_hold, case.evidence.document):
            raise NotYet(outage=False)
        return await self._holding.submit(case, case.characters)

    async def _ask(
        self, attempt: Attempt, text: str, keys: list[bytes], cached: list[Answer | None]
    ) -> Sequence[asyncio.Future[Answer]]:
        await self._turns.acquire()
        one, other = map(partial(self._answer, attempt, text), self.askers, keys, cached)
        beside = asyncio.create_task(other)  # A task group would cost several times as much.
        try:
            return await one, await beside
        finally:
            beside.cancel()
            self._turns.release()

    async def _answer(
        self, attempt: Attempt, text: str, asker: Asker, key: bytes, cached: Answer | None
    ) -> asyncio.Future[Answer]:
        """Returns as soon as the model has answered, and leaves the writing under way."""
        if cached:
            metrics.CACHE_HITS.labels(asker.name).inc()
            written: asyncio.Future[Answer] = asyncio.Future()
            written.set_result(cached)
            return written
        answer, calls = await asker.ask(text, attempt.request.request_id)
        characters = sum([len(call.reply) for call in calls])
        return self._remembering.submit(answers.Asked(attempt, key, answer, calls), characters)

    # Many at once

    async def _open(self, source: SourceReader, cases: list[_Case]) -> list[_Question | None]:
        """Read each document. Gives `None` for a case that is held before any model is asked."""
        documents = await source.read([case.attempt.request.document_id for case in cases])
        tasks: dict[int, Task] = {}
        for place, (case, document) in enumerate(zip(cases, documents, strict=True)):
            request = case.attempt.request
            case.evidence.document = document
            # A row is in the evidence, in both claims, in the event and among the spent rows.
            case.characters = sum([len(row[1]) + 200 for row in document.rows])
            case.early_hold = checks.screen(request, document)
            if (policy := case.pipeline.policy) and not case.early_hold:
                tasks[place] = Task.of(request, policy.instructions, document.rows)

        digests = [task.digest() for task in tasks.values()]
        keys = [[asker.cache_key(digest) for asker in self.askers] for digest in digests]
        await answers.forget(self._ledger, [cases[place].attempt for place in tasks], keys)
        cached = await answers.recall(self._ledger, keys)
        texts = [self.prompt.render(task) for task in tasks.values()]
        questions = dict(zip(tasks, zip(texts, keys, cached, strict=True), strict=True))
        return [questions.get(place) for place in range(len(cases))]

    async def _close(self, source: SourceReader, cases: list[_Case]) -> list[Outcome]:
        """Read which rows have paid, and each document again. Then decide.

        The source comes last, since the ledger can keep us waiting for a whole outage.
        """
        self._remembering.flush()
        requests = [case.attempt.request for case in cases]
        once = [
            case.attempt.request
            for case in cases
            if (policy := case.pipeline.policy) and policy.rows == "once"
        ]
        spent = await decisions.read_spent(self._ledger, once)
        for case, request in zip(cases, requests, strict=True):
            case.evidence.spent = spent.get((request.document_id, request.policy), {})
            case.evidence.answers = [await answer for answer in case.answers]

        shown = [case.evidence.document for case in cases]
        fresh = await source.read([request.document_id for request in requests], shown)
        for case, before, now in zip(cases, shown, fresh, strict=True):
            case.evidence.changed = None if now is before or now == before else now
        return await self._record(cases)

    async def _record(self, cases: list[_Case]) -> list[Outcome]:
        verdicts = [_verdict(case) for case in cases]
        made = [self._decision(case, each) for case, each in zip(cases, verdicts, strict=True)]
        written = await decisions.write_decisions(self._ledger, made)
        return [each.event if done else None for each, done in zip(made, written, strict=True)]

    def _decision(self, case: _Case, verdict: Verdict) -> Decision:
        event = decisions.event_for(
            case.attempt,
            verdict,
            prefix=self._prefix,
            pipeline_version=case.pipeline.version,
            final=checks.is_rejected(verdict, case.pipeline.policy),
        )
        return Decision(event, case.attempt.traceparent, case.evidence, case.pipeline.policy)


def _verdict(case: _Case) -> Verdict:
    if case.early_hold:
        return case.early_hold
    assert case.pipeline.policy is not None
    return checks.decide(case.attempt.request, case.pipeline.policy, case.evidence)
