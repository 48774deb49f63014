"""What the demo does and shows. Every verdict printed is an event that was read from Kafka."""

import subprocess
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

import anyio
import click
import httpx
from aiokafka import ConsumerRecord
from prometheus_client.parser import text_string_to_metric_families

from tallygate import Accepted, Client, Event, read_event
from tallygate_ops.event_topics import event_offsets, read_records
from tallygate_ops.operators.acting import Signature
from tallygate_ops.operators.history import Reading, load_history
from tallygate_ops.operators.printable import one_line
from tallygate_ops.operators.replay import replay
from tallygate_ops.set_up import last_words
from tallygate_worker.config import Config
from tallygate_worker.errors import Stopped
from tallygate_worker.gate.documents import Row
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.loading import add_document

_PATIENCE_S = 600


def _line(label: str, text: str) -> None:
    click.echo(f"   {label:<20}{one_line(text)}")


def _claim(reading: Reading) -> str:
    if reading.claim is None:
        return f"no claim ({reading.failure and reading.failure.reason})"
    if reading.recomputed is None:
        return "cannot answer"
    rows = " - ".join([" + ".join(reading.rows) or "no rows", *reading.minus_rows])
    return f"{reading.claim['value']} {reading.claim['unit']} from {rows}"


class Scenes:
    def __init__(self, config: Config, samples: dict[str, Any], *, recorded: bool) -> None:
        self._config = config
        self._samples = samples
        self._label = " (recorded)" if recorded else ""
        self._ledger = Ledger(config.postgres)
        self._client = Client(config.kafka)
        self._scenes = 0
        self._shown: list[Event] = []

    async def play(self, worker: subprocess.Popen[Any], log: Path) -> None:
        async with self._ledger, self._client, anyio.create_task_group() as group:
            group.start_soon(self._watch, worker, log)
            first = self._samples["first"]["request"]
            await self._load(first)
            await self._judge(self._samples["first"]["title"], first)
            await self._resend(first)
            await self._judge(
                "The first request comes again under a new id",
                first | {"request_id": f"{first['request_id']}-again"},
            )
            await self._hold_and_replay(self._samples["late"])
            await self._count_events()
            group.cancel_scope.cancel()

    @staticmethod
    async def _watch(worker: subprocess.Popen[Any], log: Path) -> NoReturn:
        while worker.poll() is None:  # noqa: ASYNC110
            await anyio.sleep(0.2)
        raise Stopped(f"The worker stopped:\n{last_words(log)}")

    def _title(self, text: str) -> None:
        self._scenes += 1
        click.secho(f"\n{self._scenes}. {text}", bold=True)

    async def _load(self, request: dict[str, Any]) -> None:
        name, unit = request["document_id"], request["unit"]
        rows = [Row._make([*row, unit]) for row in self._samples["documents"][name]]
        await add_document(self._ledger, document_id=name, rows=rows)

    async def _judge(self, title: str, request: dict[str, Any]) -> None:
        self._title(title)
        _line("request", f"{request['request_id']}: {request['question']}")
        if "context" in request:
            _line("customer", f'"{request["context"]}"')
        receipt = await self._client.submit(request)
        await self._show(await self._client.outcome(receipt, timeout_s=_PATIENCE_S))

    async def _show(self, event: Event) -> None:
        self._shown.append(event)
        step = (await load_history(self._ledger, event.request_id or "")).steps[-1]
        for number, (row_id, description, amount, unit) in enumerate(step.rows):
            _line("" if number else "rows", f"{row_id:<11}{amount:>8} {unit}  {description}")
        for reading in step.readings:
            _line(reading.model + self._label, _claim(reading))
        computed = {each.model: each.recomputed for each in step.readings if each.recomputed}
        if len(set(computed.values())) == 1:
            _line("code computed", next(iter(computed.values())))
        elif computed:
            _line("code computed", ", ".join(f"{v} for {m}'s rows" for m, v in computed.items()))
        if isinstance(event, Accepted):
            verdict = click.style(f"ACCEPTED {event.value} {event.unit}", fg="green", bold=True)
        else:
            verdict = click.style(f"{event.type.upper()} {event.reason}", fg="yellow", bold=True)
            verdict += f"\n{'':<23}{one_line(event.detail)}"
        click.echo(f"   {'verdict':<20}{verdict}")

    async def _counters(self) -> Counter[str]:
        async with httpx.AsyncClient(trust_env=False) as http:
            page = await http.get(f"http://127.0.0.1:{self._config.worker.http_port}/metrics")
        counters: Counter[str] = Counter()
        for family in text_string_to_metric_families(page.text):
            for sample in family.samples:
                if sample.name == "tallygate_records_total":
                    counters[sample.labels["outcome"]] += int(sample.value)
                elif sample.name.endswith("_total"):
                    counters[family.name] += int(sample.value)
        return counters

    async def _resend(self, request: dict[str, Any]) -> None:
        self._title("The first request is sent a second time")
        before = await self._counters()
        await self._client.submit(request)
        with anyio.fail_after(_PATIENCE_S):
            while not (more := await self._counters() - before)["duplicate"]:  # noqa: ASYNC110
                await anyio.sleep(0.1)
        calls, decisions = more["tallygate_model_calls"], more["tallygate_decisions"]
        _line("verdict", f"DUPLICATE: {calls} model calls, {decisions} new decisions")

    async def _hold_and_replay(self, scene: dict[str, Any]) -> None:
        request_id = scene["request"]["request_id"]
        await self._judge(scene["title"], scene["request"])
        self._title(f"The rows arrive, and an operator runs: tallygate holds replay {request_id}")
        await self._load(scene["request"])
        await replay(self._ledger, [request_id], Signature("demo", "tallygate demo"))
        with anyio.fail_after(_PATIENCE_S):
            while len(events := await self._events()) == len(self._shown):  # noqa: ASYNC110
                await anyio.sleep(0.5)
        await self._show(max(events, key=lambda event: event.decided_at))

    async def _events(self) -> list[Event]:
        events: list[Event] = []

        async def take(records: list[ConsumerRecord]) -> None:
            events.extend(read_event(record.value) for record in records)

        await read_records(self._config.kafka, await event_offsets(self._config.kafka), take)
        return events

    async def _count_events(self) -> None:
        events = await self._events()
        if sorted(e.event_id for e in events) != sorted({e.event_id for e in self._shown}):
            raise Stopped("The topics do not hold exactly one event for each verdict above.")
        kinds = ", ".join(
            f"{n} {kind}" for kind, n in Counter(e.type for e in events).most_common()
        )
        click.echo(f"\nThe topics hold one event for each verdict: {kinds}.")
