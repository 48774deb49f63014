"""Say on stderr what the stack is doing: bars on a terminal, plain lines anywhere else."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_LINE_INTERVAL_S = 20

_console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    TaskProgressColumn(),
    TimeElapsedColumn(),
    console=_console,
    transient=True,
    redirect_stdout=False,
    refresh_per_second=2,
    disable=not _console.is_terminal,
)
_bars_lock = threading.Lock()


@contextmanager
def step(description: str) -> Iterator[Callable[[float], None]]:
    """Show a step while its block lasts. Yields a function that takes the fraction done."""
    started = last_line = time.monotonic()

    def say(text: str) -> None:
        if not _console.is_terminal:
            _console.print(text)

    def report(fraction: float) -> None:
        nonlocal last_line
        fraction = min(fraction, 1)
        _bars.update(task, total=1, completed=fraction)
        if time.monotonic() - last_line >= _LINE_INTERVAL_S:
            last_line = time.monotonic()
            say(f"{description}: {fraction:.0%}")

    say(f"{description} ...")
    with _bars_lock:
        task = _bars.add_task(description, total=None)
        _bars.start()
    try:
        yield report
    finally:
        with _bars_lock:
            _bars.remove_task(task)
            if not _bars.tasks and _console.is_terminal:
                _bars.stop()
    _console.print(f"{description}: done in {time.monotonic() - started:.0f} s", style="dim")
