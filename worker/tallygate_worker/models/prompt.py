"""What a model is shown.

`Task` takes from a request only the fields that a model may see. `expected`, `limit`, `metadata`,
the bounds and the ids never get this far, and neither does the unit: the models read it off the
rows, which is what makes their unit worth checking.
"""

import hashlib
import re
import tomllib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import NamedTuple, Self

import orjson

from tallygate.amounts import MAX_DIGITS
from tallygate.requests import Rate, Request
from tallygate_worker.gate.documents import Row
from tallygate_worker.gate.selection import LABELS
from tallygate_worker.models.providers.wire import Turn

BUILT_IN = files(__package__) / "prompt.toml"

# Self-hosted servers turn text such as <|im_end|> or [INST] into control tokens, which would let a
# customer write a turn of their own.
_control_token = re.compile(r"<(?=[|\uff5c/A-Za-z])|\[(?=/?[A-Z_]{4,}\])").sub


def _inert(text: str) -> str:
    if "<" in text or "[" in text:
        return _control_token(lambda match: f"\\u{ord(match[0]):04x}", text)
    return text


def _quoted(*texts: str) -> list[str]:
    """One call for all is several times faster. Indented, JSON has one string to a line."""
    lines = orjson.dumps(texts, option=orjson.OPT_INDENT_2)[4:-2].decode()
    return _inert(lines).split(",\n  ")


def _tidy(*texts: str) -> list[str]:
    """White space and NFC only. Lower-casing or NFKC would change units and numbers."""
    return [" ".join(unicodedata.normalize("NFC", text).split()) for text in texts]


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
        _, descriptions, amounts, units = zip(*self.rows, strict=True)
        shown = (
            _tidy(self.instructions, self.context, self.question, *descriptions),
            amounts,
            units,
            self.operation,
            self.rate and self.rate.model_dump(),
            self.scope,
        )
        return hashlib.sha256(orjson.dumps(shown)).digest()


def _aligned(amounts: Sequence[str]) -> Sequence[str]:
    """Small models add 143.4 to 130.19 less well than 143.40. The gate compares them as numbers."""
    places = [len(amount.partition(".")[2]) for amount in amounts]
    if max(places, default=0) != 2 or min(places) == 2 or max(map(len, amounts)) > MAX_DIGITS - 2:
        return amounts
    return [amount + (".00", "0", "")[had] for amount, had in zip(amounts, places, strict=True)]


class Opening(NamedTuple):
    """What is sent before every task."""

    system: str
    turns: list[Turn]

    def __str__(self) -> str:
        return "\n\n".join([self.system, *(f"[{role}]\n{text}" for role, text in self.turns)])


@dataclass(frozen=True, slots=True)
class Prompt:
    system: str
    thinking: str
    grammar: str
    examples: list[dict[str, str]]
    lines: dict[str, str]

    def version(self) -> str:
        """What `eval` prints and a worker logs, so that the two can be compared."""
        return hashlib.sha256(orjson.dumps(self, option=orjson.OPT_SORT_KEYS)).hexdigest()[:12]

    def opening(self, output: str) -> Opening:
        """For a model with this `output`. One that is held to JSON cannot think aloud first."""
        thinks = output in ("prompt", "grammar")
        turns = []
        for example in self.examples:
            reply = example["reply"]
            if thinks and example["thinking"]:
                reply = f"<think>\n{example['thinking']}\n</think>\n{reply}"
            turns += [Turn("user", example["task"]), Turn("assistant", reply)]
        thinking = f"{self.thinking} " if thinks and self.thinking else ""
        return Opening(self.system.replace("{thinking}", thinking), turns)

    def render(self, task: Task) -> str:
        line = self.lines
        text = []
        if task.instructions:
            text.append(line["instructions"].format(instructions=task.instructions.strip()))
        _, descriptions, amounts, units = zip(*task.rows, strict=True)
        context, question, *quoted = _quoted(task.context, task.question, *descriptions)
        asked = line["question"].format(question=question)
        text += [asked, line["rows"]]
        units_shown = _inert("\n".join(units)).split("\n")  # A unit is one line.
        text += map(line["row"].format, LABELS, quoted, _aligned(amounts), units_shown)
        if task.context.strip():
            text.append(line["context"].format(context=context))
        if task.rate:
            text.append(line["operation_with_rate"].format_map(task.rate.model_dump()))
        else:
            text.append(line["operation"].format(operation=task.operation))
        if task.scope == "all":
            text.append(line["scope_all"])
        text.append(asked)
        return "\n".join(text)


CANARY = Task(
    instructions="",
    operation="sum",
    rate=None,
    scope="selected",
    rows=[Row("1", "Canary seed", "2.00", "EUR"), Row("2", "Canary cage", "30.00", "EUR")],
    context="",
    question="What does the canary seed cost?",
)
"""Asked, uncached, to tell a broken endpoint from a request that breaks it."""


@cache
def default_prompt() -> Prompt:
    return Prompt(**tomllib.loads(BUILT_IN.read_text(encoding="utf-8")))
