"""Run pip, even from a Python environment that has none, such as one made by uv."""

import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from .processes import Command, run
from .programs import on_path


def run_pip(arguments: Command, *, purpose: str, log: Path, cwd: Path | None = None) -> None:
    """Without a pip of our own, one comes from a virtual environment made for this call."""
    with TemporaryDirectory(prefix="tallygate-pip-") as folder:
        python = Path(sys.executable)
        if not find_spec("pip"):
            create: Command = [python, "-m", "venv", folder]
            # Debian's Python comes without ensurepip, which venv needs.
            if not find_spec("ensurepip") and (uv := on_path("uv")):
                create = [uv, "venv", "--seed", "--python", python, folder]
            run(create, purpose="get pip", log=log)
            python = Path(folder, "bin", "python")
        run([python, "-m", "pip", *arguments, "--no-cache-dir"], purpose=purpose, log=log, cwd=cwd)
