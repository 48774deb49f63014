"""One run: a load, three workers and a schedule of faults, and then the checker."""

import random
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from chaos import checker, load
from chaos.faults import Faults
from chaos.fleet import Fleet
from chaos.proxy import NotReached, Proxy
from harness.deployment import Deployment, eventually
from harness.troubles import add_troubled_source
from tallygate_ops.stack.ports import free_port

_FAULTS_AT_ONCE = 4
_TICK_S = 0.2
_MOST_TRIES = 150
# These cost much more than the others, or last, so a long run has only a few of each.
_RARE = {"rewind the group": 2, "add a partition": 3}
_ALONE = "rewind the group"


@dataclass
class Outcome:
    report: checker.Report
    faults: Counter
    not_done: list
    worker_errors: list
    seconds: float

    @property
    def passed(self):
        return not (self.report.violations or self.worker_errors or self.not_done)

    def __str__(self):
        lines = [f"{count:4} {name}" for name, count in sorted(self.faults.items())]
        lines += [f"never reached: {name}" for name in self.not_done]
        lines += [f"worker error: {error}" for error in self.worker_errors[:5]]
        lines.append(
            f"{self.faults.total()} faults of {len(self.faults)} kinds in {self.seconds:.0f} s"
        )
        return "\n".join([*lines, str(self.report)])


def schedule(names, how_many, chance):
    """Every kind comes once before any comes again."""
    chosen = []
    while len(chosen) < how_many:
        deck = [name for name in names if chosen.count(name) < _RARE.get(name, how_many)]
        chosen += chance.sample(deck, len(deck))
    return chosen[:how_many]


@contextmanager
def deployment_under_load(services, directory, environment=None):
    with Deployment(services, directory) as deployment:
        deployment.environment |= environment or {}
        deployment.settings["kafka"]["partitions"] = 3
        deployment.settings["policies"] = dict(load.POLICIES)
        deployment.settings["worker"] |= {
            "max_in_flight": 256,
            "log_level": "warning",
            "drain_s": 3,
        }
        for endpoint in deployment.endpoints:
            # A port that the kernel chose could go to some connection while the endpoint is away.
            endpoint.stop()
            endpoint.port = free_port()
            endpoint.start()
            endpoint.script, endpoint.calls = load.answer, _Count()
        deployment.settings["models"] = [e.settings(timeout_s=3) for e in deployment.endpoints]
        if environment:
            deployment.run("migrate")
        else:
            deployment.migrate()
        add_troubled_source(deployment, policies=["reports"])
        yield deployment


class _Count:
    """Takes the place of an endpoint's list of calls, which would grow too long."""

    def __init__(self):
        self.questions = set()

    def append(self, call):
        self.questions.add(hash(call.question))


class Run:
    """The seed fixes the load and the order of faults; the machine's timing does the rest.

    Faults are spread by the requests judged, not by the clock, so a slow machine only takes longer.
    """

    def __init__(self, services, directory, *, postgres, brokers=(), environment=None, say=None):
        self._place = services, directory, environment
        self._servers = postgres, brokers
        self._say = say or (lambda line: None)

    def __call__(self, *, seed, requests, faults, names=None, patience_s=90):
        """`names` limits the kinds of fault."""
        self._started_at = time.monotonic()
        with ExitStack() as stack:
            self._deployment = deployment = stack.enter_context(deployment_under_load(*self._place))
            proxy = stack.enter_context(Proxy(deployment))
            self._fleet = fleet = Fleet(deployment, 3)
            self._load = stream = load.Load(deployment, seed)
            self._faults = Faults(deployment, proxy, fleet, stream, *self._servers).by_name()
            threads = stack.enter_context(ThreadPoolExecutor(_FAULTS_AT_ONCE + 3))
            stop_replays, stop = threading.Event(), threading.Event()
            stack.callback(stop.set)
            stack.callback(stop_replays.set)
            supervisor = threads.submit(self._supervise, stop)
            # The first batch is empty, so a fault spent on publishing it would show nothing.
            eventually(lambda: stream.sql("select from batches where cleared > 0"))
            operators = [
                threads.submit(stream.keep_replaying, stop_replays, seed + n) for n in (1, 2)
            ]

            chance = random.Random(seed)
            planned = schedule(names or list(self._faults), faults, chance)
            done, not_done = self._drive(threads, planned, chance, requests, patience_s)
            stop_replays.set()
            for operator in operators:
                operator.result()
            if not stream.wait_until_settled(patience_s):
                not_done.append("the end of the backlog")
            stop.set()
            supervisor.result()
            with fleet.stopped():
                report = checker.check(
                    deployment.bootstrap_servers,
                    deployment.name,
                    documents=stream.documents,
                    records_sent=stream.records,
                    replays=(replays := stream.replays()),
                )
            report.counts["replays"] = replays.total()
            errors = fleet.crashes + fleet.errors()
        return Outcome(report, done, not_done, errors, time.monotonic() - self._started_at)

    def _supervise(self, stop):
        while not stop.wait(_TICK_S):
            self._fleet.supervise()

    def _drive(self, threads, planned, chance, requests, patience_s):
        """Feed the workers and start each fault in its turn, until there is enough of both."""
        gap = requests / (len(planned) + 1)
        waiting = deque((name, chance.random(), 0) for name in planned)
        running, done, not_done = {}, Counter(), []
        judged, moved_at = 0, time.monotonic()
        while waiting or running or self._load.requests < requests:
            time.sleep(_TICK_S)
            if (now_judged := len(self._deployment.first.calls.questions)) > judged:
                judged, moved_at = now_judged, time.monotonic()
            stalled = time.monotonic() - moved_at > patience_s
            if not running and (stalled or self._fleet.crashes):
                break
            for future in [future for future in running if future.done()]:
                name, seed, tries = running.pop(future)
                try:
                    future.result()
                except NotReached:
                    if tries < _MOST_TRIES:
                        waiting.insert(_FAULTS_AT_ONCE, (name, seed / 2, tries + 1))
                    else:
                        not_done.append(name)
                else:
                    done[name] += 1
                    seconds = time.monotonic() - self._started_at
                    self._say(f"{seconds:5.0f} s {judged:8,} judged {done.total():4} {name}")

            due_at = gap * (len(planned) - len(waiting) + 1)
            # Enough to reach the next fault soon, and otherwise a trickle for the traps to catch.
            # The 2% is for requests that reach no model.
            ahead = self._load.requests * 0.98 - judged
            hurry = self._load.requests < min(requests, due_at + 2 * gap) and ahead < 3000
            self._load.send(
                min(400, int(gap))
                if hurry or (not waiting and self._load.requests < requests)
                else 4
            )

            if waiting and judged >= 0.95 * due_at and not (stalled or self._fleet.crashes):
                names = [name for name, *_ in (waiting[0], *running.values())]
                if len(running) < (1 if _ALONE in names else _FAULTS_AT_ONCE):
                    name, seed, _ = fault = waiting.popleft()
                    running[threads.submit(self._faults[name], random.Random(seed))] = fault
        return done, not_done + [name for name, *_ in waiting]
