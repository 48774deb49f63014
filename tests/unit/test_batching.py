"""Concurrent items share a batch, within its limits, and one bad item fails alone."""

import asyncio

from tallygate_worker.batching import Batcher


def run(items, characters=0, **options):
    batches = []

    async def double(batch):
        batches.append(batch)
        if 13 in batch:
            raise ValueError
        if 666 in batch:
            raise KeyError
        return [2 * item for item in batch]

    async def job():
        batcher = Batcher(double, **options)
        serving = asyncio.create_task(batcher.serve())
        submitted = [batcher.submit(item, characters) for item in items]
        results = await asyncio.gather(*submitted, return_exceptions=True)
        serving.cancel()
        return results

    return asyncio.run(job()), batches


def test_a_batch_is_limited_by_count_and_by_size():
    assert run(range(5), limit=lambda: 3) == ([0, 2, 4, 6, 8], [[0, 1, 2], [3, 4]])
    assert run(range(3), characters=5_000_000)[1] == [[0, 1], [2]]


def test_a_lingering_batch_starts_when_flushed_or_when_its_time_is_up():
    assert run(range(3), linger_s=0.01) == ([0, 2, 4], [[0, 1, 2]])

    async def echo(batch):
        return [batch] * len(batch)

    async def job():
        batcher = Batcher(echo, linger_s=3600)
        serving = asyncio.create_task(batcher.serve())
        batcher.flush()
        first = batcher.submit(1)
        await asyncio.sleep(0.01)
        batcher.submit(2)
        batcher.flush()
        assert await asyncio.wait_for(first, 10) == [1, 2]
        serving.cancel()

    asyncio.run(job())


def test_only_the_member_at_fault_fails():
    results, _ = run(range(64))

    assert isinstance(results.pop(13), ValueError)
    assert results == [2 * item for item in range(64) if item != 13]


def test_an_unforeseen_error_fails_one_member_too():
    (first, second, third), _ = run([1, 666, 2])

    assert (first, type(second), third) == (2, KeyError, 4)
