"""Child processes that never outlive this one.

Each child joins a new process group whose first member, the guard, is a shell reading a pipe that
only this process can write to. However this process ends, the kernel closes the pipe, and the guard
ends the group. Unlike Linux's parent-death signal, that covers grandchildren, and does not fire
when the thread that started the child ends.
"""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from .errors import StackError
from .parallel import pause

Command = Sequence[str | Path]

_GUARD = 'trap "" HUP INT QUIT TERM; read _; kill -s "$1" 0; sleep 1; kill -s KILL 0'
_READY_TIMEOUT_S = 180
_LOG_LINES_SHOWN = 12


def environment_without(*prefixes: str) -> dict[str, str]:
    """This process's variables, except those whose name in upper case starts with a prefix."""
    return {key: value for key, value in os.environ.items() if not key.upper().startswith(prefixes)}


@contextmanager
def spawn(
    command: Command,
    *,
    stop_signal: signal.Signals = signal.SIGTERM,
    stop_timeout_s: float = 10,
    **options: Any,
) -> Iterator[subprocess.Popen[Any]]:
    """Run `command` for as long as the block lasts. `options` go to `subprocess.Popen`.

    On leaving, the child gets `stop_signal`; after `stop_timeout_s` it is killed, with all that it
    started. If this process dies instead, the same happens with a timeout of one second. Ctrl-C in
    the terminal reaches only this process, so children stop in the order that it chooses.
    """
    options.setdefault("stdin", subprocess.DEVNULL)
    with ExitStack() as cleanup:
        guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "tallygate-guard", stop_signal.name.removeprefix("SIG")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        cleanup.enter_context(guard)
        cleanup.callback(os.killpg, guard.pid, signal.SIGKILL)
        child = subprocess.Popen(command, process_group=guard.pid, **options)
        cleanup.enter_context(child)
        cleanup.callback(_kill_tree, child)
        try:
            yield child
        finally:
            child.send_signal(stop_signal)
            with suppress(subprocess.TimeoutExpired):
                child.wait(stop_timeout_s)


def _kill_tree(child: subprocess.Popen[Any]) -> None:
    """Kill the child and its descendants, even those that left its group (Postgres's do)."""
    child.send_signal(signal.SIGSTOP)  # so that it starts no more while they are listed
    if child.poll() is not None:
        return
    descendants = psutil.Process(child.pid).children(recursive=True)
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    child.kill()
    child.wait()
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.005)


@contextmanager
def spawn_logged(command: Command, log: Path, **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """Like `spawn`, with all that the child prints appended to `log`."""
    with (
        log.open("ab") as output,
        spawn(command, stdout=output, stderr=subprocess.STDOUT, **options) as child,
    ):
        yield child


def _failure(what_happened: str, log: Path) -> StackError:
    lines = log.read_text(errors="replace").strip().splitlines()[-_LOG_LINES_SHOWN:]
    quoted = "".join(f"\n  {line}" for line in lines)
    return StackError(f"{what_happened}. Fix the cause and run again. {log} ends with:{quoted}")


def run(
    command: Command,
    *,
    purpose: str,
    log: Path,
    meanwhile: Callable[[], None] = lambda: None,
    **options: Any,
) -> None:
    """Run `command` to its end. `purpose` completes "Could not ..." if it fails."""
    with spawn_logged(command, log, stop_timeout_s=0, **options) as child:
        while child.poll() is None:
            meanwhile()
            pause()
    if child.returncode != 0:
        program = Path(command[0]).name
        raise _failure(f"Could not {purpose}: {program} exited with {child.returncode}", log)


class Server(AbstractContextManager["Server"]):
    """A server that can be killed and started again, and stops when its block ends.

    It is ready once it has logged `ready_text`. `options` go to `spawn`.
    """

    def __init__(
        self, name: str, command: Command, *, log: Path, ready_text: str, **options: Any
    ) -> None:
        self.name = name
        self.log = log
        self._command = command
        self._ready_text = ready_text.encode()
        self._options = options
        self._lifetime = ExitStack()
        self._child: subprocess.Popen[Any] | None = None

    def __exit__(self, *_: object) -> None:
        self._lifetime.close()

    @property
    def pid(self) -> int | None:
        """The process id, or None while the server is down."""
        return self._child.pid if self._child and self._child.poll() is None else None

    def start(self) -> None:
        """Start the server, unless it is running, and wait until it is ready."""
        if self.pid is not None:
            return
        self._lifetime.close()
        self.log.touch()
        earlier_runs = self.log.stat().st_size
        self._child = self._lifetime.enter_context(
            spawn_logged(self._command, self.log, **self._options)
        )
        self._wait_until(lambda: self._ready_text in self._logged_since(earlier_runs))

    def kill(self) -> None:
        """SIGKILL the server and all its processes, and wait until they are gone."""
        if self._child is not None:
            _kill_tree(self._child)

    def failure(self, what_happened: str) -> StackError:
        """An error that quotes the end of the server's log."""
        return _failure(f"{self.name} {what_happened}", self.log)

    def _logged_since(self, offset: int) -> bytes:
        with self.log.open("rb") as log:
            log.seek(offset)
            return log.read()

    def _wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _READY_TIMEOUT_S
        while not is_ready():
            if self.pid is None:
                raise self.failure("exited while starting")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {_READY_TIMEOUT_S} s")
            pause()
