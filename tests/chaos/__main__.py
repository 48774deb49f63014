"""`make chaos`, `make safeguards` and `make resume`. Each starts a cluster of its own."""

import asyncio
import gc
import os
import secrets
import shutil
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click
import uvloop

from chaos import resuming, safeguards
from chaos.run import Run
from tallygate_ops.stack import local_stack

say = partial(print, flush=True)


@contextmanager
def cluster():
    """Three brokers and Postgres. Their data and all logs are kept only if something fails."""
    directory = Path(tempfile.mkdtemp(prefix="tallygate-chaos-"))
    say(f"Data and logs: {directory}")
    # A run starts a hundred workers, which should not each compile every library.
    os.environ |= {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(directory / "bytecode"),
    }
    with local_stack(directory / "stack", models=False, brokers=3) as stack:
        services = {"bootstrap_servers": stack.kafka.bootstrap_servers, "dsn": stack.postgres.dsn}
        servers = {"postgres": stack.postgres, "brokers": stack.kafka.brokers}
        yield services, directory, servers
    shutil.rmtree(directory)


@click.group()
def main():
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    gc.set_threshold(100_000, 50, 100)  # The load and the checker keep millions of small objects.


@main.command()
@click.option("--seed", type=int, default=lambda: secrets.randbelow(10**6))
@click.option("--requests", default=200_000, show_default=True, help="At least this many.")
@click.option("--faults", default=200, show_default=True)
@click.option("--only", multiple=True, help="A kind of fault, as the summary names it.")
def run(seed, requests, faults, only):
    """Run a load through faults, and check the events."""
    say(f"Seed: {seed}")
    with cluster() as (services, directory, servers):
        outcome = Run(services, directory, **servers, say=say)(
            seed=seed, requests=requests, faults=faults, names=only
        )
        say(outcome)
        if not outcome.passed:
            sys.exit(1)


@main.command(name="safeguards")
@click.option("--only", multiple=True, type=click.Choice(list(safeguards.REMOVALS)))
def remove_safeguards(only):
    """Show that the checker fails when any one safeguard is taken out of a copy of the source."""
    with cluster() as (services, directory, servers):
        missed = False
        for name in only or safeguards.REMOVALS:
            found, outcome = safeguards.run_without(name, services, directory, **servers)
            say(f"\nWithout {name}: {'caught' if found else 'NOT CAUGHT'}\n{outcome}")
            missed |= not found
        if missed:
            sys.exit(1)


@main.command()
@click.option("--kills", default=5, show_default=True, help="For each size of fleet.")
def resume(kills):
    """Time the recovery from a SIGKILL of the publisher in the middle of a transaction."""
    with cluster() as (services, directory, _):
        for workers in (3, 1):
            times = resuming.measure(services, directory, workers=workers, kills=kills)
            for what, seconds in times.items():
                say(
                    f"{workers} workers, {what}: {', '.join(f'{s:.1f}' for s in sorted(seconds))} s"
                )
            if max(map(max, times.values())) > resuming.LIMIT_S:
                sys.exit(1)


main()
