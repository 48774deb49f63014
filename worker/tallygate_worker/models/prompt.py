"""What a model is shown.

`Task` takes from a request only the fields that a model may see. `expected`, `limit`, `metadata`,
the bounds and the ids never get this far, and neither does the unit: the models read it off the
rows, which is what makes their unit worth checking.
"""

import hashlib
import re
import tomllib
import unicodedata
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Self

import orjson

from tallygate.requests import Rate, Request
from tallygate_worker.gate.documents import Row
from tallygate_worker.gate.selection import LABELS

# Self-hosted servers turn text such as <|im_end|> or [INST] into control tokens, which would let a
# customer write a turn of their own.
_control_token = re.compile(r"<(?=[|\uff5c/A-Za-z])|\[(?=/?[A-Z_]{4,}\])").sub


def _inert(text: str) -> str:
    if "<" in text or "[" in text:
        return _control_token(lambda match: f"\\u{ord(match[0]):04x}", text)
    return text


def _quoted(text: str) -> str:
    return _inert(orjson.dumps(text).decode())


def _tidy(text: str) -> str:
    """White space and NFC only. Lower-casing or NFKC would change units and numbers."""
    return " ".join(unicodedata.normalize("NFC", text).split())


@dataclass(slots=True)
class Task:
    instructions: str
    operation: str
    rate: Rate | None
    scope: str
    rows: list[Row]
    context: str
    question: str

    @classmethod
    def of(cls, request: Request, instructions: str, rows: list[Row]) -> Self:
        return cls(
            instructions,
            request.operation,
            request.rate,
            request.scope,
            rows,
            request.context,
            request.question,
        )

    def digest(self) -> bytes:
        """Equal for two tasks only if a model would be shown the same things."""
        shown = (
            _tidy(self.instructions),
            self.operation,
            self.rate and self.rate.model_dump(),
            self.scope,
            [(_tidy(description), amount, unit) for _, description, amount, unit in self.rows],
            _tidy(self.context),
            _tidy(self.question),
        )
        return hashlib.sha256(orjson.dumps(shown)).digest()


@dataclass(frozen=True, slots=True)
class Prompt:
    system: str
    lines: dict[str, str]

    def render(self, task: Task) -> str:
        line = self.lines
        text = []
        if task.instructions:
            text.append(line["instructions"].format(instructions=task.instructions.strip()))
        if task.rate:
            text.append(line["operation_with_rate"].format_map(task.rate.model_dump()))
        else:
            text.append(line["operation"].format(operation=task.operation))
        if task.scope == "all":
            text.append(line["scope_all"])
        text.append(line["rows"])
        row = line["row"].format
        text += [
            row(label, _quoted(description), amount, _inert(unit))
            for label, (_, description, amount, unit) in zip(LABELS, task.rows, strict=False)
        ]
        if task.context.strip():
            text.append(line["context"].format(context=_quoted(task.context)))
        text.append(line["question"].format(question=_quoted(task.question)))
        return "\n".join(text)


@cache
def default_prompt() -> Prompt:
    folder = files(__package__) / "prompts"
    return Prompt(
        (folder / "system.txt").read_text(encoding="utf-8").strip(),
        tomllib.loads((folder / "task.toml").read_text(encoding="utf-8")),
    )


CANARY = Task(
    instructions="",
    operation="sum",
    rate=None,
    scope="selected",
    rows=[("1", "Canary seed", "2.00", "EUR"), ("2", "Canary cage", "30.00", "EUR")],
    context="",
    question="What does the canary seed cost?",
)
"""Asked, uncached, to tell a broken endpoint from a request that breaks it."""
