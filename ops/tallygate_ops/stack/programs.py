"""Find installed programs, or get missing ones from conda-forge."""

import re
import shutil
import subprocess
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .cache import CacheEntry
from .errors import StackError
from .processes import Command, run
from .progress import step


@dataclass(frozen=True)
class Program:
    """A program that the stack needs. `find_installed` returns a usable copy, if there is one."""

    title: str
    executable: str
    find_installed: Callable[[], Path | None]
    debian_package: str
    conda_packages: tuple[str, ...]
    conda_size: str
    system_wide: bool = False

    @property
    def _environment(self) -> CacheEntry:
        return CacheEntry(
            f"conda-{self.executable}",
            f"{self.title} from conda-forge ({self.conda_size})",
            system_wide=self.system_wide,
        )

    def planned_downloads(self) -> list[str]:
        """Raises StackError if the program is missing and cannot be fetched."""
        if self._environment.is_complete or self.find_installed():
            return []
        self._conda()
        return [self._environment.description]

    def locate(self) -> Path:
        # A fetched copy wins over one installed later, which may not read the data that it wrote.
        if not self._environment.is_complete and (installed := self.find_installed()):
            return installed
        return self._environment.ensure(self._install) / "bin" / self.executable

    def _conda(self) -> Path:
        conda = on_path("micromamba") or on_path("mamba") or on_path("conda")
        if conda is None:
            raise StackError(
                f"{self.title} is needed: install it (on Debian or Ubuntu, `apt install "
                f"{self.debian_package}`), or install micromamba and Tallygate will fetch it."
            )
        return conda

    def _install(self, prefix: Path) -> None:
        command: Command = [
            *(self._conda(), "create", "--yes", "--prefix", prefix),
            *("--override-channels", "--channel", "conda-forge", *self.conda_packages),
        ]
        if self.system_wide:
            prefix.parent.chmod(0o755)  # whatever the umask was when we made it
        with step(f"Installing {self._environment.description}"):
            run(command, purpose=f"install {self.title}", log=self._environment.log, umask=0o022)


def on_path(name: str) -> Path | None:
    found = shutil.which(name)
    return Path(found).absolute() if found else None


def first_usable(
    candidates: Iterable[Path | None], minimum: tuple[int, ...], **options: Any
) -> Path | None:
    """The first that runs, and reports at least the `minimum` version."""
    for program in filter(None, candidates):
        with suppress(OSError, subprocess.CalledProcessError):
            output = subprocess.check_output(
                [program, "--version"], stderr=subprocess.DEVNULL, text=True, **options
            )
            version = re.search(r"[0-9]+(\.[0-9]+)*", output)
            if version and tuple(map(int, version[0].split("."))) >= minimum:
                return program
    return None
