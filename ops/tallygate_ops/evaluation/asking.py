"""Ask both models whatever a recording still lacks, and save each reply as it arrives."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import IO, NoReturn

import anyio

from tallygate_ops.evaluation.recording import Recording, Reply, digest
from tallygate_ops.operators.printable import one_line
from tallygate_worker.errors import Stopped
from tallygate_worker.health import Health
from tallygate_worker.models.asking import Asker
from tallygate_worker.models.settings import Model

_SILENCE_S = 60

Asking = tuple[str, int]
"""A task and its round."""


def unanswered(recording: Recording, model: str, tasks: Sequence[str]) -> list[Asking]:
    """Cases that show the models the same task share a reply, as they would share the cache."""
    return [
        (task, round)
        for round in range(recording.setup.repeat)
        for task in dict.fromkeys(tasks)
        if recording.find(model, task, round) is None
    ]


class _Outages(Health):
    """A worker waits out an outage for ever. Someone is waiting for this command."""

    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say
        self._since: dict[str, float] = {}

    def waiting(self, service: str, cause: str) -> None:
        if service not in self._since:
            self._since[service] = time.monotonic()
            self._say(f"Waiting for {service}: {cause}")
        self.waiting_for[service] = cause

    def resumed(self, service: str) -> None:
        if self._since.pop(service, None) is not None:
            self._say(f"The {service} answers again.")

    async def give_up_after(self, patience_s: float) -> NoReturn:
        while True:
            await anyio.sleep(0.1)
            for service, since in self._since.items():
                if time.monotonic() - since > patience_s:
                    raise Stopped(
                        f"The {service} has failed for {patience_s:g} s "
                        f"({one_line(self.waiting_for[service])}). The replies so far are saved: "
                        "once that is mended, run the same command again to resume."
                    )


async def ask(
    models: Sequence[Model],
    wanted: Sequence[Sequence[Asking]],
    recording: Recording,
    file: IO[bytes],
    *,
    patience_s: float,
    say: Callable[[str], None],
    advance: Callable[[], None],
) -> None:
    """`wanted` has a list for each model. Neither waits for the other."""
    outages = _Outages(say)
    answered: Counter[str] = Counter()

    async def work_through(asker: Asker, queue: Iterator[Asking]) -> None:
        for task, round in queue:
            request_id = f"eval {recording.setup.started_at} {digest(task)} {round}"
            reply = Reply.of(task, round, *await asker.ask(task, request_id))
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

    async def ask_one(asker: Asker, model: Model, askings: Sequence[Asking]) -> None:
        queue = iter(askings)
        async with asker.endpoint.caller, anyio.create_task_group() as serving:
            serving.start_soon(asker.endpoint.breaker.serve)
            serving.start_soon(report_silence, model)
            async with anyio.create_task_group() as callers:
                for _ in range(min(model.max_concurrency, len(askings))):
                    callers.start_soon(work_through, asker, queue)
            serving.cancel_scope.cancel()

    askers = [Asker(model, recording.setup.prompt, outages) for model in models]
    async with anyio.create_task_group() as watching:
        watching.start_soon(outages.give_up_after, patience_s)
        async with anyio.create_task_group() as both:
            for each in zip(askers, models, wanted, strict=True):
                both.start_soon(ask_one, *each)
        watching.cancel_scope.cancel()
