"""Run blocking jobs side by side, and give them all up when one fails or the user interrupts.

A thread cannot be cancelled from outside. So the stack does all long work in child processes, and
its threads only ever wait in `pause`, which is where a job learns that it has been given up.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")

_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_POLL_INTERVAL_S = 0.05
_given_up: ContextVar[threading.Event | None] = ContextVar("given_up", default=None)


class GivenUp(BaseException):
    """Unwinds a job whose result is no longer wanted."""


def pause() -> None:
    """Sleep between two polls."""
    time.sleep(_POLL_INTERVAL_S)
    given_up = _given_up.get()
    if given_up is not None and given_up.is_set():
        raise GivenUp


def in_parallel(*jobs: Callable[[], T]) -> list[T]:
    """Return the jobs' results in order, or raise the first failure. No job outlives the call."""
    given_up = _given_up.get() or threading.Event()
    with ThreadPoolExecutor(len(jobs), initializer=_given_up.set, initargs=(given_up,)) as pool:
        try:
            futures = [pool.submit(job) for job in jobs]
            if wait(futures, return_when=FIRST_EXCEPTION).not_done:
                given_up.set()
        except BaseException:
            given_up.set()
            raise
    # Nested calls share the event, so the cause may arrive later than a job that it cut short.
    for future in futures:
        if isinstance(failure := future.exception(), Exception):
            raise failure
    return [future.result() for future in futures]


def usable_cores() -> int:
    """The physical cores that jobs can keep busy, within CPU affinity and a container's quota."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if sys.platform == "linux":
        limits.append(len(os.sched_getaffinity(0)))
    if _CONTAINER_QUOTA.exists():
        quota, period = _CONTAINER_QUOTA.read_text().split()
        if quota != "max":
            limits.append(int(quota) // int(period))
    return max(1, min(limits))
