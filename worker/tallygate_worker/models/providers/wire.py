"""What every provider's adapter takes and gives. Adapters do no I/O."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Ending = Literal["complete", "truncated", "refused"]
FailureKind = Literal["throttled", "unavailable", "too_large", "transient", "rejected"]


class Turn(NamedTuple):
    role: Literal["user", "assistant"]
    text: str


@dataclass(slots=True)
class Completion:
    """The model ran. `text` is its answer without any thinking, and may be empty."""

    ending: Ending
    text: str
    model: str | None = None
    fingerprint: str | None = None
    input_tokens: int = 0
    """All of the prompt, cached tokens included."""
    cached_tokens: int = 0
    output_tokens: int = 0
    """All that was generated, reasoning included."""


@dataclass(slots=True)
class Failure:
    """The model did not run, or its reply did not arrive.

    throttled    slow down and send it again
    unavailable  no request can succeed now: a bad key, no quota, nobody listening
    too_large    this request can never fit
    transient    worth another try: 5xx, a timeout, a garbled body
    rejected     any other 4xx; a canary tells whether the request or the set-up is at fault
    """

    kind: FailureKind
    summary: str
    """Safe for events and logs, such as `HTTP 429 insufficient_quota`. Never the provider's prose,
    which can quote the prompt."""
    message: str = ""
    """The provider's own words. Shown only for the canary, which holds no customer text."""
    retry_after_s: float | None = None
