"""Ask both models whatever a recording still lacks, and save each reply as it arrives."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import IO, NoReturn

import anyio

from tallygate_ops.evaluation.recording import Recording, Reply, digest
from tallygate_ops.operators.printable import one_line
from tallygate_worker.config.models import Model
from tallygate_worker.errors import Stopped
from tallygate_worker.models.asking import Asker
from tallygate_worker.models.calls import Call
from tallygate_worker.outages import Postponed
from tallygate_worker.telemetry.health import Health

_SILENCE_S = 60

TaskAndRound = tuple[str, int]


def unanswered(recording: Recording, model: str, tasks: Sequence[str]) -> list[TaskAndRound]:
    """Cases that show the models the same task share a reply, as they would share the cache."""
    return [
        (task, round)
        for round in range(recording.setup.repeat)
        for task in dict.fromkeys(tasks)
        if recording.find(model, task, round) is None
    ]


class _Outages(Health):
    """Tells the person at the terminal instead of a log."""

    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say

    def waiting(self, service: str, cause: str) -> None:
        if service not in self.waiting_for:
            self._say(f"Waiting for {service}: {cause}")
        self.waiting_for[service] = cause

    def resumed(self, service: str) -> None:
        if self.waiting_for.pop(service, None) is not None:
            self._say(f"The {service} answers again.")


async def ask(
    models: Sequence[Model],
    wanted: Sequence[Sequence[TaskAndRound]],
    recording: Recording,
    file: IO[bytes],
    patience_s: float,
    say: Callable[[str], None],
    advance: Callable[[], None],
) -> None:
    """`wanted` has a list for each model. Neither waits for the other."""
    outages = _Outages(say)
    answered: Counter[str] = Counter()

    async def work_through(asker: Asker, queue: Iterator[TaskAndRound]) -> None:
        for task, round in queue:
            request_id = f"eval {recording.setup.started_at} {digest(task)} {round}"
            calls: list[Call] = []
            try:
                answer = await asker.ask(task, request_id, calls)
            except Postponed as postponed:
                raise Stopped(
                    f"Gave up after {patience_s:g} s: {one_line(postponed.cause)}. The replies so "
                    "far are saved: once that is mended, run the same command again to resume."
                ) from None
            reply = Reply.of(task, round, answer, calls)
            file.write(reply.line())
            file.flush()
            recording.add(reply)
            answered[reply.model] += 1
            advance()

    async def report_silence(model: Model) -> NoReturn:
        """An endpoint that hangs counts as down only after several timeouts."""
        while True:
            before = answered[model.name]
            await anyio.sleep(_SILENCE_S)
            if answered[model.name] == before:
                say(f"No answer from {model.name} lately. Its timeout_s is {model.timeout_s:g}.")

    async def ask_one(asker: Asker, model: Model, todo: Sequence[TaskAndRound]) -> None:
        queue = iter(todo)
        async with asker.endpoint.caller, anyio.create_task_group() as serving:
            serving.start_soon(asker.breaker.serve)
            serving.start_soon(report_silence, model)
            async with anyio.create_task_group() as callers:
                for _ in range(min(model.max_concurrency, len(todo))):
                    callers.start_soon(work_through, asker, queue)
            serving.cancel_scope.cancel()

    async with anyio.create_task_group() as both:
        for model, todo in zip(models, wanted, strict=True):
            asker = Asker(model, recording.setup.prompt, outages, patience_s=patience_s)
            both.start_soon(ask_one, asker, model, todo)
