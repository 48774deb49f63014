"""The claim: what a model must return, and how its reply is read."""

import re
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, cast, get_args

from tallygate import exact_json
from tallygate.amounts import MAX_DIGITS, is_amount
from tallygate_worker.gate.verdicts import Hold

BASES = ("sum", "difference", "rate", "cannot_answer")
Confidence = Literal["low", "medium", "high"]
CONFIDENCES: tuple[str, ...] = get_args(Confidence)


class QuotedRow(TypedDict):
    id: str
    amount: str


class Claim(TypedDict):
    rows: list[QuotedRow]
    minus_rows: list[QuotedRow]
    value: str
    unit: str
    basis: str
    confidence: str


@dataclass
class Answer:
    """One model's final outcome: a claim, or the hold that its lack of one calls for."""

    model: str
    claim: Claim | None = None
    failure: Hold | None = None


def _object(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


_STRING = {"type": "string"}
_ROW = _object(id=_STRING, amount=_STRING)

# Only keywords that every provider takes. The rows come first, so that a model chooses them before
# it commits to a value.
SCHEMA = _object(
    rows={"type": "array", "items": _ROW},
    minus_rows={"type": "array", "items": _ROW},
    value=_STRING,
    unit=_STRING,
    basis={**_STRING, "enum": BASES},
    confidence={**_STRING, "enum": CONFIDENCES},
)

_CLAIM_KEYS = SCHEMA["properties"].keys()
_ROW_KEYS = _ROW["properties"].keys()
_surrogate = re.compile("[\ud800-\udfff]").search


class MalformedClaim(ValueError):
    """The reply is off the schema. The message quotes none of the reply."""


def _unfenced(reply: str) -> str:
    for opening in ("```json", "```JSON", "```"):
        if reply.startswith(opening) and reply.endswith("```"):
            return reply[len(opening) : -3]
    return reply


def _check_keys(value: object, keys: Any, name: str) -> None:
    if not isinstance(value, dict):
        raise MalformedClaim(f"{name} must be a JSON object")
    if value.keys() != keys:
        if missing := [key for key in keys if key not in value]:
            raise MalformedClaim(f"{name} lacks the key {missing[0]}")
        raise MalformedClaim(f"{name} must have no keys but {', '.join(keys)}")


def _check_text(value: object, name: str) -> str:
    if not isinstance(value, str) or not (value.isascii() or not _surrogate(value)):
        raise MalformedClaim(f"{name} must be a JSON string")
    return value


def _check_amount(value: object, name: str) -> None:
    if not (isinstance(value, str) and is_amount(value)):
        raise MalformedClaim(
            f"{name} must be a JSON string that holds one decimal number of at most {MAX_DIGITS} "
            "digits, with no unit, spaces, thousands marks or arithmetic"
        )


def read_claim(reply: str) -> Claim:
    """Read a model's reply, or raise `MalformedClaim`. Only the form is checked here."""
    try:
        claim = exact_json.loads(_unfenced(reply.strip()))
    except exact_json.BadJson as error:
        raise MalformedClaim(f"the reply must be one JSON object and no more: {error}") from None
    _check_keys(claim, _CLAIM_KEYS, "the reply")
    for key, choices in (("basis", BASES), ("confidence", CONFIDENCES)):
        # Constrained decoding at some providers does not hold the case of an enum.
        claim[key] = _check_text(claim[key], key).lower()
        if claim[key] not in choices:
            raise MalformedClaim(f"{key} must be one of {', '.join(choices)}")
    for key in ("rows", "minus_rows"):
        if not isinstance(claim[key], list):
            raise MalformedClaim(f"{key} must be a JSON array")
        for row in claim[key]:
            _check_keys(row, _ROW_KEYS, "each row")
            _check_text(row["id"], "a row's id")
            _check_amount(row["amount"], "a row's amount")
    _check_text(claim["unit"], "unit")
    # A model that abstains has no number to give, and a repair turn must not press it for one.
    check_value = _check_text if claim["basis"] == "cannot_answer" else _check_amount
    check_value(claim["value"], "value")
    return cast(Claim, claim)
