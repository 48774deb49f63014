"""Mutate the gate with mutmut, and fail if a mutant that could change a verdict survives.

A survivor is let off only if it changes nothing but the words of a message, or if `EQUIVALENT`
says why it cannot change anything. Arguments such as '*decide*' choose some mutants.
"""

import ast
import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from copy import deepcopy
from pathlib import Path

ROOT = Path(__file__).parents[1]
TESTS = ["test_gate.py", "test_gate_oracle.py", "test_documents.py", "test_claims.py"]
SETTINGS = """
[tool.mutmut]
source_paths = ["tallygate_worker/gate"]
also_copy = ["tallygate_worker/__init__.py", "harness"]
"""

# A piece of the original line, a piece of the mutated one, and why no input can tell them apart.
EQUIVALENT = [
    ("strict=True", "zip(", "the columns come from one table, so their lengths are equal"),
    ("most_common(1)[0]", "most_common(", "only the first is used"),
    (".strip('-0.')", "XX", "an amount holds no X"),
    (".rstrip('0')", "XX", "an amount holds no X"),
    (".partition('.')", "rpartition", "an amount has at most one point"),
    ("cast(Claim, claim)", "cast(None, claim)", "cast does nothing"),
]


def lay_out(folder):
    shutil.copytree(ROOT / "worker/tallygate_worker/gate", folder / "tallygate_worker/gate")
    shutil.copytree(ROOT / "tests/harness", folder / "harness")
    (folder / "tallygate_worker/__init__.py").touch()
    (folder / "tests").mkdir()
    for name in TESTS:
        shutil.copy(ROOT / "tests/unit" / name, folder / "tests")
    (folder / "pyproject.toml").write_text(SETTINGS)


def without_prose(function):
    """A string with a space in it is prose. Reasons, keys and units have none."""
    for node in ast.walk(function):
        if isinstance(node, ast.Constant) and " " in str(node.value):
            node.value = " "
    return ast.unparse(function.body)


def excuse(original, mutant):
    lines = [ast.unparse(function.body).splitlines() for function in (original, mutant)]
    old, new = ("".join(set(a) - set(b)).strip() for a, b in (lines, lines[::-1]))
    if without_prose(deepcopy(original)) == without_prose(mutant):
        return "only reworded"
    if any(was in old and was not in new and now in new for was, now, _ in EQUIVALENT):
        return "equivalent"
    print(f"{mutant.name}\n- {old}\n+ {new}")
    return "SURVIVED"


def main(folder):
    lay_out(folder)
    subprocess.check_output([sys.executable, "-m", "mutmut", "run", *sys.argv[1:]], cwd=folder)
    counts = Counter()
    for results in folder.glob("mutants/**/*.py.meta"):
        module = ast.parse(results.with_suffix("").read_text())
        functions = {node.name: node for node in ast.walk(module) if type(node) is ast.FunctionDef}
        for key, exit_code in json.loads(results.read_text())["exit_code_by_key"].items():
            name = key.rpartition(".")[2]
            original = functions[f"{name.rpartition('_')[0]}_orig"]
            if exit_code is None and sys.argv[1:]:
                continue
            if exit_code == 1:
                counts["killed"] += 1
            elif original.name == "x__object__mutmut_orig":
                counts["in the schema, which is built before mutmut switches a mutant on"] += 1
            else:
                counts[excuse(original, functions[name])] += 1
    print("\n".join(f"{count:4} {status}" for status, count in counts.most_common()))
    return 1 if counts["SURVIVED"] or not counts["killed"] else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
