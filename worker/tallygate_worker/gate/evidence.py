"""What a verdict rests on, and how it is stored so that every later release can derive it again.

A change that can give another verdict on the same evidence must raise `VERSION`. It must also add
to `as_it_ruled` a step that restates an older policy in today's terms, so that the one gate gives
the old verdict. tests/upgrade has each release's verdicts, and fails otherwise.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import orjson

from tallygate.requests import Request
from tallygate_worker.gate.claims import Answer
from tallygate_worker.gate.documents import Document, Row
from tallygate_worker.gate.policy import Policy
from tallygate_worker.gate.verdicts import Hold

VERSION = 2


@dataclass
class Evidence:
    """All that a verdict depends on, besides the request and its policy."""

    document: Document = field(default_factory=Document)
    """The rows that the models were shown."""
    answers: Sequence[Answer] = ()
    changed: Document | None = None
    """The fresh read, if it differs from `document`."""
    spent: Mapping[str, str] = field(default_factory=dict)
    """For each row of the document that has paid under this policy, the request that it paid."""
    version: int = VERSION

    def to_json(self) -> str:
        return orjson.dumps(self, default=tuple).decode()

    @classmethod
    def stored(cls, text: str) -> Self:
        stored = orjson.loads(text)
        if (version := stored.get("version", 1)) > VERSION:
            raise ValueError("the evidence is from a later release")
        return cls(
            _document(stored["document"]),
            [stored_answer(answer) for answer in stored["answers"]],
            stored["changed"] and _document(stored["changed"]),
            stored["spent"],
            version,
        )

    def as_it_ruled(self, request: Request, policy: Policy) -> Policy:
        """The policy that gives, under today's rules, what `policy` gave under this version's."""
        if self.version < 2 and (rate := request.rate):  # The request chose the rounding.
            rounding = {"rounding": rate.rounding, "places": {request.unit: rate.places}}
            policy = policy.model_copy(update=rounding)
        return policy


def _document(stored: dict[str, Any]) -> Document:
    fault = stored["fault"]
    return Document([Row(*row) for row in stored["rows"]], fault and Hold(**fault))


def stored_answer(stored: dict[str, Any]) -> Answer:
    failure = stored["failure"]
    return Answer(stored["model"], stored["claim"], failure and Hold(**failure))
