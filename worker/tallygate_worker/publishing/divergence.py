"""Check that the ledger and the topics have one history, and find where publishing stopped."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from tallygate._io.kafka_settings import Kafka
from tallygate_worker.errors import Diverged
from tallygate_worker.kafka.offsets import read_offsets
from tallygate_worker.ledger import outbox
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.outbox import Batches, Marker
from tallygate_worker.publishing.marker import read_marker

_ADVICE = (
    "Nothing more is published. If the configuration is right, run `tallygate recover`; see "
    "Disasters in docs/guarantees.md."
)


def divergence(before: Batches, marker: Marker | None, after: Batches) -> str | None:
    """Why `marker` cannot belong to a ledger that was read just before and just after it."""
    if marker is None:
        if before.cleared == 0:
            return None
        return (
            f"The ledger has published {before.cleared} batches, but Kafka has no marker: this is "
            "another Kafka cluster or topic_prefix, or the topics were deleted."
        )
    if marker.ledger_id != after.ledger_id:
        return (
            f"The topics belong to another ledger ({marker.ledger_id}; this one is "
            f"{after.ledger_id}): two deployments share a topic_prefix, or the database was "
            "replaced."
        )
    if marker.batch < before.cleared:
        return (
            f"Kafka is at batch {marker.batch}, behind the ledger's {before.cleared}: the cluster "
            "was restored, swapped for a copy or lost records."
        )
    if marker.batch > after.stamped:
        return (
            f"Kafka is at batch {marker.batch}, ahead of the ledger's {after.stamped}: the "
            "database was restored from a backup or lost commits in a failover."
        )
    for batches in (before, after):
        known = {batches.cleared: batches.cleared_id, batches.stamped: batches.stamped_id}
        if known.get(marker.batch, marker.batch_id) != marker.batch_id:
            return (
                f"Kafka's batch {marker.batch} is not the ledger's: the database was restored, or "
                "a copy of it has published to the same topics."
            )
    return None


async def marker_end(kafka: Kafka, *, stable: bool = False) -> int:
    ranges = await read_offsets(kafka, [kafka.topics.marker], stable=stable)
    return next(iter(ranges.values())).stop


async def last_committed(
    ledger: Ledger, kafka: Kafka, find_end: Callable[[], Awaitable[int]]
) -> tuple[Marker | None, Batches]:
    """Raises `Diverged`. The ledger is read before and after, since a publisher may be at work."""
    before = await outbox.batches(ledger)
    marker = await read_marker(kafka, await find_end())
    cause = None
    # The first batch is a marker alone, so no event is ever written before there is a marker.
    if marker is None and before.cleared == 0:
        events = await read_offsets(kafka, [kafka.topics.accepted, kafka.topics.holds])
        if any(offsets.stop for offsets in events.values()):
            marker = await read_marker(kafka, await find_end())
            if marker is None:
                cause = (
                    "The event topics are not empty, but this ledger has published nothing and "
                    "Kafka has no marker: the database was replaced and the marker's topic deleted."
                )
    after = await outbox.batches(ledger)
    if cause := cause or divergence(before, marker, after):
        raise Diverged(f"{cause} {_ADVICE}")
    return marker, after


async def compare_histories(ledger: Ledger, kafka: Kafka) -> None:
    """Raises `Diverged`. Writes nothing, so it disturbs no publisher."""
    # Waiting out a dead publisher's open transaction would delay its replacement. Stopping short
    # of it can only make Kafka look further behind, so only then is the wait needed.
    with suppress(Diverged):
        await last_committed(ledger, kafka, partial(marker_end, kafka, stable=True))
        return
    await last_committed(ledger, kafka, partial(marker_end, kafka))
