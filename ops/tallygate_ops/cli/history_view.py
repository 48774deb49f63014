"""Lay out one request's history for a terminal, or as JSON."""

import textwrap
from typing import Any

import click

from tallygate import Accepted, Request, exact_json
from tallygate_ops.cli.listing import cell, print_table
from tallygate_ops.cli.operating import say
from tallygate_ops.operators.history import Reading, RequestHistory, Step, marks
from tallygate_ops.operators.printable import one_line, printable
from tallygate_ops.operators.transcripts import Transcript


def _heading(text: str) -> None:
    click.secho(f"\n{one_line(text)}", bold=True)


def _quote(text: str) -> None:
    """The bar keeps a customer's lines from passing for ours."""
    click.echo(textwrap.indent(printable(text), "  | ", lambda _: True))


def _print_request(request: Request) -> None:
    _heading("Question")
    _quote(request.question)
    if request.context:
        _heading("Context")
        _quote(request.context)
    shown = {"request_id", "policy", "document_id", "question", "context", "unit", "operation"}
    terms = request.model_dump(exclude=shown, exclude_defaults=True)
    click.echo(f"\nA {request.operation} in {one_line(request.unit)}")
    for name, value in terms.items():
        say(f"{name}: {exact_json.dumps(value).decode()}")


def _claim_cells(reading: Reading) -> tuple[object, ...]:
    if (claim := reading.claim) is None:
        return reading.model, "-", "", "", "", "-", reading.failure and reading.failure.reason
    return (
        reading.model,
        claim["value"],
        claim["unit"],
        claim["basis"],
        claim["confidence"],
        reading.recomputed or "-",
        "; ".join(reading.faults),
    )


def _print_rows(history: RequestHistory, step: Step) -> None:
    names = [reading.model for reading in step.readings]
    choices = [reading.marks() for reading in step.readings]
    final = history.steps[-1].event
    if isinstance(final, Accepted):
        names.append("accepted")
        choices.append(marks(final.rows, final.minus_rows))
    lines = []
    for row_id, description, amount, unit in step.rows:
        chosen = [choice.get(row_id, "") for choice in choices]
        differs = "!" if len(set(chosen[: len(step.readings)])) > 1 else ""
        paid = history.spent.get(row_id, history.request_id)
        spent = "" if paid == history.request_id else f"[already paid {paid}] "
        lines.append((differs, *chosen, row_id, amount, unit, spent + description))
    _heading(f"Rows at attempt {step.event.attempt} (+ counted, - subtracted, ! the models differ)")
    print_table(["", *names, "row", ">amount", "unit", "description"], lines)


def print_history(history: RequestHistory) -> None:
    click.secho(one_line(f"{history.request_id} {history.standing()}"), bold=True)
    paused = " (paused)" if history.paused else ""
    say(f"Policy {history.stored.policy}{paused}, document {history.stored.document_id}")
    if history.request:
        _print_request(history.request)
    elif history.stored.erased_at:
        click.echo(f"\nIts text and evidence were erased at {cell(history.stored.erased_at)} UTC.")
    else:
        click.echo("\nIt was recovered from the topics, which hold no text or evidence.")
    if (judged := history.judged) and judged.rows:
        _print_rows(history, judged)

    for step in history.steps:
        event = step.event
        if isinstance(event, Accepted):
            outcome = f"accepted, {event.value} {event.unit}"
            detail = f"Decided by {event.decided_by}."
        else:
            outcome, detail = f"{event.type}, {event.reason}", event.detail
        _heading(f"Attempt {event.attempt}: {outcome}")
        click.echo(f"{cell(event.decided_at)} UTC, pipeline {event.pipeline_version or 'none'}")
        say(detail)
        if step.readings:
            headings = ["model", ">claimed", "unit", "basis", "confidence", ">recomputed", ""]
            print_table(headings, map(_claim_cells, step.readings))

    if history.actions:
        _heading("Actions")
        rows = [
            (a.acted_at, a.operator, a.label, a.attempt, a.summary(), a.note)
            for a in history.actions
        ]
        print_table(["when (UTC)", "operator", "action", ">attempt", "details", "note"], rows)


def print_transcripts(
    history: RequestHistory, transcripts: list[Transcript], *, prompts: bool, replies: bool
) -> None:
    if not transcripts and history.state == "pending":
        click.echo("\nPrompts and replies are shown once an attempt is decided.")
    elif not transcripts:
        click.echo("\nThere are no prompts or replies: no model was asked, or they were erased.")
    for transcript in transcripts:
        attempt = f"Attempt {transcript.attempt}"
        if prompts:
            _heading(f"{attempt}: system prompt")
            _quote(transcript.system)
            _heading(f"{attempt}: task")
            _quote(transcript.task)
        for exchange in transcript.exchanges:
            if prompts:
                _heading(f"{attempt}: settings of {exchange.model}")
                _quote(exact_json.dumps(exchange.settings).decode())
            if replies and not exchange.calls:
                _heading(f"{attempt}: the answer of {exchange.model} came from the cache")
            for call in exchange.calls if replies else ():
                _heading(f"{attempt}: reply of {exchange.model}")
                say(
                    f"HTTP {call.status} in {call.latency_ms} ms from {call.model} "
                    f"({call.fingerprint or 'no fingerprint'}): {call.result or call.outcome}"
                )
                _quote(call.reply)


def history_json(history: RequestHistory) -> dict[str, Any]:
    return {
        "request_id": history.request_id,
        "state": history.state,
        "attempt": history.attempt,
        "waits_for": history.waits_for,
        "policy": history.stored.policy,
        "document_id": history.stored.document_id,
        "received_at": history.stored.received_at,
        "erased_at": history.stored.erased_at,
        "request": history.request and history.request.model_dump(exclude_none=True),
        "spent_rows": history.spent,
        "decisions": [
            {
                "event": exact_json.loads(step.event.to_json().decode()),
                "rows": [row._asdict() for row in step.rows],
                "answers": step.readings,
            }
            for step in history.steps
        ],
        "actions": history.actions,
    }
