"""What the stack downloads or builds once and keeps."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from .directories import try_lock
from .parallel import pause
from .progress import step


@dataclass(frozen=True)
class CacheEntry:
    """A folder in the cache. Its name includes the version of what it holds.

    It counts only once it is marked complete, which is the last step of filling it. (Filling it
    elsewhere and renaming would break conda and Python environments, which record their path.)
    """

    name: str
    description: str
    system_wide: bool = False

    @property
    def path(self) -> Path:
        root = platformdirs.site_cache_path if self.system_wide else platformdirs.user_cache_path
        return root("tallygate") / self.name

    @property
    def log(self) -> Path:
        return self.path.with_name(f"{self.name}.log")

    @property
    def is_complete(self) -> bool:
        return (self.path / ".complete").exists()

    def ensure(self, fill: Callable[[Path], None], *, resume: bool = False) -> Path:
        """Return the folder, first calling `fill` with its path if nobody has completed it.

        What an interrupted `fill` left is removed, unless `fill` can `resume` from it.
        """
        if self.is_complete:
            return self.path
        with ExitStack() as held:
            lock = self.path.with_name(f"{self.name}.lock")
            if not try_lock(lock, held):
                with step(f"Waiting for {self.name}, which is being prepared elsewhere"):
                    while not try_lock(lock, held):
                        pause()
            if not self.is_complete:
                if not resume and self.path.exists():
                    shutil.rmtree(self.path)
                self.log.unlink(missing_ok=True)
                fill(self.path)
                (self.path / ".complete").touch()
        return self.path
