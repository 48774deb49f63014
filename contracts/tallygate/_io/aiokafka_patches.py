"""All that we patch in aiokafka or reach by a private name. Check it before raising its version."""

import asyncio
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import aiokafka
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.consumer import fetcher
from aiokafka.errors import KafkaError
from aiokafka.protocol.transaction import EndTxnRequest
from aiokafka.record.memory_records import MemoryRecords

# The tasks that run for as long as a client works.
_CONNECTION_TASKS = ("_client._sync_task",)
_FETCH_TASKS = (*_CONNECTION_TASKS, "_fetcher._fetch_task")
_GROUP_TASKS = ("_coordinator._coordination_task",)
_PRODUCER_TASKS = ("client._sync_task", "_sender._sender_task")
# Those that come and go.
_FETCHES = "_fetcher._pending_tasks"
_GROUP_CHORES = ("_coordinator._heartbeat_task", "_coordinator._commit_refresh_task")

_PartitionRecords: Any = getattr(fetcher, "PartitionRecords", None)


class UnsupportedAiokafka(RuntimeError):
    """Not a `KafkaError`, since trying again would not help."""


def _require(owner: Any, *names: str) -> None:
    for name in names:
        try:
            attrgetter(name)(owner)
        except AttributeError:
            raise UnsupportedAiokafka(
                f"aiokafka {aiokafka.__version__} has no {name}, which Tallygate relies on. "
                "Install a version that Tallygate's requirements allow; `pip check` names them."
            ) from None


def require_private_names(client: Any) -> None:
    """Of a client that has started. Without one, it would go quiet or leak tasks unnoticed."""
    if isinstance(client, aiokafka.AIOKafkaProducer):
        _require(client, *_PRODUCER_TASKS, "_closed")
    elif isinstance(client, AIOKafkaAdminClient):
        _require(client, *_CONNECTION_TASKS)
    else:
        _require(client, *_FETCH_TASKS, _FETCHES, "_group_id")
        if client._group_id is not None:
            _require(client, *_GROUP_TASKS, *_GROUP_CHORES)


def _present(client: Any, *names: str) -> Iterator[Any]:
    """Each kind of client has only some of the names, and fewer if it failed to start."""
    for name in names:
        owner, attribute = name.split(".")
        if (found := getattr(getattr(client, owner, None), attribute, None)) is not None:
            yield found


def background_tasks(client: Any) -> list[asyncio.Task[Any]]:
    return list(_present(client, *_FETCH_TASKS, *_GROUP_TASKS, *_PRODUCER_TASKS))


def all_tasks(client: Any) -> set[asyncio.Task[Any]]:
    tasks = {*background_tasks(client), *_present(client, *_GROUP_CHORES)}
    return tasks.union(*_present(client, _FETCHES))


def connections_of(client: Any) -> aiokafka.AIOKafkaClient:
    return client.client if isinstance(client, aiokafka.AIOKafkaProducer) else client._client


async def disconnect(client: Any) -> None:
    connections = connections_of(client)
    connections._sync_task = None  # Closing would raise whatever ended it.
    await connections.close()


async def mark_closed(producer: aiokafka.AIOKafkaProducer) -> None:
    """In place of `stop`, which would retry an undeliverable batch for ever."""
    producer._closed = True


def never_resend_a_commit(producer: aiokafka.AIOKafkaProducer) -> None:
    """A commit names the producer and its epoch, not the transaction. If one was resent, a delayed
    first copy could commit half of the next transaction. A new producer has a new epoch.
    """
    send = producer.client.send

    async def send_commit_once(node: int, request: Any, **options: Any) -> Any:
        try:
            return await send(node, request, **options)
        except KafkaError as error:
            if isinstance(request, EndTxnRequest):
                # The sender retries any KafkaError, and ends on anything else.
                raise ConnectionError("a commit went unanswered") from error
            raise

    producer.client.send = send_commit_once


class PackedBatch(NamedTuple):
    data: bytes
    """As the broker sent it."""
    start: int
    """The offset that was asked for. A batch comes whole, so it may hold earlier records."""


def whole_batches() -> dict[str, Any]:
    """The options for a consumer that unpacks nothing: each record's value is a `PackedBatch`.

    aiokafka still checks CRCs, and leaves out control batches and aborted transactions. It has no
    hook on a single consumer, so its module is patched; other consumers read as before.
    """
    _require(fetcher, "MemoryRecords", "PartitionRecords")
    fetcher.MemoryRecords, fetcher.PartitionRecords = _Fetched, _partition_records
    return {"value_deserializer": _leave_packed}


def _leave_packed(batch: PackedBatch) -> PackedBatch:
    return batch


def _partition_records(
    partition: Any, fetched: Any, aborted: Any, start: int, keys: Any, values: Any, *others: Any
) -> Any:
    if values is _leave_packed:
        fetched.start = start
    return _PartitionRecords(partition, fetched, aborted, start, keys, values, *others)


class _Fetched:
    """One partition's part of a fetch. Once it is given a `start`, its batches stay packed."""

    def __init__(self, data: bytes) -> None:
        self.start: int | None = None
        self._data, self._at = data, 0
        self._batches = batches = MemoryRecords(data)
        self.has_next, self.size_in_bytes = batches.has_next, batches.size_in_bytes

    def next_batch(self) -> Any:
        batch = self._batches.next_batch()
        if self.start is None:
            return batch
        at = self._at
        # A batch starts with its offset, in 8 bytes, and then the length of the rest, in 4.
        self._at += 12 + int.from_bytes(self._data[at + 8 : at + 12])
        if batch.is_control_batch:
            return batch
        return _BatchOfItself(batch, PackedBatch(self._data[at : self._at], self.start))


class _BatchOfItself:
    """To the fetcher this is a batch, and also the only record in that batch."""

    key = checksum = timestamp = timestamp_type = None
    headers = ()
    is_control_batch = False

    def __init__(self, batch: Any, packed: PackedBatch) -> None:
        self.value = packed
        self.validate_crc = batch.validate_crc
        self.next_offset = batch.next_offset
        self.offset = self.next_offset - 1
        self.producer_id = batch.producer_id
        if self.producer_id is not None:  # Batches in the formats before Kafka 0.11 have none.
            self.base_offset, self.is_transactional = batch.base_offset, batch.is_transactional

    def __iter__(self) -> Iterator[Any]:
        yield self
