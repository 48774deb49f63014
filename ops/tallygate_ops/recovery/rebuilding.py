"""Give a ledger and its topics one history again.

What is on the topics has been acted on, so it stands, and the ledger takes it in. A decision that
contradicts it and was never published is withdrawn. What the ledger published and the topics lack
is queued again. All of that is one Postgres transaction.

Publishers are fenced first, and the same producer writes a new marker last, just before Postgres
commits. So either nothing was published in between, or the recovery fails and changes nothing. If
it dies between the two commits, the marker matches no ledger: workers halt, and it can be repeated.

A dry run starts no producer, so it fences nobody. It does the same work in Postgres and rolls back.
"""

from contextlib import suppress
from dataclasses import asdict, dataclass
from uuid import UUID, uuid4

import orjson
from aiokafka.errors import ProducerFenced

from tallygate_ops.operators.acting import NotDone, Signature, record
from tallygate_ops.operators.transactions import transaction
from tallygate_ops.recovery import reading
from tallygate_worker.config import Addresses
from tallygate_worker.kafka.topics import check_topics
from tallygate_worker.ledger.database import Ledger, columns
from tallygate_worker.publishing.divergence import Batches, divergence, marker_end, read_batches
from tallygate_worker.publishing.marker import Marker, probe, read_marker, write_marker
from tallygate_worker.publishing.publisher import fencing_producer

_STOP_THE_WORKERS = "Stop every worker, wait a few seconds and run this again. Nothing was changed."


@dataclass(frozen=True, slots=True)
class Consent:
    """What only an operator can know to be safe."""

    take_over: UUID | None = None
    republish: bool = False
    accept_gaps: bool = False


@dataclass(frozen=True, slots=True)
class Recovery:
    cause: str | None
    accepted: int
    held: int
    rejected: int
    refused: int
    rows_spent: int
    withdrawn: list[str]
    holds_without_text: int
    republished: int


class _OnlyTrying(Exception):
    pass


async def recover(
    config: Addresses, ledger: Ledger, by: Signature, consent: Consent, *, dry_run: bool = False
) -> Recovery:
    kafka = config.kafka
    await check_topics(kafka)
    if await ledger.value("recovery_live_workers"):
        raise NotDone(f"A worker is running. {_STOP_THE_WORKERS}")
    if dry_run:
        # A transaction that a dead publisher left open is waited out, where fencing would end it.
        marker, batches = await _histories(config, ledger, consent, await marker_end(kafka))
        with suppress(_OnlyTrying):
            async with transaction(ledger) as within:
                done = await _rebuild(config, within, marker, batches, consent)
                raise _OnlyTrying
        return done
    try:
        async with fencing_producer(kafka) as producer:
            end = await probe(producer, kafka)
            marker, batches = await _histories(config, ledger, consent, end)
            async with transaction(ledger) as within:
                done = await _rebuild(config, within, marker, batches, consent)
                await record(within, by, "recover", **asdict(done))
                number = max(batches.stamped, marker.batch if marker else 0) + 1
                new = Marker(batches.ledger_id, number, uuid4())
                await within.fetch("recovery_set_batch", new.batch, new.batch_id)
                await write_marker(producer, kafka, new)
    except ProducerFenced:
        raise NotDone(f"A worker began to publish meanwhile. {_STOP_THE_WORKERS}") from None
    return done


async def _histories(
    config: Addresses, ledger: Ledger, consent: Consent, end: int
) -> tuple[Marker | None, Batches]:
    """Kafka's, up to the offset `end` of the marker's topic, and the ledger's."""
    marker = await read_marker(config.kafka, end)
    batches = await read_batches(ledger)
    _check_owner(marker, batches, consent)
    return marker, batches


def _check_owner(marker: Marker | None, batches: Batches, consent: Consent) -> None:
    if marker is None or marker.ledger_id == batches.ledger_id:
        return
    whose = f"The topics belong to another ledger, {marker.ledger_id}"
    if batches.cleared:
        raise NotDone(
            f"{whose}, and this one has published elsewhere. Check kafka.topic_prefix and "
            "postgres.schema. To replace that ledger, recover into a newly migrated schema."
        )
    if consent.take_over != marker.ledger_id:
        raise NotDone(
            f"{whose}. If that one is in use, give this deployment a topic_prefix of its own. If "
            f"it is lost, replace it with --take-over {marker.ledger_id}."
        )


async def _rebuild(
    config: Addresses, ledger: Ledger, marker: Marker | None, batches: Batches, consent: Consent
) -> Recovery:
    cause = divergence(batches, marker, batches)
    await _run_script(ledger, "recovery_begin")
    expired = await reading.copy_events(ledger, config.kafka, accept_gaps=consent.accept_gaps)
    await _run_script(ledger, "recovery_compare")
    in_doubt = (cause or not marker) and not consent.accept_gaps
    if in_doubt and await ledger.value("recovery_gaps_covered") < len(expired):
        raise NotDone(
            f"Events that this ledger may not know have expired from {', '.join(expired)}. Their "
            "requests and rows could pay a second time. Restore a newer backup, or take that risk "
            "with --accept-gaps."
        )
    await reading.copy_requests(ledger, config.kafka)
    await _run_script(ledger, "recovery_withdraw")
    if forks := await ledger.fetch("recovery_forks"):
        raise NotDone(
            f"The ledger has published other decisions than the topics hold, as for "
            f"{', '.join(row[0] for row in forks)}. Reconcile those by hand, and recover into a "
            "newly migrated schema."
        )
    republished = await ledger.value("recovery_republish", bool(expired))
    if republished and not consent.republish:
        raise NotDone(
            f"The topics lack {republished:,} events that the ledger has published. If this is the "
            "right cluster, send them again with --republish. Each keeps its event_id: a consumer "
            "that has read one before, and does not record event ids, would pay twice."
        )
    reusable = await _reusable(ledger)
    rows_spent = await ledger.value("recovery_spend", *columns(reusable, 2))
    await _run_script(ledger, "recovery_restore")

    [summary] = map(dict, await ledger.fetch("recovery_summary"))
    # Another cluster has other offsets. A mistaken request's record still needs its refusal.
    if summary.pop("any_mistaken") or republished or not marker or marker.batch < batches.cleared:
        await ledger.fetch("recovery_read_again")
    return Recovery(cause, rows_spent=rows_spent, republished=republished, **summary)


async def _run_script(ledger: Ledger, name: str) -> None:
    async with ledger.lend() as connection:
        await connection.execute(ledger.queries[name])


async def _reusable(ledger: Ledger) -> list[tuple[str, str]]:
    """By the policy as it was. If the ledger has lost that, rows pay once."""
    return [
        (name, version)
        for name, version, contents in await ledger.fetch("recovery_pipelines")
        if contents and orjson.loads(contents)["policy"]["rows"] == "reusable"
    ]
