"""Two stand-ins for the models. They understand nothing, and count the rows that a test names.

The names are in the request's own text, so a test in any language can steer them, and the answer
cache stays right.
"""

import json
import re
from typing import Any

from tallygate.amounts import plain
from tallygate.requests import Rate
from tallygate_worker.gate.arithmetic import total

NAMES = ("stand-in-first", "stand-in-second")
ROW = re.compile(r'^(r[0-9]+): (".*") (\S+) (.+)$', re.MULTILINE)
RATE = re.compile(r"^Operation: rate \((\S+) percent, rounded (\S+) to ([0-9]+)", re.MULTILINE)
_OPERATION = re.compile(r"^Operation: (\w+)", re.MULTILINE)
_TEXT = re.compile(r'^(?:Context|Question): (".*")$', re.MULTILINE)
_CUE = re.compile(r"\[stand-in (rows|minus|second|value): *([^\]]*)\]")
_ABSTAINS = {"rows": [], "minus_rows": [], "value": "0", "unit": "", "basis": "cannot_answer"}


def _claim(task: str, model: str) -> dict[str, Any]:
    rows = {label: (json.loads(text), *rest) for label, text, *rest in ROW.findall(task)}
    cues = {
        name: cue for text in _TEXT.findall(task) for name, cue in _CUE.findall(json.loads(text))
    }
    if model == NAMES[1] and "second" in cues:
        cues["rows"] = cues["second"]
    unused = dict(rows)

    def take(cue: str) -> list[dict[str, str]]:
        taken = []
        for name in list(unused) if cue == "*" else filter(None, map(str.strip, cue.split(";"))):
            labels = [label for label, row in unused.items() if name in (label, row[0])]
            if not labels:
                raise LookupError(name)
            taken.append({"id": labels[0], "amount": unused.pop(labels[0])[1]})
        return taken

    try:
        minus, plus = take(cues.get("minus", "")), take(cues["rows"])
        unit = rows[plus[0]["id"]][2]
    except LookupError:
        return _ABSTAINS
    rate = None
    if match := RATE.search(task):
        rate = Rate.model_validate(
            {"percent": match[1], "rounding": match[2], "places": int(match[3])}
        )
    value = total([row["amount"] for row in plus], [row["amount"] for row in minus], rate)
    return {
        "rows": plus,
        "minus_rows": minus,
        "value": cues.get("value", plain(value)),
        "unit": unit,
        "basis": _OPERATION.findall(task)[-1],
    }


def answer(call: dict[str, Any]) -> dict[str, Any]:
    """A Chat Completions reply."""
    task = call["messages"][-1]["content"]  # Their claims never need a repair turn.
    claim = _claim(task, call["model"]) | {"confidence": "high"}
    message = {"role": "assistant", "content": json.dumps(claim)}
    return {"model": call["model"], "choices": [{"message": message, "finish_reason": "stop"}]}
