"""Turn pydantic's errors into sentences that name a field and repeat none of its value."""

from collections.abc import Iterable

from pydantic import ValidationError
from pydantic_core import ErrorDetails

_MOST_FAULTS = 5
_LONGEST_NAME = 64
_CAUSES = {
    "missing": "is required",
    "extra_forbidden": "is not a known field; check its spelling",
    "model_type": "must be an object",
    "int_type": "must be a whole number, with no quotes or point",
    "dict_type": "must be an object",
    "string_unicode": "holds a lone surrogate, which is not text",
}


def field_name(path: Iterable[str | int]) -> str:
    """Write a path as `models[0].name`, short and printable whatever the keys hold."""
    name = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return repr(name.removeprefix(".")[:_LONGEST_NAME])[1:-1]


def _fault(error: ErrorDetails) -> str:
    cause = _CAUSES.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    if error["type"] == "string_pattern_mismatch":
        cause = "is empty or too long, has space at either end, or has a character not allowed here"
    name = field_name(error["loc"])
    return f"{name}: {cause}" if name else cause


def describe(error: ValidationError) -> str:
    """The first few faults, each as `field: cause`."""
    errors = error.errors(include_url=False, include_input=False)
    faults = [_fault(each) for each in errors[:_MOST_FAULTS]]
    if len(errors) > _MOST_FAULTS:
        faults.append(f"and {len(errors) - _MOST_FAULTS} more")
    return "; ".join(faults)
