"""A team with no Python has only contracts/schemas, so those must say what the readers do."""

import json
import runpy
import subprocess
import sys

import pytest
from jsonschema import Draft7Validator

import tallygate
from harness.accepts import accepted
from harness.schemas import FOLDER, validator

REQUEST = validator("request").schema["examples"][0]
RATE = {"percent": "19", "rounding": "half_up", "places": 2}
WHY = {"reason": "a_reason_of_the_future", "detail": "Why."}
EVENTS = {
    "accepted": accepted("a"),
    "held": accepted("a", type="held", **WHY),
    "rejected": accepted("a", type="rejected", **WHY),
    "refused": accepted("a", type="refused", partition=0, offset=1, **WHY),
}
VALUES = [
    *(None, True, False, 0, 1, -1, 18, 19, 64.9, [], ["a"], [1], {}, {"a": 1}, RATE),
    *("", " ", "a", " a", "a ", "a\n", "a\nb", "a b", "a\0", "a\x7f", "é", "usd", "\u00a0a"),
    *("1", "-1.50", "1\n", "+1", ".5", "5.", "1e3", "1,000", "\u0661", "NaN"),
    *("9" * 38, "9" * 39, "-" + "9" * 37 + ".9", "9" * 38 + ".9"),
    *("x" * length for length in (64, 65, 256, 257, 20_000, 20_001, 500_001)),
    *("sum", "rate", "difference", "all", "floor", "accepted", "SUM"),
    *("2026-01-02T03:04:05Z", "2026-01-02T03:04:05", "2026-01-02T03:04:05+02:00", "2026-01-02"),
]


def changes_of(document, names):
    for name in (*names, "unknown"):
        yield {key: value for key, value in document.items() if key != name}
        yield from (document | {name: value} for value in VALUES)


def disagreements(schema, read, samples):
    verdicts, wrong = set(), []
    for sample in samples:
        try:
            is_read = bool(read(json.dumps(sample).encode()))
        except (tallygate.InvalidRequest, tallygate.UnreadableEvent):
            is_read = False
        verdicts.add(is_read)
        if is_read != schema.is_valid(sample):
            wrong.append((is_read, json.dumps(sample)[:600]))
    assert verdicts == {True, False}
    return wrong


def test_the_files_are_what_the_models_generate():
    generated = runpy.run_path(str(FOLDER / "generate.py"))["files"]()

    on_disk = {path.name: path.read_text() for path in FOLDER.glob("*.json")}

    assert on_disk == generated, "run `python contracts/schemas/generate.py`"


@pytest.mark.parametrize("name", ["request", *EVENTS])
def test_each_schema_is_valid_and_describes_its_fields(name):
    schema = validator(name).schema

    Draft7Validator.check_schema(schema)
    assert all(
        "description" in field or "const" in field for field in schema["properties"].values()
    )


def test_the_request_schema_and_the_reader_agree():
    rated = REQUEST | {"operation": "rate", "rate": RATE}
    samples = [
        *changes_of(REQUEST, tallygate.Request.model_fields),
        *changes_of(rated, ["operation", "rate"]),
        *(rated | {"rate": rate} for rate in changes_of(RATE, RATE)),
        *(REQUEST | {"limit": limit} for limit in changes_of({}, ["min", "max"])),
        *(REQUEST | {"limit": limit} for limit in changes_of({"max": "1"}, ["inclusive"])),
    ]

    assert disagreements(validator("request"), tallygate.read_request, samples) == []


@pytest.mark.parametrize("name", EVENTS)
def test_each_event_schema_and_the_reader_agree(name):
    schema = validator(name)
    event = {key: EVENTS[name][key] for key in schema.schema["properties"]}

    assert disagreements(schema, tallygate.read_event, changes_of(event, event)) == []


def test_importing_tallygate_loads_no_worker_code_and_drivers_only_when_needed():
    script = """if True:
        import sys, tallygate
        def loaded(): return {name.partition(".")[0] for name in sys.modules}
        assert not loaded() & {"pydantic", "aiokafka", "asyncpg"}
        tallygate.Request, tallygate.Accepted, tallygate.Kafka
        assert not loaded() & {"aiokafka", "asyncpg"}
        tallygate.Client
        assert "asyncpg" not in loaded()
        from tallygate import *
        assert not loaded() & {"tallygate_worker", "tallygate_ops"}
    """

    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
