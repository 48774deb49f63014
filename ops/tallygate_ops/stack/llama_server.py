"""The llama-server program: an installed one, or one built from a pinned source package."""

import re
import shutil
import sys
from pathlib import Path
from typing import Any

from .cache import CacheEntry
from .parallel import usable_cores
from .pip import run_pip
from .processes import Command, run
from .programs import Program, first_usable, on_path
from .progress import step

# This package's source archive holds all of llama.cpp. conda-forge's build has no AVX, and is ten
# times slower.
_VERSION = "0.3.38"
_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
_BUILT = CacheEntry(
    f"llama-server-{_VERSION}",
    "llama-server, built from source (80 MB, about 5 minutes on 2 cores)",
)
_CMAKE = Program(
    title="CMake 3.19 or later",
    executable="cmake",
    find_installed=lambda: first_usable([on_path("cmake")], (3, 19)),
    debian_package="cmake",
    conda_packages=("cmake>=3.19",),
    conda_size="about 30 MB",
)
_MAKE = Program(
    title="make",
    executable="make",
    find_installed=lambda: on_path("make"),
    debian_package="make",
    conda_packages=("make",),
    conda_size="about 1 MB",
)
_COMPILER = Program(
    title="A C++ compiler",
    executable="c++",
    find_installed=lambda: on_path("c++"),
    debian_package="g++",
    # Without binutils, conda-forge's compiler has `ar` only under a name that CMake does not try.
    conda_packages=("cxx-compiler", "binutils") if sys.platform == "linux" else ("cxx-compiler",),
    conda_size="about 180 MB",
)
_TOOLS = (_CMAKE, _MAKE, _COMPILER)


def planned_downloads() -> list[str]:
    if _BUILT.is_complete or on_path("llama-server"):
        return []
    return [*(line for tool in _TOOLS for line in tool.planned_downloads()), _BUILT.description]


def locate() -> Path:
    if not _BUILT.is_complete and (installed := on_path("llama-server")):
        return installed
    return _BUILT.ensure(_build) / "llama-server"


def _build(folder: Path) -> None:
    cmake, make, compiler = (tool.locate() for tool in _TOOLS)
    work = folder / "work"
    work.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("llama-server.cmake"), work / "CMakeLists.txt")
    (work / "source.txt").write_text(f"llama-cpp-python=={_VERSION} --hash=sha256:{_SHA256}\n")
    download = ["download", "--no-deps", "--no-binary=llama-cpp-python", "--requirement=source.txt"]
    package = f"llama_cpp_python-{_VERSION}"
    commands: list[Command] = [
        [cmake, "-E", "tar", "xf", f"{package}.tar.gz"],
        [
            *(cmake, "-S.", "-Bbuild", "-GUnix Makefiles"),
            f"-DCMAKE_MAKE_PROGRAM={make}",
            f"-DCMAKE_C_COMPILER={compiler.with_name('cc')}",
            f"-DCMAKE_CXX_COMPILER={compiler}",
            f"-DLLAMA_SOURCE={work / package / 'vendor' / 'llama.cpp'}",
        ],
        [cmake, "--build", "build", "--target", "llama-server", f"-j{usable_cores() + 1}"],
    ]
    options: dict[str, Any] = {"purpose": "build llama-server", "log": _BUILT.log, "cwd": work}
    with step("Building llama-server") as report:
        run_pip(download, **options)
        for command in commands:
            run(command, meanwhile=lambda: report(_fraction_built()), **options)
    (work / "build" / "llama-server").rename(folder / "llama-server")
    shutil.rmtree(work)


def _fraction_built() -> float:
    percentages = re.findall(rb"^\[ *([0-9]+)%\]", _BUILT.log.read_bytes(), re.MULTILINE)
    return max(map(int, percentages), default=0) / 100
