"""What every command shares: its event loop, how it fails and how it prints JSON."""

import logging
import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import anyio
import click

from tallygate import exact_json
from tallygate._io import kafka_clients
from tallygate_ops.cli.options import config_path
from tallygate_worker.config import Settings, load_settings
from tallygate_worker.errors import Stopped

T = TypeVar("T")
STOPPED_DEV_CONFIG = "tallygate.stopped.toml"
"""The name of `dev`'s file between runs, so that tallygate.toml exists only once it is ready."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show a foreseen failure as one message and exit with 1."""
    try:
        yield
    except* Stopped as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        click.echo(f"Error: {error}", err=True)
        sys.exit(1)


def run(kind: type[Settings], job: Callable[[Settings], Awaitable[T]]) -> T:
    """Run `job` with a `Config`, which must all be valid, or with only the `Addresses` in it."""
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    with plain_errors():
        path = config_path()
        if path and not path.exists() and path.with_name(STOPPED_DEV_CONFIG).exists():
            raise Stopped(f"The stack in {path.parent} is stopped. Run `tallygate dev` again.")
        config = load_settings(kind, path)
        try:
            return anyio.run(job, config, backend_options={"use_uvloop": True})
        except* (kafka_clients.KafkaError, TimeoutError) as group:
            raise Stopped(
                f"Kafka at {config.kafka.bootstrap_servers} failed: "
                f"{kafka_clients.cause_of(group.exceptions[0])}. Check kafka.bootstrap_servers, "
                "or run `tallygate doctor`."
            ) from None


def print_json(*values: Any) -> None:
    """A line of JSON Lines for each value, with numbers exact."""
    for text in map(exact_json.dumps, values):
        # JSON allows these controls unescaped, but a terminal would obey them.
        line = re.sub(rb"\xc2([\x80-\x9f])", lambda c: b"\\u%04x" % ord(c[1]), text)
        sys.stdout.buffer.write(line + b"\n")
