"""Our two ways to read a batch, against aiokafka's own. Its snappy has xerial's framing."""

import hashlib
from dataclasses import astuple

import pytest
from aiokafka import TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from hypothesis import given
from hypothesis import strategies as st

from tallygate._io.aiokafka_patches import PackedBatch, whole_batches
from tallygate_worker.kafka.batches import SMALL_BYTES, read_small, stream

PARTITION = TopicPartition("requests", 3)
CODECS = range(5)
FIELDS = st.none() | st.binary(max_size=300)
HEADERS = st.lists(st.tuples(st.text(max_size=5), FIELDS), max_size=3)


def batch_of(codec, records):
    builder = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, -1, 2**30)
    for offset, (key, value, headers) in enumerate(records):
        builder.append(offset, 10**12 - offset, key, value, headers)
    return bytes(builder.build())


def streamed(data, start=0):
    return [record for record in stream(PARTITION, PackedBatch(data, start)) if record]


def fetched(batches, start=0, value_deserializer=None):
    return list(
        fetcher.PartitionRecords(PARTITION, batches, [], start, None, value_deserializer, True, 1)
    )


@given(st.sampled_from(CODECS), st.lists(st.tuples(FIELDS, FIELDS, HEADERS), min_size=1), st.data())
def test_both_ways_give_what_aiokafka_gives(codec, records, data):
    batch, start = batch_of(codec, records), data.draw(st.integers(0, len(records) - 1))
    expected = fetched(MemoryRecords(batch), start)

    assert len(expected) == len(records) - start
    assert streamed(batch, start) == expected
    assert read_small(PARTITION, PackedBatch(batch, start))[0] == expected


@pytest.mark.parametrize("codec", CODECS)
def test_a_stream_keeps_little_of_a_large_record_and_goes_on_after_it(codec):
    large = bytes(range(256)) * 8192
    headers = [("n" * 5000, large), *[("h", b"")] * 200]
    batch = batch_of(codec, [(large, large, headers), (b"k", large[:SMALL_BYTES], [])])

    first, second = streamed(batch)

    assert read_small(PARTITION, PackedBatch(batch, 0)) is None
    kept = (("n" * 4096, large[:4096]), *[("h", b"")] * 127)
    digest = hashlib.sha256(large).digest()
    assert astuple(first)[5:] == (large[:4096], None, None, len(large), len(large), kept, digest)
    assert (second.offset, second.key, second.value) == (1, b"k", large[:SMALL_BYTES])


@pytest.mark.parametrize("codec", CODECS)
def test_a_batch_that_is_cut_short_is_an_error_of_kafkas(codec):
    batch = batch_of(codec, [(None, b"x" * 2_000_000, [])])
    with pytest.raises(CorruptRecordException):
        streamed(batch[: len(batch) * 3 // 4])


def test_the_crc_of_a_packed_batch_is_checked():
    batch, options = batch_of(4, [(None, b"x" * 1000, [])]), whole_batches()

    [record] = fetched(fetcher.MemoryRecords(batch), **options)

    assert record.value == PackedBatch(batch, 0)
    with pytest.raises(CorruptRecordException, match="CRC"):
        fetched(fetcher.MemoryRecords(batch[:-1] + bytes([batch[-1] ^ 1])), **options)
