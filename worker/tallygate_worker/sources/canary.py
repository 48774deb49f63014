"""Whether a source works. It does if it gives the rows of any one of some real documents."""

import random
import time
from collections.abc import Sequence

from tallygate_worker.config import Config
from tallygate_worker.gate.documents import Document
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.queue import requested_documents
from tallygate_worker.sources.reader import BadValue, QueryFailed, SourceReader

_ANY_ID = "0"
_MOST_SAMPLES = 20


def has_rows(document: Document) -> bool:
    return bool(document.rows or document.fault)


async def try_source(
    reader: SourceReader, proven: Sequence[str], others: Sequence[str], *, quick_s: float
) -> float:
    """Gives the seconds that the deciding read took, or raises `ReadFailed`.

    The source has given the rows of `proven` before. An id without rows is no test, since Postgres
    skips most of a query that finds nothing. Each document gets `quick_s` first, so that one on
    which the query hangs holds nothing up.
    """
    samples = list(dict.fromkeys([*proven, *others]))
    failed = []
    for document_id in samples or [_ANY_ID]:
        started = time.monotonic()
        try:
            if has_rows(*await reader.read([document_id], timeout_s=quick_s)):
                return time.monotonic() - started
        except QueryFailed:
            failed.append(document_id)
    try:
        if failed:
            started = time.monotonic()
            await reader.read([random.choice([f for f in failed if f in proven] or failed)])
    except BadValue:
        # The only document that was ever asked for has no other to be compared with.
        if len(samples) != 1:
            raise
        await reader.read([_ANY_ID])
    return time.monotonic() - started


async def sample_documents(ledger: Ledger, config: Config, source: str | None) -> list[str]:
    """Some documents that requests have asked `source` for."""
    policies = [name for name, policy in config.policies.items() if policy.source == source]
    return await requested_documents(ledger, policies=policies, limit=_MOST_SAMPLES)
