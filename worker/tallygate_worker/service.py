"""Run a worker: check what it rests on, start its loops, and drain them on a signal."""

import asyncio
import gc
import resource
import signal
from contextlib import AsyncExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path
from uuid import uuid4

import anyio
from anyio.abc import TaskGroup
from prometheus_client import disable_created_metrics

from tallygate._io import kafka_clients
from tallygate_worker.config import Config
from tallygate_worker.intake.loop import Intake, read_backlog
from tallygate_worker.judging import chores
from tallygate_worker.judging.attempt import Judge
from tallygate_worker.judging.reloading import follow_file
from tallygate_worker.judging.rules import Rules
from tallygate_worker.judging.scheduler import Scheduler
from tallygate_worker.kafka.topics import check_topics
from tallygate_worker.ledger import queue, workers
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.schema import check_server, require_migrated
from tallygate_worker.models.prompt_files import load_prompt
from tallygate_worker.outages import backoff
from tallygate_worker.publishing.divergence import compare_histories
from tallygate_worker.publishing.publisher import Publisher
from tallygate_worker.telemetry.gauges import Gauges
from tallygate_worker.telemetry.health import Health, serve_monitoring
from tallygate_worker.telemetry.logs import log
from tallygate_worker.telemetry.tracing import exporting_spans

_FLUSH_S = 5
_LEAVE_S = 2


async def run_worker(config: Config, path: Path | None) -> None:
    """Returns once drained after SIGTERM or SIGINT. Raises `Stopped`, perhaps in a group.

    `config` was read from `path`, whose policies and sources are read again when it changes.
    """
    config.require_judging()
    _tune_process()
    stop, hangup = asyncio.Event(), asyncio.Event()
    for number, event in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, hangup)):
        asyncio.get_running_loop().add_signal_handler(number, event.set)

    health = Health()
    async with AsyncExitStack() as stack:
        ledger = await stack.enter_async_context(Ledger(config.postgres, health))
        worker = _Worker(config, path, ledger, health)
        loops = await worker.judge.open(stack)
        # The gauges have a ledger of their own, which does not wait out an outage.
        impatient = await stack.enter_async_context(Ledger(config.postgres))
        gauges = Gauges(
            partial(queue.read_gauges, impatient), partial(read_backlog, impatient, config.kafka)
        )
        disable_created_metrics()  # type: ignore[no-untyped-call]
        stack.enter_context(exporting_spans())
        port = stack.enter_context(serve_monitoring(config.worker, health))
        prompt = worker.prompt.version()
        log.info("starting", worker=str(worker.id), http_port=port, prompt=prompt)
        try:
            async with anyio.create_task_group() as background:
                for loop in (*loops, worker.scheduler.serve, gauges.serve):
                    background.start_soon(loop)
                await worker.run_until(stop, hangup, background)
                background.cancel_scope.cancel()
        finally:
            if worker.has_started:
                with anyio.move_on_after(_LEAVE_S, shield=True):
                    await workers.leave(ledger, worker=worker.id)
    if not stop.is_set():
        raise RuntimeError("a loop was cancelled although no signal came")
    log.info("stopped")


def _tune_process() -> None:
    # Two sockets for each request in flight soon pass the usual soft limit of 1,024 files.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
    # Requests in flight outlive young collections, and the collector would scan them all again.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


class _Worker:
    def __init__(self, config: Config, path: Path | None, ledger: Ledger, health: Health) -> None:
        self.id = uuid4()
        self.has_started = False
        self._config = config
        self._path = path
        self._ledger = ledger
        self._health = health
        self._publisher = Publisher(ledger, config.kafka, self.id, health)
        self.prompt = load_prompt(config.worker.prompt_file)
        self._rules = Rules(config, self.prompt, ledger, self.id, health)
        self.judge = Judge(config, self.prompt, self._rules, ledger, health)
        self.scheduler = Scheduler(
            config.worker,
            self.judge,
            ledger,
            worker_id=self.id,
            health=health,
            on_event=self._publisher.wake,
        )

    async def run_until(self, stop: asyncio.Event, hangup: asyncio.Event, tasks: TaskGroup) -> None:
        async with anyio.create_task_group() as starting:

            async def start() -> None:
                await self._check()
                await self._rules.adopt(self._config, tasks)
                self.has_started = True
                starting.cancel_scope.cancel()

            starting.start_soon(start)
            await stop.wait()
            starting.cancel_scope.cancel()
        if stop.is_set():
            return

        config, ledger, health, scheduler = self._config, self._ledger, self._health, self.scheduler
        intake = Intake(ledger, config.kafka, scheduler, health, self._publisher.wake)
        async with anyio.create_task_group() as publishing:
            publishing.start_soon(self._publisher.run)
            async with anyio.create_task_group() as periodic:
                rules = self._rules
                periodic.start_soon(chores.beat, ledger, scheduler, rules, health, intake.wants)
                periodic.start_soon(follow_file, self._path, hangup, rules, tasks, health)
                periodic.start_soon(chores.expire_answers, ledger)
                periodic.start_soon(chores.evict_stopped_workers, ledger)
                async with anyio.create_task_group() as feeding:
                    feeding.start_soon(intake.run)
                    feeding.start_soon(scheduler.lease_waiting)
                    health.started = True
                    log.info("ready")
                    await stop.wait()
                    health.started = False
                    log.info("draining", in_flight=len(scheduler.in_flight))
                    feeding.cancel_scope.cancel()
                health.finished("intake")
                health.finished("judging")
                await self._drain()
                periodic.cancel_scope.cancel()
            self._publisher.finish()
            publishing.cancel_scope.deadline = anyio.current_time() + _FLUSH_S

    async def _check(self) -> None:
        """Nothing is read from a topic before it is known to belong to this ledger."""
        await require_migrated(self._ledger)
        warnings = await check_server(self._ledger)
        for failures in count(1):
            try:
                warnings += await check_topics(self._config.kafka)
                await compare_histories(self._ledger, self._config.kafka)
                break
            except kafka_clients.FAILURES as error:
                self._health.waiting("kafka", kafka_clients.cause_of(error))
                await anyio.sleep(backoff(failures, first_s=0.2, longest_s=2))
        self._health.resumed("kafka")
        for warning in dict.fromkeys(warnings):
            log.warning(warning)

    async def _drain(self) -> None:
        """Let the requests in flight finish. Those that cannot are left to the next worker."""
        with anyio.move_on_after(self._config.worker.drain_s):
            while self.scheduler.in_flight:  # noqa: ASYNC110
                await anyio.sleep(0.02)
