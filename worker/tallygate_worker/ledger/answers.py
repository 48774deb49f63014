"""The answer cache, and the log of the calls behind each answer."""

from typing import NamedTuple

from tallygate_worker.ledger.database import Ledger, query


class NewAnswer(NamedTuple):
    request_id: str
    attempt: int
    model: str
    asked_at: float
    calls: str
    key: bytes | None
    """`None` if it is not to be cached."""
    answer: str


@query
async def recall_answers(ledger: Ledger, *, keys: list[bytes]) -> dict[bytes, str]: ...
@query
async def forget_answers(ledger: Ledger, *, keys: list[bytes], request_ids: list[str]) -> None: ...
@query
async def remember_answers(
    ledger: Ledger, *, answers: list[NewAnswer], ttl_s: float
) -> dict[bytes, str]: ...
@query
async def expire_answers(ledger: Ledger, *, limit: int) -> int: ...
@query
async def calls_of_request(ledger: Ledger, *, request_id: str) -> list[tuple[int, str, str]]: ...
