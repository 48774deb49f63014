"""Keep two stacks out of one folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import StackError


def try_lock(path: Path, held: ExitStack) -> bool:
    """Lock `path` until `held` closes or this process dies. False if someone else has it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        held.enter_context(FileLock(path, blocking=False, thread_local=False))
    except Timeout:
        return False
    except OSError as error:
        raise StackError(
            f"Cannot write to {path.parent}: {error.strerror}. Fix that or choose another folder."
        ) from error
    return True


@contextmanager
def occupy(directory: Path) -> Iterator[Path]:
    """Create `directory` if need be, and yield its absolute path for our use alone."""
    directory = directory.absolute()
    with ExitStack() as held:
        if not try_lock(directory / "stack.lock", held):
            raise StackError(
                f"{directory} is in use by another local stack. Stop it or choose another folder."
            )
        yield directory
