"""Give a ledger and its topics one history again.

What is on the topics has been acted on, so it stands, and the ledger takes it in. A decision that
contradicts it and was never published is withdrawn. What the ledger published and the topics lack
is queued again. All of that is one Postgres transaction.

Publishers are fenced first, and the same producer writes a new marker last, just before Postgres
commits. So either nothing was published in between, or the recovery fails and changes nothing. If
it dies between the two commits, the marker matches no ledger: workers halt, and it can be repeated.

A dry run starts no producer, so it fences nobody. It does the same work in Postgres and rolls back.
"""

from dataclasses import asdict, dataclass, replace
from uuid import UUID, uuid4

from aiokafka.errors import ProducerFenced

from tallygate_ops.operators.acting import NotDone, Signature, record
from tallygate_ops.recovery import reading
from tallygate_worker.config import Addresses
from tallygate_worker.kafka.topics import check_topics
from tallygate_worker.ledger import outbox, recovery, workers
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.outbox import Batches, Marker
from tallygate_worker.ledger.recovery import Recovery
from tallygate_worker.publishing.divergence import divergence, marker_end
from tallygate_worker.publishing.marker import fencing_producer, probe, read_marker, write_marker

_STOP_THE_WORKERS = "Stop every worker, wait a few seconds and run this again. Nothing was changed."


@dataclass(frozen=True, slots=True)
class Consent:
    """What only an operator can know to be safe."""

    take_over: UUID | None = None
    republish: bool = False
    accept_gaps: bool = False


async def recover(
    config: Addresses, ledger: Ledger, by: Signature, consent: Consent, *, dry_run: bool = False
) -> Recovery:
    kafka = config.kafka
    await check_topics(kafka)
    if await workers.live_workers(ledger):
        raise NotDone(f"A worker is running. {_STOP_THE_WORKERS}")
    if dry_run:
        # A transaction that a dead publisher left open is waited out, where fencing would end it.
        marker, batches = await _histories(config, ledger, consent, await marker_end(kafka))
        async with ledger.trial() as within:
            return await _rebuild(config, within, marker, batches, consent)
    try:
        async with fencing_producer(kafka) as producer:
            end = await probe(producer, kafka)
            marker, batches = await _histories(config, ledger, consent, end)
            async with ledger.transaction() as within:
                done = await _rebuild(config, within, marker, batches, consent)
                await record(within, by, "recover", **asdict(done))
                number = max(batches.stamped, marker.batch if marker else 0) + 1
                new = Marker(batches.ledger_id, number, uuid4())
                await recovery.recovery_set_batch(within, last=new)
                await write_marker(producer, kafka, new)
    except ProducerFenced:
        raise NotDone(f"A worker began to publish meanwhile. {_STOP_THE_WORKERS}") from None
    return done


async def _histories(
    config: Addresses, ledger: Ledger, consent: Consent, end: int
) -> tuple[Marker | None, Batches]:
    """Kafka's, up to the offset `end` of the marker's topic, and the ledger's."""
    marker = await read_marker(config.kafka, end)
    batches = await outbox.batches(ledger)
    if marker and marker.ledger_id != batches.ledger_id:
        _check_take_over(marker, batches, consent)
    return marker, batches


def _check_take_over(marker: Marker, batches: Batches, consent: Consent) -> None:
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
    await recovery.recovery_begin(ledger)
    expired = await reading.copy_events(ledger, config.kafka, accept_gaps=consent.accept_gaps)
    await recovery.recovery_compare(ledger)
    in_doubt = (cause or not marker) and not consent.accept_gaps
    if in_doubt and await recovery.recovery_gaps_covered(ledger) < len(expired):
        raise NotDone(
            f"Events that this ledger may not know have expired from {', '.join(expired)}. Their "
            "requests and rows could pay a second time. Restore a newer backup, or take that risk "
            "with --accept-gaps."
        )
    await reading.copy_requests(ledger, config.kafka)
    await recovery.recovery_withdraw(ledger)
    if forks := await recovery.recovery_forks(ledger):
        raise NotDone(
            f"The ledger has published other decisions than the topics hold, as for "
            f"{', '.join(forks)}. Reconcile those by hand, and recover into a "
            "newly migrated schema."
        )
    republished = await recovery.recovery_republish(ledger, expired=bool(expired))
    if republished and not consent.republish:
        raise NotDone(
            f"The topics lack {republished:,} events that the ledger has published. If this is the "
            "right cluster, send them again with --republish. Each keeps its event_id: a consumer "
            "that has read one before, and does not record event ids, would pay twice."
        )
    rows_spent = await recovery.recovery_spend(ledger)
    await recovery.recovery_restore(ledger)
    # Another cluster has other offsets.
    other_offsets = bool(republished) or not marker or marker.batch < batches.cleared
    await recovery.recovery_read_again(ledger, other_offsets=other_offsets)
    summary = await recovery.recovery_summary(ledger)
    return replace(summary, cause=cause, rows_spent=rows_spent, republished=republished)
