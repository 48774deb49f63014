"""Whose fault an error is, for every provider at once.

One table serves all of them because gateways pass one provider's errors through another's API.

Codes are trusted before prose. Some servers quote the prompt in an error, so prose that would
pause the endpoint must open the message: a customer's text cannot stage an outage.
"""

import math
import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from tallygate_worker.models.providers.fields import code, first, string, table, tables
from tallygate_worker.models.providers.wire import Completion, Failure, FailureKind

_LONGEST_MESSAGE = 1000

_BY_STATUS: dict[int, FailureKind] = {
    401: "unavailable",
    402: "unavailable",
    407: "unavailable",
    408: "transient",
    409: "transient",
    429: "throttled",
}
_BY_CODE: dict[str, FailureKind] = {
    # OpenAI and Azure
    "invalid_api_key": "unavailable",
    "insufficient_quota": "unavailable",
    "credit_balance_exhausted": "unavailable",
    "context_length_exceeded": "too_large",
    "string_above_max_length": "too_large",
    "rate_limit_exceeded": "throttled",
    "slow_down": "throttled",
    # Anthropic
    "authentication_error": "unavailable",
    "organization_on_hold": "unavailable",
    "request_too_large": "too_large",
    "rate_limit_error": "throttled",
    # Gemini
    "API_KEY_INVALID": "unavailable",
    "FAILED_PRECONDITION": "unavailable",
    "RESOURCE_EXHAUSTED": "throttled",
    # llama.cpp
    "exceed_context_size_error": "too_large",
}
_FILTERED = frozenset({"content_filter", "content_policy_violation", "invalid_prompt"})

_OPENS_FILTERED = "Output blocked by content filtering policy"
_OPENS_OUT_OF_MONEY = re.compile(
    r"Your credit balance is too low"
    r"|You have reached your (specified )?(workspace )?API usage limits"
    r"|Your (project|billing account) has exceeded its (monthly )?spending cap"
    r"|Your prepayment credits are depleted"
)
_OPENS_NEVER_FITS = "Request too large"
_SAYS_OVERLONG = re.compile(
    r"maximum context length"  # OpenAI, vLLM
    r"|longer than the maximum model length"  # vLLM
    r"|prompt is too long|exceed context limit"  # Anthropic
    r"|input token count .{0,20}exceeds the maximum"  # Gemini
    r"|exceeds the available context size"  # llama.cpp, also inside Ollama
    r"|(exceeds|longer than) the context length"  # Ollama
)


def garbled(status: int, body: bytes) -> Failure:
    return Failure("transient", f"HTTP {status} without a JSON object", _words({}, body))


def understand_error(
    status: int, headers: Mapping[str, str], document: object, body: bytes
) -> Completion | Failure:
    """Classify an error status, or an error inside a 200. `document` is `body` parsed, or None."""
    error = _error_in(document)
    details = tables(error.get("details")) or [table(error.get("details"))]
    codes = _codes(error, details)
    message = _words(error, body)
    meant = _status_meant(status, error)
    if meant < 500 and (_FILTERED.intersection(codes) or message.startswith(_OPENS_FILTERED)):
        return Completion("refused", "")
    return Failure(
        _kind(meant, codes, message, details),
        " ".join([f"HTTP {status}", *codes[:1]]),
        message,
        _retry_after_s(headers, details),
    )


def _error_in(document: object) -> dict[str, Any]:
    # Gemini's OpenAI-compatible endpoint wraps its error in an array.
    reply = first(document) or table(document)
    error = reply.get("error")
    if isinstance(error, str):
        return {"message": error}
    # Older vLLM puts the error's fields at the top level.
    return table(error) or reply


def _words(error: dict[str, Any], body: bytes) -> str:
    words = string(error.get("message")) or body[:_LONGEST_MESSAGE].decode(errors="replace")
    return words[:_LONGEST_MESSAGE].replace("\0", "")


def _codes(error: dict[str, Any], details: list[dict[str, Any]]) -> list[str]:
    """The error's identifiers, the most specific first."""
    found = [detail.get(key) for detail in details for key in ("error_code", "reason")]
    found += [error.get(key) for key in ("code", "status", "type")]
    return [each for each in map(code, found) if each]


def _status_meant(status: int, error: dict[str, Any]) -> int:
    """A gateway that has already sent 200 puts the real status in the error's `code`."""
    inner = error.get("code")
    return inner if status < 300 and isinstance(inner, int) and 400 <= inner < 600 else status


def _kind(
    status: int, codes: list[str], message: str, details: list[dict[str, Any]]
) -> FailureKind:
    if (
        _OPENS_OUT_OF_MONEY.match(message)
        or any("spend_limit" in each or "billing" in each for each in codes)
        or _daily_quota_is_spent(details)
    ):
        return "unavailable"
    if status == 413 or (status == 429 and message.startswith(_OPENS_NEVER_FITS)):
        return "too_large"
    if kind := next(filter(None, map(_BY_CODE.get, codes)), _BY_STATUS.get(status)):
        return kind
    if _SAYS_OVERLONG.search(message):
        return "too_large"
    return "rejected" if 300 <= status < 500 else "transient"


def _daily_quota_is_spent(details: list[dict[str, Any]]) -> bool:
    """Gemini gives the same status and words for a minute's limit and for a day's."""
    return any(
        "PerDay" in string(violation.get("quotaId"))
        for detail in details
        for violation in tables(detail.get("violations"))
    )


def _retry_after_s(headers: Mapping[str, str], details: list[dict[str, Any]]) -> float | None:
    if (milliseconds := _duration(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    after = headers.get("retry-after", "")
    if (seconds := _duration(after)) is not None:
        return seconds
    if (then := _timestamp(after)) is not None:
        # The server's own clock, if it sent it, so that skew does not count as delay.
        return max(0.0, then - (_timestamp(headers.get("date", "")) or time.time()))
    delays = (_duration(string(each.get("retryDelay")).removesuffix("s")) for each in details)
    return next((delay for delay in delays if delay is not None), None)


def _duration(text: str) -> float | None:
    try:
        duration = float(text)
    except ValueError:
        return None
    return duration if 0 <= duration < math.inf else None


def _timestamp(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError, IndexError):
        return None
