"""The policies and sources that a worker runs. They can be replaced while it does."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from uuid import UUID, uuid4

import anyio
import orjson
from anyio.abc import TaskGroup

from tallygate_worker.config import Config
from tallygate_worker.ledger import policies
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.policies import Pipeline
from tallygate_worker.models.pipeline import pipeline_of
from tallygate_worker.models.prompt import Prompt
from tallygate_worker.sources.canary import sample_documents
from tallygate_worker.sources.queue import SourceQueue
from tallygate_worker.sources.reader import SourceReader
from tallygate_worker.telemetry import metrics
from tallygate_worker.telemetry.health import Health


@dataclass(frozen=True, slots=True)
class RuleSet:
    """What one reading of the file gave."""

    config: Config
    pipelines: Mapping[str, Pipeline]
    no_policy: Pipeline
    sources: dict[str | None, SourceQueue] = field(default_factory=dict)
    run_id: UUID = field(default_factory=uuid4)

    def pipeline(self, policy: str) -> Pipeline:
        return self.pipelines.get(policy, self.no_policy)


class Rules:
    """The ledger has each rule_set before anything is decided under it."""

    def __init__(
        self, config: Config, prompt: Prompt, ledger: Ledger, worker_id: UUID, health: Health
    ) -> None:
        self._prompt = prompt
        self._ledger = ledger
        self._worker_id = worker_id
        self._health = health
        self._recording = anyio.Lock()
        self.current = self._rule_set(config)

    def _rule_set(self, config: Config) -> RuleSet:
        metrics.expect_decisions(config.policies)
        build = partial(pipeline_of, config, self._prompt)
        pipelines = {name: build(policy) for name, policy in config.policies.items()}
        return RuleSet(config, pipelines, build(None))

    async def adopt(self, config: Config, tasks: TaskGroup) -> None:
        """Run the policies and sources of `config` from now on. `tasks` will own the sources."""
        async with self._recording:
            old, new = self.current, self._rule_set(config)
            await self._record(new)
            for name in {policy.source for policy in config.policies.values()}:
                source = config.sources[name] if name else None
                if name in old.sources and (not name or source == old.config.sources[name]):
                    new.sources[name] = old.sources.pop(name)
                else:
                    reader = SourceReader(config.postgres, name, source)
                    samples = partial(self._samples, name)
                    new.sources[name] = SourceQueue(reader, samples, self._health)
                    tasks.start_soon(new.sources[name].serve)
            self.current = new
            for unused in old.sources.values():
                unused.retire()

    async def record_again(self) -> None:
        """For a ledger that has lost its last commits."""
        async with self._recording:
            await self._record(self.current)

    async def as_asked(self, rule_set: RuleSet, policy: str, instructions: str) -> Pipeline:
        """The policy's present rules, with the instructions under which the models answered."""
        pipeline = rule_set.pipeline(policy)
        if pipeline.policy and pipeline.policy.instructions != instructions:
            asked = pipeline.policy.model_copy(update={"instructions": instructions})
            pipeline = pipeline_of(rule_set.config, self._prompt, asked)
            await policies.register_pipelines(self._ledger, pipelines=[pipeline])
        return pipeline

    async def _samples(self, source: str | None) -> list[str]:
        return await sample_documents(self._ledger, self.current.config, source)

    async def _record(self, rule_set: RuleSet) -> None:
        every = [rule_set.no_policy, *rule_set.pipelines.values()]
        await policies.register_pipelines(self._ledger, pipelines=every)
        versions = {name: pipeline.version for name, pipeline in rule_set.pipelines.items()}
        sources = {
            name: {"timeout_s": source.timeout_s, "own_dsn": source.dsn is not None}
            for name, source in rule_set.config.sources.items()
        }
        await policies.record_run(
            self._ledger,
            run_id=rule_set.run_id,
            worker=self._worker_id,
            policies=orjson.dumps(versions).decode(),
            sources=orjson.dumps(sources).decode(),
        )
