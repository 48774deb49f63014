"""Each of the ledger's queries has a typed function that takes exactly its parameters."""

import inspect
from importlib import import_module
from importlib.resources import files

import pytest

import tallygate_sql
from tallygate_worker.ledger.queries import statement

FILES = [
    each for each in (files(tallygate_sql) / "queries").iterdir() if each.name != "sources.sql"
]
RUN_BY_THE_LEDGER_ITSELF = {"begin_action", "begin_snapshot", "commit", "roll_back"}


@pytest.mark.parametrize("file", sorted(FILES, key=str), ids=lambda file: file.name)
def test_a_module_declares_the_queries_of_its_file(file):
    module = import_module(f"tallygate_worker.ledger.{file.name.removesuffix('.sql')}")
    declared = {
        name: set(inspect.signature(function).parameters) - {"ledger"}
        for name, function in vars(module).items()
        if hasattr(function, "__wrapped__") and function.__module__ == module.__name__
    }
    assert declared == {
        name: {parameter.partition(".")[0] for parameter in statement(sql).parameters}
        for name, sql in tallygate_sql.named(file.read_text()).items()
        if name not in RUN_BY_THE_LEDGER_ITSELF
    }


def test_no_two_files_use_one_name():
    names = [name for file in FILES for name in tallygate_sql.named(file.read_text())]
    assert len(names) == len(set(names))


def test_a_parameter_is_an_argument_an_attribute_or_a_column():
    sql = statement("-- Not $this.\nselect $a, $b.real, unnest($c.imag), $a, $$text$$")
    assert sql.text.strip() == "select $1, $2, unnest($3), $1, $$text$$"
    assert sql.values({"a": "x", "b": 1 + 2j, "c": [3j, 4j]}) == ["x", 1, [3, 4]]
