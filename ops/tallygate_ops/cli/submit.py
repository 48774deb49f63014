"""`tallygate submit`: publish a file of requests."""

import os
import sys
from collections import Counter
from contextlib import ExitStack
from typing import BinaryIO

import click

from tallygate import Client, Event, NoOutcome, Unavailable, UnreadableEvent
from tallygate_ops.cli.listing import progress_bar
from tallygate_ops.cli.options import json_option
from tallygate_ops.cli.shell import plain_errors, print_json, run
from tallygate_ops.submission import Checked, checked, send_and_wait
from tallygate_worker.config import Addresses
from tallygate_worker.errors import Stopped


@click.command()
@json_option
@click.argument("file", type=click.File("rb"))
@click.option("--wait", is_flag=True, help="Print each request's outcome, in the file's order.")
@click.option(
    "--timeout",
    "timeout_s",
    type=click.FloatRange(min=0, min_open=True),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="With --wait, give up when no outcome has come for this long.",
)
def submit(file: BinaryIO, as_json: bool, wait: bool, timeout_s: float) -> None:
    """Publish requests from a JSON or JSON Lines file, or - for standard input.

    If any request is invalid, none is sent. Submitting a file again is safe: a request is judged
    once. With --wait, a hold or a rejection is an outcome; a refusal or a timeout is a failure.
    """

    async def job(config: Addresses) -> bool:
        try:
            async with Client(config.kafka) as client:
                if wait:
                    return await _wait(client, requests, as_json, timeout_s)
                await _send(client, requests, as_json)
        except (NoOutcome, Unavailable, UnreadableEvent) as error:
            raise Stopped(str(error)) from None
        click.echo(f"Sent {_many(requests.count)} to {config.kafka.topics.requests}.", err=True)
        return True

    with plain_errors(), ExitStack() as stack:
        with progress_bar("Checking", os.fstat(file.fileno()).st_size) as move:
            requests = stack.enter_context(checked(file, file.name, lambda n: move(advance=n)))
        succeeded = run(Addresses, job)
    if not succeeded:
        raise SystemExit(1)


def _many(count: int) -> str:
    return "1 request" if count == 1 else f"{count:,} requests"


async def _send(client: Client, requests: Checked, as_json: bool) -> None:
    with progress_bar("Sending", requests.count, printing=as_json) as move:
        for chunk in requests.chunks():
            for each in await client.submit_all(chunk):
                if as_json:
                    fields = ("request_id", "request_hash", "partition", "offset")
                    print_json({name: getattr(each, name) for name in fields})
            move(advance=len(chunk))


async def _wait(client: Client, requests: Checked, as_json: bool, timeout_s: float) -> bool:
    types: Counter[str] = Counter()
    with progress_bar("Judging", requests.count, printing=True) as move:
        async for event in send_and_wait(client, requests, timeout_s=timeout_s):
            types[event.type] += 1
            sys.stdout.buffer.write((event.to_json() if as_json else _line(event)) + b"\n")
            sys.stdout.buffer.flush()
            move(advance=1)
    counts = ", ".join(f"{count:,} {name}" for name, count in sorted(types.items()))
    click.echo(f"{_many(requests.count)}: {counts}.", err=True)
    return not types["refused"]


def _line(event: Event) -> bytes:
    if event.type == "accepted":
        said = f"{event.value} {event.unit}"
    else:
        said = f"{event.reason}: {event.detail}"
    line = f"{event.request_id}  {event.type}  {said}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line).encode()
