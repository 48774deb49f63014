"""The models' answers in the ledger. The first to be cached is the one that counts."""

import orjson

from tallygate_worker.gate.claims import Answer
from tallygate_worker.gate.evidence import stored_answer
from tallygate_worker.ledger import answers
from tallygate_worker.ledger.answers import NewAnswer
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.events import Attempt
from tallygate_worker.models.calls import Call

# These say nothing about what the model would answer.
_NEVER_CACHED = ("model_error", "too_large")

Asked = tuple[NewAnswer, Answer | None]


def asked(
    attempt: Attempt, model: str, key: bytes, answer: Answer | None, calls: list[Call]
) -> Asked:
    """`answer` is `None` if the request was postponed before the model's last word."""
    cached = answer and (answer.failure is None or answer.failure.reason not in _NEVER_CACHED)
    call_log, text = orjson.dumps(calls).decode(), orjson.dumps(answer).decode()
    about = attempt.request.request_id, attempt.number, model, calls[0].sent_at
    return NewAnswer(*about, call_log, key if cached else None, text), answer


async def recall(
    ledger: Ledger, attempts: list[Attempt], keys: list[list[bytes]]
) -> list[list[Answer | None]]:
    """An attempt that is to ask afresh drops its answers first, once."""
    if fresh := [(each, pair) for each, pair in zip(attempts, keys, strict=True) if each.fresh]:
        stale = [key for _, pair in fresh for key in pair]
        request_ids = [attempt.request.request_id for attempt, _ in fresh]
        await answers.forget_answers(ledger, keys=stale, request_ids=request_ids)
        for attempt, _ in fresh:
            attempt.fresh = False
    found = await answers.recall_answers(ledger, keys=[key for pair in keys for key in pair])
    return [[_read(found, key) for key in pair] for pair in keys]


async def remember(ledger: Ledger, ttl_s: float, batch: list[Asked]) -> list[Answer | None]:
    """Gives the answer that counts for each: its own, unless another was cached first."""
    earlier = await answers.remember_answers(ledger, answers=[row for row, _ in batch], ttl_s=ttl_s)
    return [_read(earlier, row.key) or answer for row, answer in batch]


def _read(found: dict[bytes, str], key: bytes | None) -> Answer | None:
    return stored_answer(orjson.loads(found[key])) if key and key in found else None
