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
from tallygate_worker.config import Addresses, Config, Settings, load_settings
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


def run(job: Callable[[Addresses], Awaitable[T]]) -> T:
    """Run `job` with the addresses in the configuration, whatever else that holds."""
    return _run(job, Addresses)


def run_with_rules(job: Callable[[Config], Awaitable[T]]) -> T:
    """Run `job` with the whole configuration, which must be valid."""
    return _run(job, Config)


def _run(job: Callable[[Settings], Awaitable[T]], kind: type[Settings]) -> T:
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


def print_json(value: Any) -> None:
    """One line of JSON Lines, with numbers exact."""
    # JSON allows these controls unescaped, but a terminal would obey them.
    line = re.sub(rb"\xc2([\x80-\x9f])", lambda c: b"\\u%04x" % ord(c[1]), exact_json.dumps(value))
    sys.stdout.buffer.write(line + b"\n")
