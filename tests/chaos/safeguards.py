"""Take one safeguard out of a copy of the source, and see whether the checker notices."""

import os
import shutil
from dataclasses import dataclass
from importlib.resources import files

from chaos.run import Run

_PACKAGES = ("tallygate", "tallygate_worker", "tallygate_sql", "tallygate_ops")
_PUBLISHER = "tallygate_worker/publishing/publisher.py"
_LEDGER = "tallygate_sql/migrations/0001_ledger.sql"


@dataclass
class Removal:
    file: str
    edits: dict[str, str]
    faults: list[str]
    """Those that the safeguard is there for."""
    shows_as: set[str]


REMOVALS = {
    "the marker": Removal(
        _PUBLISHER,
        {"committed = marker.batch if marker else 0": "committed = batches.cleared"},
        ["kill after EndTxn", "lose the answer to EndTxn"],
        {"duplicated"},
    ),
    "the awaited sends": Removal(
        _PUBLISHER, {"await asyncio.gather(*sends)": "pass"}, ["refuse the events"], {"lost"}
    ),
    "the unique key on request ids": Removal(
        _LEDGER,
        {
            'request_id   text collate "C" primary key,': 'request_id text collate "C",',
            "primary key,\n    attempt    integer not null default 1": ", attempt int default 1",
            "primary key,\n    attempt    integer not null,": ", attempt int,",
            "create unique index decisions_once": "create index decisions_once",
        },
        ["lose the answer to admit"],
        {"paid twice"},
    ),
    "the unique key on rows": Removal(
        _LEDGER,
        {",\n    constraint rows_pay_once primary key (document_id, policy, row_id)": ""},
        ["lose the answer to decide"],
        {"paid twice"},
    ),
    "the rule against resending a commit": Removal(
        "tallygate/_io/kafka_clients.py",
        {"    aiokafka_patches.never_resend_a_commit(client)\n": ""},
        ["deliver a commit late"] * 2,
        {"lost", "duplicated"},
    ),
}


def edited(removal):
    """Fails if the source has changed so that an edit no longer applies."""
    package, _, path = removal.file.partition("/")
    text = files(package).joinpath(path).read_text()
    for old, new in removal.edits.items():
        assert text.count(old) == 1, f"{removal.file} does not have {old!r} exactly once"
        text = text.replace(old, new)
    return text


def run_without(name, services, directory, **servers):
    """Gives whether the checker found the harm that is expected, and the run's outcome."""
    removal = REMOVALS[name]
    copy = directory / name.replace(" ", "-")
    for package in _PACKAGES:
        shutil.copytree(files(package), copy / package)
    (copy / removal.file).write_text(edited(removal))
    run = Run(services, directory, environment={"PYTHONPATH": os.fspath(copy)}, **servers)
    faults = 2 * len(removal.faults)
    outcome = run(seed=1, requests=600, faults=faults, names=removal.faults)
    # A run that stalls also loses requests, which would show nothing about the safeguard.
    harms = outcome.report.violations.keys() - ({"lost"} if outcome.not_done else set())
    return bool(removal.shows_as & harms), outcome
