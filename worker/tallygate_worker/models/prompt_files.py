"""A user's prompt file. The keys that it has replace those of the built-in prompt."""

import re
from dataclasses import asdict
from pathlib import Path
from string import Formatter

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from tallygate.faults import describe, field_name
from tallygate_worker.config import read_toml
from tallygate_worker.errors import BadConfig
from tallygate_worker.gate.claims import read_claim
from tallygate_worker.models.prompt import Prompt, default_prompt


def _placeholders(line: str) -> set[tuple[str, str | None, str | None]]:
    return {
        (name, spec, form) for _, name, spec, form in Formatter().parse(line) if name is not None
    }


class _Example(BaseModel):
    model_config = ConfigDict(extra="forbid")

    task: str = Field(min_length=1)
    thinking: str = ""
    reply: str

    @field_validator("reply")
    @classmethod
    def _is_a_claim(cls, reply: str) -> str:
        read_claim(reply)
        return reply


class _PromptFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    system: str = Field(min_length=1)
    thinking: str
    grammar: str
    examples: list[_Example]
    lines: dict[str, str]

    @field_validator("grammar")
    @classmethod
    def _has_a_root(cls, grammar: str) -> str:
        if not re.search(r"(?m)^\s*root\s*::=", grammar):
            raise ValueError("must be GBNF, with a rule that starts `root ::=`")
        return grammar

    @field_validator("lines")
    @classmethod
    def _show_everything(cls, lines: dict[str, str]) -> dict[str, str]:
        """A line without its placeholder would hide rows or the question from both models."""
        built_in = default_prompt().lines
        for key, line in lines.items():
            if key not in built_in:
                raise ValueError(f"{field_name([key])} is not one of {', '.join(built_in)}")
            wanted = _placeholders(built_in[key])
            try:
                fits = bool(line.strip()) and _placeholders(line) == wanted
            except ValueError:
                fits = False
            if not fits:
                names = " ".join(sorted(f"{{{name}}}" for name, _, _ in wanted)) or "no placeholder"
                raise ValueError(f"{key} must be text with {names}, and any other brace doubled")
        return built_in | lines


def load_prompt(path: Path | None) -> Prompt:
    """Raises `BadConfig`."""
    if path is None:
        return default_prompt()
    if not (given := read_toml(path)):
        raise BadConfig(f"{path} is empty. `tallygate prompt` prints a prompt to start from.")
    try:
        checked = _PromptFile.model_validate(asdict(default_prompt()) | given)
    except ValidationError as error:
        raise BadConfig(f"{path}: {describe(error)}") from None
    return Prompt(**checked.model_dump())
