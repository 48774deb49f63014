"""Recorded replies: what resuming, offline scoring and the recorded demo all read.

A file of JSON Lines that only grows. The first line says who was asked, and with which prompt. Each
later line is one model's answer to one task, with the calls behind it. A reply is found by the hash
of its task, so it can never be taken for the answer to other rows or another question.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

import orjson
from pydantic import BaseModel, PositiveInt, TypeAdapter, ValidationError

from tallygate import exact_json
from tallygate.faults import describe
from tallygate_worker.config.models import Model
from tallygate_worker.errors import Stopped
from tallygate_worker.gate.claims import Answer, read_claim
from tallygate_worker.gate.verdicts import Hold
from tallygate_worker.models.calls import Call
from tallygate_worker.models.prompt import Prompt


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class Setup(BaseModel):
    format: Literal[1] = 1
    started_at: datetime
    models: tuple[dict[str, Any], dict[str, Any]]
    """Their settings and prices, without addresses or keys."""
    prompt: Prompt
    repeat: PositiveInt
    tasks: str
    """A hash of all that was to be asked."""

    @classmethod
    def of(
        cls, models: Sequence[Model], prompt: Prompt, tasks: Sequence[str], repeat: int = 1
    ) -> Self:
        settings = [model.identity() | model.model_dump(include={"prices"}) for model in models]
        return cls(
            started_at=datetime.now(UTC).replace(microsecond=0),
            models=exact_json.loads(exact_json.dumps(settings).decode()),  # As they are read back.
            prompt=prompt,
            repeat=repeat,
            tasks=digest("".join(sorted(map(digest, set(tasks))))),
        )

    def differences(self, other: Self) -> list[str]:
        names = ("models", "prompt", "repeat", "tasks")
        return [name for name in names if getattr(self, name) != getattr(other, name)]

    def settings(self) -> list[Model]:
        """A recording keeps no address, so these cannot be called."""
        return [Model(**each, base_url="http://localhost") for each in self.models]

    def line(self) -> bytes:
        return exact_json.dumps(self.model_dump()) + b"\n"


@dataclass(frozen=True, slots=True)
class Reply:
    model: str
    task: str
    """Its digest."""
    round: int
    claim: dict[str, Any] | None
    failure: Hold | None
    calls: list[Call]

    @classmethod
    def of(cls, task: str, round: int, answer: Answer, calls: list[Call]) -> Self:
        claim = dict(answer.claim) if answer.claim else None
        return cls(answer.model, digest(task), round, claim, answer.failure, calls)

    def __post_init__(self) -> None:
        if (self.claim is None) == (self.failure is None) or not self.calls:
            raise ValueError("needs its calls, and a claim or a failure")
        self.answer()

    def answer(self) -> Answer:
        claim = None if self.claim is None else read_claim(orjson.dumps(self.claim).decode())
        return Answer(self.model, claim, self.failure)

    def line(self) -> bytes:
        return orjson.dumps(self, option=orjson.OPT_APPEND_NEWLINE)


_REPLY = TypeAdapter(Reply)


@dataclass(slots=True)
class Recording:
    setup: Setup
    replies: dict[tuple[str, str, int], Reply] = field(default_factory=dict)

    def add(self, reply: Reply) -> None:
        self.replies.setdefault((reply.model, reply.task, reply.round), reply)

    def find(self, model: str, task: str, round: int = 0) -> Reply | None:
        return self.replies.get((model, digest(task), round))

    def write(self, path: Path) -> None:
        """Whole or not at all."""
        draft = path.with_name(f"{path.name}.partial")
        with draft.open("wb") as file:
            file.write(self.setup.line())
            file.writelines(reply.line() for reply in self.replies.values())
        draft.replace(path)


def read_recording(path: Path, *, only_setup: bool = False) -> Recording:
    number = 1
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            recording = Recording(Setup.model_validate(exact_json.loads(file.readline())))
            recording.setup.settings()
            for line in () if only_setup else file:
                number += 1
                try:
                    if not line.isspace():
                        recording.add(_REPLY.validate_json(line))
                except ValidationError:
                    if line.endswith("\n"):  # Otherwise a crash cut it short.
                        raise
    except OSError as error:
        raise Stopped(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError) as error:
        cause = describe(error) if isinstance(error, ValidationError) else error
        raise Stopped(f"{path}, line {number}: is not from `tallygate eval`: {cause}") from None
    return recording
