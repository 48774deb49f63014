"""The answer cache, and the log of the calls behind each answer."""

from dataclasses import dataclass
from typing import Any

import orjson

from tallygate_worker.gate.claims import Answer
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.decisions import Attempt, stored_answer
from tallygate_worker.models.calls import Call

# These say nothing about what the model would answer.
_NEVER_CACHED = ("model_error", "too_large")


@dataclass(slots=True)
class Asked:
    attempt: Attempt
    model: str
    key: bytes
    answer: Answer | None
    """`None` if the request was postponed before the model's last word."""
    calls: list[Call]

    def is_cacheable(self) -> bool:
        if self.answer is None:
            return False
        return self.answer.failure is None or self.answer.failure.reason not in _NEVER_CACHED


async def _by_key(ledger: Ledger, query: str, *arguments: Any) -> dict[bytes, Answer]:
    rows = await ledger.fetch(query, *arguments)
    return {key: stored_answer(orjson.loads(answer)) for key, answer in rows}


async def forget(ledger: Ledger, attempts: list[Attempt], keys: list[list[bytes]]) -> None:
    """Drop the cached answers of those attempts that are to ask afresh."""
    fresh = {a.request.request_id: pair for a, pair in zip(attempts, keys, strict=True) if a.fresh}
    if fresh:
        stale = [key for pair in fresh.values() for key in pair]
        await ledger.fetch("forget_answers", stale, list(fresh))
        for attempt in attempts:
            attempt.fresh = False


async def recall(ledger: Ledger, wanted: list[list[bytes]]) -> list[list[Answer | None]]:
    every = [key for keys in wanted for key in keys]
    found = await _by_key(ledger, "recall_answers", every) if every else {}
    return [[found.get(key) for key in keys] for keys in wanted]


async def remember(ledger: Ledger, ttl_s: float, batch: list[Asked]) -> list[Answer | None]:
    """Gives the answer that counts for each: its own, unless another was cached first."""
    rows = [
        (
            asked.attempt.request.request_id,
            asked.attempt.number,
            asked.model,
            asked.calls[0].sent_at,
            orjson.dumps(asked.calls).decode(),
            asked.key if asked.is_cacheable() else None,
            orjson.dumps(asked.answer).decode(),
        )
        for asked in batch
    ]
    earlier = await _by_key(ledger, "remember_answers", rows, ttl_s)
    return [earlier.get(asked.key, asked.answer) for asked in batch]
