"""Each function runs one workload once, and gives its figures by name."""

import subprocess
import threading
import time
from statistics import fmean, quantiles

import psutil

from speed import orders
from speed.arena import Arena
from speed.contestants import TALLYGATE
from speed.endpoints import Script
from speed.heat import Contestant, Heat, open_heat

Figures = dict[str, float]

ORDERS_BY_ROWS = {10: 30_000, 100: 4000, 1000: 1000}
"""What the source must hold."""

_LONG_TAIL = Script(median_s=0.2, p99_s=3)
_QUOTA = 100


def _start_ready(heat: Heat, workers: int = 1) -> None:
    for _ in range(workers):
        heat.start()
    while heat.log_path.read_text().count('"assigned"') < workers:
        heat.require_running()
        time.sleep(0.05)
    time.sleep(1)  # for the last rebalance, and the publisher's start


def _drain(heat: Heat, count: int) -> Figures:
    """Work off a backlog. The first fifth, with the start-up, does not count."""
    heat.send(count)
    heat.start()
    heat.read_until(count // 5)
    warm, before = len(heat.arrivals), heat.cpu_s()
    heat.read_until(count)
    after = heat.cpu_s()
    heat.finish()
    spent = {f"µs in {who}": (after[who] - before[who]) * 1e6 / (count - warm) for who in after}
    return {"a second": heat.rate(), **spent}


def race(arena: Arena, contestant: Contestant) -> Figures:
    with open_heat(arena, contestant, Script()) as heat:
        return _drain(heat, contestant.orders)


def crash(arena: Arena, contestant: Contestant) -> Figures:
    """SIGKILL at two fifths of the way, and a new process at once."""
    with open_heat(arena, contestant, Script()) as heat:
        heat.send(contestant.orders)
        heat.start()
        heat.read_until(heat.sent * 2 // 5)
        time.sleep(0.3)  # or the kill would always come just after a commit
        heat.processes.pop().kill()
        heat.start()
        heat.read_until(heat.sent)
        ours = contestant.name == TALLYGATE.name
        return {"requests": heat.sent, **(heat.require_exactly_once() if ours else heat.faults())}


def long_tail(arena: Arena, size: tuple[int, int]) -> Figures:
    in_flight, parts = size
    with open_heat(arena, TALLYGATE, _LONG_TAIL, partitions=parts, in_flight=in_flight) as heat:
        heat.send(24 * in_flight)
        heat.start()
        heat.read_until(21 * in_flight)
        # While slow calls are still gathering, the rate is above what can last.
        rate = heat.rate(start=0.35)
        heat.finish()
    ideal = in_flight / fmean(map(_LONG_TAIL.slower_s, range(heat.sent)))
    return {"a second": rate, "% of the ideal": 100 * rate / ideal}


def latency(arena: Arena) -> Figures:
    script, per_second, count = Script(median_s=0.2, p99_s=0.6), 200, 2000
    sent_at: list[float] = []
    with open_heat(arena, TALLYGATE, script) as heat:

        def send_steadily(start: float) -> None:
            for order in range(count):
                time.sleep(max(0, start + order / per_second - time.monotonic()))
                sent_at.append(time.monotonic())
                heat.send(1, flush=False)

        _start_ready(heat)
        sender = threading.Thread(target=send_steadily, args=[time.monotonic()])
        sender.start()
        while sender.is_alive() or time.monotonic() < sent_at[-1] + 2:
            heat.read(0.1, most=1)
        heat.finish()
    extra_ms = [
        1000 * (at - sent_at[order] - script.slower_s(order))
        for order, at in heat.arrivals
        if order >= 2 * per_second
    ]
    percentiles = quantiles(extra_ms, n=100)
    return {"p50 ms": percentiles[49], "p99 ms": percentiles[98]}


def backlog(arena: Arena, count: int) -> Figures:
    arena.stock(ORDERS_BY_ROWS | {10: max(count, ORDERS_BY_ROWS[10])})
    with open_heat(arena, TALLYGATE, Script(), in_flight=1000) as heat:
        heat.send(count)
        [(wal_before,)] = arena.fetch("wal_position")
        worker = psutil.Process(heat.start().pid)
        peaks = [0] * 11
        queues = [0]

        def watch() -> None:
            tenth = 10 * len(heat.arrivals) // count
            if not peaks[tenth]:
                sizes = dict(arena.fetch("table_bytes", heat.name))
                queues.append(sizes["pending"] + sizes["outbox"])
            peaks[tenth] = max(peaks[tenth], worker.memory_info().rss)

        heat.finish(watch)
        [(wal_after,)] = arena.fetch("wal_position")
        sizes = dict(arena.fetch("table_bytes", heat.name))
    first, last = heat.rate(0.005, 0.1), heat.rate(0.9, 1)
    return {
        "a second, first tenth": first,
        "a second, last tenth": last,
        "% of the first": 100 * last / first,
        "MB resident, first tenth": peaks[0] / 1e6,
        "MB resident, at most": max(peaks) / 1e6,
        "MB of pending and outbox, by halfway": max(queues[:7]) / 1e6,
        "MB of pending and outbox, at most": max(queues) / 1e6,
        "bytes of WAL each": float(wal_after - wal_before) / count,
        **{
            f"bytes each in {name}": size / count
            for name, size in sizes.items()
            if size > 20 * count
        },
    }


def document_size(arena: Arena, rows: int) -> Figures:
    with open_heat(arena, TALLYGATE, Script(rows=rows)) as heat:
        return _drain(heat, min(ORDERS_BY_ROWS[rows], 10_000))


def idle(arena: Arena) -> Figures:
    with open_heat(arena, TALLYGATE, Script()) as heat:
        heat.send(500)
        heat.start()
        heat.finish()
        time.sleep(3)
        before = heat.cpu_s()
        time.sleep(seconds := 10)
        after = heat.cpu_s()
    return {f"% of a core in {who}": (after[who] - before[who]) * 100 / seconds for who in after}


def quota(arena: Arena) -> Figures:
    """The worker is not told the quota: it has only the 429s to go by."""
    with open_heat(arena, TALLYGATE, Script(median_s=0.2, p99_s=0.6, quota=_QUOTA)) as heat:
        heat.send(20 * _QUOTA)
        heat.start()
        heat.finish()
        throttled = heat.endpoints.calls("throttled")
    return {
        "% of the quota": 100 * heat.rate(0.2, 0.95) / _QUOTA,
        "429s each": throttled / heat.sent,
    }


def workers(arena: Arena, count: int) -> Figures:
    with open_heat(arena, TALLYGATE, Script(median_s=1, p99_s=2), in_flight=100) as heat:
        _start_ready(heat, count)
        heat.send(1000 * count)
        heat.finish()
    return {"a second": heat.rate(0.25, 0.85)}


def publisher(arena: Arena) -> Figures:
    """Events are put straight into the outbox, as if many workers had decided them."""
    with open_heat(arena, TALLYGATE, Script()) as heat:
        heat.sent = 100_000
        arena.queue_events(heat.name, [orders.event(order, 10) for order in range(heat.sent)])
        heat.start()
        heat.read_until(heat.sent)
        heat.require_exactly_once()
    return {"a second": heat.rate()}


def commands(arena: Arena, decisions: int) -> Figures:
    """Seconds from the start of each process to its end, or to a worker's first event."""
    with open_heat(arena, TALLYGATE, Script()) as heat:
        heat.send(decisions)
        started = time.monotonic()
        worker = heat.start()
        heat.read_until(1)
        seconds = {"worker, to its first event": time.monotonic() - started}
        heat.finish()
        started = time.monotonic()
        worker.terminate()
        worker.wait()
        seconds["worker, to stop"] = time.monotonic() - started
        for command in ("--help", "migrate", "doctor", "holds list", "decisions", "audit"):
            arguments = [*TALLYGATE.command[:-1], *command.split(), "--config", heat.config_path]
            started = time.monotonic()
            subprocess.run(arguments, check=True, capture_output=True)
            seconds[command] = time.monotonic() - started
    return seconds
