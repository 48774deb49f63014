"""Cases: a question, its rows and the right answer. One JSON object each."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from tallygate import Request, exact_json
from tallygate.amounts import Amount, plain, shortest
from tallygate.faults import describe
from tallygate.requests import Id, Name
from tallygate_ops.operators.printable import one_line
from tallygate_ops.request_files import NotJson, entries
from tallygate_worker.errors import Stopped
from tallygate_worker.gate.checks import recompute
from tallygate_worker.gate.documents import Document, check_document
from tallygate_worker.gate.verdicts import listed

GOLDEN = Path(__file__).with_name("golden.jsonl")
MAX_CASES = 100_000
ASKED = frozenset(Request.model_fields) - {"request_id", "policy", "document_id", "metadata"}
"""The fields that a case shares with a request."""

_MOST_FAULTS = 20
_SUFFIXES = (".jsonl", ".ndjson", ".json")

# A source's line numbers become text, so a case may give them as they are.
_RowId = Annotated[str, BeforeValidator(lambda given: str(given) if type(given) is int else given)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class _Row(_Strict):
    row_id: _RowId
    description: str
    amount: Amount
    unit: str


class KnownAnswer(_Strict):
    value: Amount
    rows: list[_RowId] | None = None
    minus_rows: list[_RowId] = []


class _Written(_Strict):
    """A case without the fields of `ASKED`."""

    case_id: Id
    rows: list[_Row]
    answer: KnownAnswer | None
    policy: Name | None = None
    instructions: str = ""
    kind: Name | None = None
    origin: str | None = None
    question_by: str | None = None
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Case:
    case_id: str
    request: Request
    document: Document
    answer: KnownAnswer | None
    """`None` if no amount is right, and the case must be held."""
    policy: str | None
    instructions: str
    kind: str | None

    def is_right(self, value: str) -> bool:
        return self.answer is not None and Decimal(value) == Decimal(self.answer.value)

    def digest(self) -> str:
        """Changes with what is asked or what is right, but not with notes or spelling."""
        rows = [(*row[:2], shortest(Decimal(row[2])), row[3]) for row in self.document.rows]
        right = self.answer and shortest(Decimal(self.answer.value))
        content = self.request.content_hash().hex(), rows, right, self.instructions
        return hashlib.sha256(exact_json.dumps(content)).hexdigest()[:16]


def _check_answer(answer: KnownAnswer, request: Request, document: Document) -> None:
    """A wrong label would be reported as the models' mistake."""
    if answer.rows is None:
        return
    rows = {row.row_id: row for row in document.rows}
    named = answer.rows + answer.minus_rows
    if unknown := [row_id for row_id in named if row_id not in rows]:
        raise ValueError(f"answer: names {unknown[0]}, which is not one of the rows")
    if len(set(named)) != len(named):
        raise ValueError("answer: names a row twice")
    if answer.minus_rows and request.operation != "difference":
        raise ValueError(f"answer.minus_rows: a {request.operation} has none")
    if request.rate and None in (request.rate.rounding, request.rate.places):
        return  # The value depends on the policy's rounding.
    value = recompute(request, [rows[i] for i in answer.rows], [rows[i] for i in answer.minus_rows])
    if value != Decimal(answer.value):
        raise ValueError(f"answer.value: is {answer.value}, but its rows give {plain(value)}")


def _case(fields: Any) -> Case:
    if not isinstance(fields, dict):
        raise ValueError("a case must be a JSON object")
    given = _Written.model_validate({k: v for k, v in fields.items() if k not in ASKED})
    if given.policy and given.instructions:
        raise ValueError("instructions: is only for a case without a policy")
    request = Request.model_validate(
        {key: value for key, value in fields.items() if key in ASKED}
        | {"request_id": given.case_id, "document_id": given.case_id}
        | {"policy": given.policy or "eval"}
    )
    document = check_document([(r.row_id, r.description, r.amount, r.unit) for r in given.rows])
    if document.fault or not document.rows:
        cause = document.fault.detail.rpartition(". ")[0] if document.fault else "is empty"
        raise ValueError(f"rows: {cause}")
    if given.answer:
        _check_answer(given.answer, request, document)
    return Case(
        given.case_id, request, document, given.answer, given.policy, given.instructions, given.kind
    )


def _read_file(path: Path) -> Iterator[tuple[str, Case | str]]:
    """Each case or fault, with its place."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for entry in entries(file):
                place = f"{path}, {entry.place('case')}"
                try:
                    fields = exact_json.loads(entry.text)
                    exact_json.dumps(fields)
                    yield place, _case(fields)
                except ValidationError as error:
                    yield place, describe(error)
                except ValueError as error:
                    yield place, str(error).replace(": line 1, column", ": column")
                except TypeError:
                    yield place, "holds a lone surrogate, or is nested too deeply"
    except NotJson as error:
        yield str(path), str(error)
    except UnicodeDecodeError:
        yield str(path), "is not UTF-8; save it as UTF-8"
    except OSError as error:
        yield str(path), f"cannot be read: {error.strerror}"


def _files(name: str) -> list[Path]:
    path = Path(name)
    if name == "golden":
        if path.exists():
            raise Stopped(f"`golden` is the built-in set, {GOLDEN}. Name that, or ./golden.")
        return [GOLDEN]
    found = (file for file in path.glob("*") if file.suffix.lower() in _SUFFIXES)
    return sorted(found) or [path]


def unknown_policy(name: str, policies: Collection[str]) -> str:
    return f"{name} is not in the configuration, which has {listed(policies)}"


def read_cases(names: Sequence[str], policies: Collection[str] = ()) -> list[Case]:
    """From files, folders of them, or `golden`. Raises `Stopped` with the faults."""
    cases: list[Case] = []
    places: dict[str, str] = {}
    faults: list[str] = []
    for path in (file for name in names for file in _files(name)):
        before = len(cases) + len(faults)
        for place, case in _read_file(path):
            if isinstance(case, str):
                faults.append(f"{place}: {case}")
            elif case.policy and case.policy not in policies:
                faults.append(f"{place}: policy: {unknown_policy(case.policy, policies)}")
            elif first := places.get(case.case_id):
                faults.append(f"{place}: case_id: {case.case_id} is also at {first}")
            else:
                places[case.case_id] = place
                cases.append(case)
            if len(cases) > MAX_CASES:
                raise Stopped(f"A run takes at most {MAX_CASES:,} cases. Split them.")
            if len(faults) >= _MOST_FAULTS:
                break
        if len(cases) + len(faults) == before:
            faults.append(f"{path}: holds no cases")
    if faults:
        shown = map(one_line, faults[:_MOST_FAULTS])
        raise Stopped("\n  ".join(["The cases have faults, so no model was asked:", *shown]))
    return cases
