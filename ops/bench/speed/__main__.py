"""Run the named workloads, or all but `sweep`, and print each figure's median and range.

docs/performance.md describes them. All together take about 40 minutes on 2 cores, and need the
machine to themselves and 20 GB of temporary disk space. `sweep` tries each peer at four sizes.
"""

import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from speed import workloads
from speed.arena import Arena, open_arena
from speed.chart import bar_chart
from speed.contestants import PEERS, TALLYGATE
from speed.heat import WrongOutput
from speed.workloads import Figures

Runs = dict[str, Callable[[Arena], Figures]]

_ONCE = ("crash", "backlog", "sweep")


def _plan(backlog: int) -> dict[str, Runs]:
    everyone = [TALLYGATE, *(peer.contestant() for peer in PEERS)]
    # What a kill costs depends on the engine, not on the form of the judgment.
    engines = [each for each in everyone if "(a)" not in each.name]
    variants = {
        f"{peer.contestant().name}, {size}": replace(peer, concurrency=size).contestant()
        for peer in PEERS
        for size in (64, 256, 512, 1024)
    }

    def each(workload: Callable[..., Figures], title: str, *values: object) -> Runs:
        return {title.format(value): partial(_apply, workload, value) for value in values}

    return {
        "race": each(workloads.race, "{.name}", *everyone),
        "crash": each(workloads.crash, "{.name}", *engines),
        "long-tail": each(
            workloads.long_tail,
            "{0[0]} in flight, {0[1]} partitions",
            (1000, 1),
            (1000, 12),
            (500, 1),
        ),
        "latency": {"200 a second": workloads.latency},
        "rows": each(workloads.document_size, "{} rows", *workloads.ORDERS_BY_ROWS),
        "idle": {"after 500 requests": workloads.idle},
        "quota": {"100 calls a second": workloads.quota},
        "workers": each(workloads.workers, "{} workers", 1, 2, 4),
        "publisher": {"100,000 events": workloads.publisher},
        "commands": each(workloads.commands, "{:,} decisions", 10, 20_000),
        "backlog": each(workloads.backlog, "{:,} requests", backlog),
        "sweep": {name: partial(_apply, workloads.race, one) for name, one in variants.items()},
    }


def _apply(workload: Callable[..., Figures], value: object, arena: Arena) -> Figures:
    return workload(arena, value)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def _measure(arena: Arena, runs: Runs, rounds: int) -> dict[str, Figures]:
    """All take turns in each round, so that a slow minute of the machine is shared."""
    seen: dict[str, dict[str, list[float]]] = {title: defaultdict(list) for title in runs}
    for _ in range(rounds):
        for title, run in runs.items():
            for figure, value in run(arena).items():
                seen[title][figure].append(value)
    for title, figures in seen.items():
        click.echo(f"  {title}")
        for figure, values in figures.items():
            spread = f"  ({_number(min(values))} to {_number(max(values))})" * (rounds > 1)
            click.echo(f"    {figure:<42}{_number(statistics.median(values)):>10}{spread}")
    return {
        title: {figure: statistics.median(values) for figure, values in figures.items()}
        for title, figures in seen.items()
    }


def _compare(medians: dict[str, Figures], chart: Path | None) -> None:
    rates = {name: figures["a second"] for name, figures in medians.items()}
    for form in ("(a)", "(b)"):
        best = max((name for name in rates if form in name), key=rates.__getitem__)
        click.echo(f"  Tallygate ÷ {best}: {rates[TALLYGATE.name] / rates[best]:.2f}")
    if chart:
        chart.write_text(bar_chart(rates))


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(_plan(0))))
@click.option(
    "--rounds",
    default=3,
    type=click.IntRange(1),
    show_default=True,
    help=f"Runs of each workload, except {', '.join(_ONCE)}.",
)
@click.option(
    "--backlog",
    default=1_000_000,
    type=click.IntRange(10_000),
    show_default=True,
    help="Requests in `backlog`.",
)
@click.option("--chart", type=click.Path(path_type=Path), help="Draw the race in this SVG file.")
def main(names: tuple[str, ...], rounds: int, backlog: int, chart: Path | None) -> None:
    plan = _plan(backlog)
    with open_arena() as arena:
        arena.stock(workloads.ORDERS_BY_ROWS)
        try:
            workloads.race(arena, replace(TALLYGATE, orders=10_000))  # warms the JVM up
            for name in names or [name for name in plan if name != "sweep"]:
                click.echo(name)
                medians = _measure(arena, plan[name], 1 if name in _ONCE else rounds)
                if name == "race":
                    _compare(medians, chart)
        except WrongOutput as error:
            raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
