"""Models' weights, downloaded from their publishers and quantised once."""

import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .cache import CacheEntry
from .parallel import in_parallel
from .pip import run_pip
from .processes import Command, run
from .progress import step

# Only this step needs these, so they are not dependencies of Tallygate.
_TOOL_PACKAGES = ("gguf==0.19.0", "huggingface_hub==2.9.0")
_TOOLS = CacheEntry(
    f"weight-tools-1-{sys.implementation.cache_tag}",
    "Python packages that fetch and convert the weights (30 MB)",
)
_DOWNLOAD = """
import sys, huggingface_hub
repository, revision, folder = sys.argv[1:]
huggingface_hub.snapshot_download(
    repository, revision=revision, local_dir=folder,
    allow_patterns=["*.safetensors", "*.json", "*.jinja"],
)
"""


@dataclass(frozen=True)
class Weights:
    """A checkpoint on huggingface.co. `pre_tokenizer` tells llama.cpp how it splits text."""

    repository: str
    revision: str
    pre_tokenizer: str
    download_gb: float
    kept_gb: float

    @property
    def name(self) -> str:
        return self.repository.partition("/")[2].lower()

    @property
    def entry(self) -> CacheEntry:
        return CacheEntry(
            f"{self.name}-{self.revision[:8]}-q4_0",
            f"{self.repository} from huggingface.co "
            f"({self.download_gb} GB, of which {self.kept_gb} GB is kept)",
        )

    def _gguf_file(self) -> Path:
        return self.entry.ensure(self._prepare, resume=True) / "model.gguf"

    def _prepare(self, folder: Path) -> None:
        checkpoint, output = folder / "checkpoint", folder / "model.gguf"
        draft = output.with_suffix(".partial")
        if not output.exists():
            # The client keeps the files that it finished, but never returns to one that it did not.
            for abandoned in checkpoint.rglob("*.incomplete"):
                abandoned.unlink()
            self._run_python(
                ["-c", _DOWNLOAD, self.repository, self.revision, checkpoint],
                f"Downloading {self.name} ({self.download_gb} GB)",
                lambda: _gigabytes(*checkpoint.rglob("*")) / self.download_gb,
            )
            self._run_python(
                [Path(__file__).with_name("write_gguf.py"), checkpoint, draft, self.pre_tokenizer],
                f"Quantising {self.name}",
                lambda: _gigabytes(draft) / self.kept_gb,
            )
            draft.rename(output)
        if checkpoint.exists():
            shutil.rmtree(checkpoint)

    def _run_python(self, arguments: Command, title: str, fraction: Callable[[], float]) -> None:
        variables = {"PYTHONPATH": str(_TOOLS.path), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        # -S and -P keep this environment's packages, and the script's neighbours, out of the way.
        command = [sys.executable, "-S", "-P", *arguments]
        with step(title) as report:
            run(
                command,
                purpose=f"get {self.repository}",
                log=self.entry.log,
                meanwhile=lambda: report(fraction()),
                env=os.environ | variables,
            )


def planned_downloads(*wanted: Weights) -> list[str]:
    missing = [weights.entry for weights in wanted if not weights.entry.is_complete]
    if missing and not _TOOLS.is_complete:
        missing.append(_TOOLS)
    return [entry.description for entry in missing]


def gguf_files(*wanted: Weights) -> list[Path]:
    """The quantised file of each, fetched first if need be."""
    if not all(weights.entry.is_complete for weights in wanted):
        _TOOLS.ensure(_install_tools)
    return in_parallel(*(weights._gguf_file for weights in wanted))


def _install_tools(folder: Path) -> None:
    install: Command = ["install", "--no-compile", "--only-binary=:all:", "--target", folder]
    purpose = f"install {' and '.join(_TOOL_PACKAGES)}"
    with step(f"Installing {_TOOLS.description}"):
        run_pip([*install, *_TOOL_PACKAGES], purpose=purpose, log=_TOOLS.log)


def _gigabytes(*files: Path) -> float:
    total = 0
    for file in files:
        with suppress(FileNotFoundError):  # not begun, or just renamed
            total += file.stat().st_size
    return total / 1e9
