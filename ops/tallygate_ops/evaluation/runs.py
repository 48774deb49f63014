"""A run's folder. Nothing in a finished one is ever written again."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from tallygate_ops.evaluation.recording import Recording, Setup, read_recording
from tallygate_worker.errors import Stopped

RUNS = Path("eval-runs")
REPLIES = "replies.jsonl"
PAGE = "report.html"
REPORT = "report.json"
"""Written last, so it marks a finished run."""
_LOCK = ".lock"


def file_of(run: Path, name: str) -> Path:
    """Users may name a run's folder, or the one file of it that they kept."""
    return run / name if run.is_dir() else run


def unfinished_run(setup: Setup) -> Path | None:
    """A finished run is never taken up: its replies would hide a model that has drifted since."""
    for replies in sorted(RUNS.glob(f"*/{REPLIES}"), reverse=True):
        with suppress(Stopped):
            if not setup.differences(read_recording(replies, only_setup=True).setup):
                return None if replies.with_name(REPORT).exists() else replies.parent
    return None


def next_run() -> Path:
    numbers = [int(path.name) for path in RUNS.glob("*") if path.name.isdecimal()]
    return RUNS / f"{max(numbers, default=0) + 1:04}"


@contextmanager
def occupied(folder: Path) -> Iterator[None]:
    """Be the one writer of a folder that is empty or holds an unfinished run."""
    try:
        # Replies and reports quote the cases, which may be customers' text.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        names = {path.name for path in folder.iterdir()} - {_LOCK, f"{REPLIES}.partial"}
        if names and REPLIES not in names and REPORT not in names:
            raise Stopped(f"{folder} holds other files. Name a new folder with --out.")
        with filelock.FileLock(folder / _LOCK, timeout=0):
            if (folder / REPORT).exists():
                raise Stopped(
                    f"{folder} holds a finished run. Name a new folder with --out, or score it "
                    "again with --replies."
                )
            yield
    except filelock.Timeout:
        raise Stopped(f"Another `tallygate eval` is writing to {folder}.") from None
    except OSError as error:
        raise Stopped(f"Cannot write to {folder}: {error.strerror}.") from None


def resume_or_begin(folder: Path, setup: Setup) -> Recording:
    """Leaves a replies file that ends with a whole line."""
    path = folder / REPLIES
    found = read_recording(path) if path.exists() else Recording(setup)
    if changed := setup.differences(found.setup):
        raise Stopped(
            f"{folder} holds an unfinished run that differs in its {' and '.join(changed)}. "
            "Name a new folder with --out."
        )
    found.write(path)
    return found
