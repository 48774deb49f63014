"""`tallygate.consume`: each accepted amount takes effect once, and none is skipped."""

import asyncio
import re
from collections import Counter
from contextlib import suppress

import asyncpg
import confluent_kafka
import pytest
from confluent_kafka.admin import AdminClient

import tallygate
from harness import payouts
from harness.accepts import accepted, publish


@pytest.fixture
def shop(deployment):
    deployment.sql(
        "create table payouts (request_id text, order_id text, amount numeric, unit text)"
    )
    return deployment


def ids(how_many, start=0):
    return [f"refund-{number}" for number in range(start, start + how_many)]


def paid(shop):
    return Counter(row[0] for row in shop.sql("select request_id from payouts"))


async def pay(connection, event):
    await connection.execute(
        "insert into payouts values ($1, null, $2)", event.request_id, event.amount
    )


def consuming(shop, handler=pay, **options):
    settings = {"name": "payouts", "policies": ["refunds"], "stop_at_end": True}
    settings |= {"kafka": shop.config.kafka, "dsn": payouts.own_schema(shop), "schema": shop.name}
    return tallygate.consume(handler, **settings | options)


def consume(shop, handler=pay, **options):
    return asyncio.run(consuming(shop, handler, **options))


async def until(condition):
    async with asyncio.timeout(60):
        while not await asyncio.to_thread(condition):  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def test_only_committed_events_of_the_named_policies_are_handled(shop):
    publish(shop, [accepted("aborted")], commit=False)
    publish(shop, [accepted("ours"), accepted("ours"), accepted("theirs", policy="credits")])

    assert consume(shop) == 1
    assert paid(shop) == {"ours": 1}

    assert consume(shop, policies=["refunds", "credits"]) == 1
    assert paid(shop) == {"ours": 1, "theirs": 1}


def test_the_example_pays_once_though_it_is_killed(shop):
    for wave in range(2):
        publish(shop, map(accepted, ids(300, start=300 * wave)))
        payouts.kill_while_paying(shop, kills=1, most_each=20)

    assert payouts.start_example(shop, "--stop-at-end", INSTANCE_ID="only").wait(120) == 0

    assert paid(shop) == Counter(ids(600))


def test_a_rewound_group_reads_everything_again_and_pays_nothing(shop):
    publish(shop, map(accepted, ids(50)))
    assert consume(shop) == 50
    ends = payouts.group_offsets(shop)

    assert payouts.group_offsets(shop, move_to=0) == [0, 0]

    assert consume(shop) == 0
    assert payouts.group_offsets(shop) == ends
    assert paid(shop) == Counter(ids(50))


def test_a_database_that_loses_its_commits_is_paid_again_though_kafka_has_moved_on(shop):
    publish(shop, map(accepted, ids(5)), partition=0)

    async def scene():
        running = asyncio.create_task(consuming(shop, stop_at_end=False))
        await until(lambda: payouts.group_offsets(shop)[0] > 0)
        await asyncio.to_thread(shop.sql, "truncate payouts, tallygate_handled, tallygate_offsets")
        await asyncio.to_thread(publish, shop, [accepted("refund-5")], partition=0)
        await until(lambda: len(paid(shop)) == 6)
        running.cancel()

    asyncio.run(scene())

    assert paid(shop) == Counter(ids(6))


def test_instances_that_race_for_the_same_events_pay_each_once(shop):
    publish(shop, map(accepted, ids(200)))

    async def race():
        # With other policies they are in other groups, so each reads every partition, as a member
        # does that has not noticed its eviction.
        return await asyncio.gather(
            consuming(shop),
            consuming(shop, policies=["refunds", "a"]),
            consuming(shop, policies=["refunds", "b"], events_per_transaction=7),
        )

    assert sum(asyncio.run(race())) == 200
    assert paid(shop) == Counter(ids(200))


def test_an_instance_that_joins_takes_a_share(shop):
    publish(shop, map(accepted, ids(400)))
    calls = Counter()

    def handler(who):
        async def pay_slowly_until_both_work(connection, event):
            calls[who] += 1
            await pay(connection, event)
            await asyncio.sleep(0.1 if len(calls) == 1 else 0)

        return pay_slowly_until_both_work

    async def scene():
        running = []
        for who in ("first", "second"):
            running.append(asyncio.create_task(consuming(shop, handler(who), stop_at_end=False)))
            await until(lambda who=who: calls.get(who))
        await until(lambda: len(paid(shop)) == 400)
        for task in running:
            task.cancel()
        await asyncio.wait(running)

    asyncio.run(scene())

    assert paid(shop) == Counter(ids(400))


async def raises(connection):
    raise RuntimeError("the bank said no")


async def swallows_an_error(connection):
    with suppress(asyncpg.PostgresError):
        await connection.execute("select 1 / 0")


async def commits(connection):
    await connection.execute("commit")


async def rolls_back(connection):
    await connection.execute("rollback")


async def awaits_a_cancelled_task(connection):
    task = asyncio.create_task(asyncio.sleep(60))
    task.cancel()
    await task


async def hangs(connection):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("fault", "said", "options"),
    [
        (raises, "at attempt 2: RuntimeError.*the bank said no", {}),
        (raises, "the bank said no", {"events_per_transaction": 10}),
        (swallows_an_error, "caught the error of a statement", {}),
        (swallows_an_error, "caught the error of a statement", {"events_per_transaction": 10}),
        (commits, "a handler must not commit", {"events_per_transaction": 10}),
        (rolls_back, "ended its transaction", {}),
        (awaits_a_cancelled_task, "CancelledError", {"attempts": 1}),
        (hangs, "timed out", {"timeout_s": 1, "attempts": 1}),
    ],
)
def test_a_failing_handler_stops_the_consumer_and_its_event_comes_next(shop, fault, said, options):
    publish(shop, map(accepted, ids(3)), partition=0)

    async def fails_on_the_second(connection, event):
        await pay(connection, event)
        if event.request_id == "refund-1":
            await fault(connection)

    with pytest.raises(tallygate.HandlerFailed, match=said) as failure:
        consume(shop, fails_on_the_second, **{"attempts": 2} | options)

    assert "'refund-1'" in str(failure.value)
    assert paid(shop) == {"refund-0": 1}
    assert consume(shop) == 2
    assert paid(shop) == Counter(ids(3))


def test_passing_failures_and_lost_connections_are_retried(shop):
    publish(shop, [accepted("refund-0")])
    lose = "select pg_terminate_backend(pg_backend_pid())"
    faults = ["select 1 / 0", lose, lose, lose]

    async def unlucky(connection, event):
        await pay(connection, event)
        if faults:
            await connection.execute(faults.pop())
        with suppress(asyncpg.PostgresError):
            async with connection.transaction():
                await connection.execute("select 1 / 0")

    assert consume(shop, unlucky, attempts=2) == 1
    assert (paid(shop), faults) == ({"refund-0": 1}, [])


@pytest.mark.parametrize(
    ("record", "said"),
    [(b"{", "not valid JSON"), (accepted("new", schema_version=2), "schema_version 2.*upgrade")],
)
def test_an_unreadable_event_stops_the_consumer_until_it_is_skipped_by_name(shop, record, said):
    publish(shop, [accepted("before"), record, accepted("after")], partition=0)

    for _ in range(2):
        with pytest.raises(tallygate.UnreadableEvent, match=f"partition 0, offset 1: .*{said}"):
            consume(shop)
        assert paid(shop) == {"before": 1}

    assert consume(shop, skip_unreadable=[(0, 1)]) == 1


def test_events_that_expired_unread_stop_the_consumer(shop):
    publish(shop, map(accepted, ids(2)), partition=0)
    consume(shop)
    publish(shop, map(accepted, ids(5, start=2)), partition=0)
    admin = AdminClient({"bootstrap.servers": shop.bootstrap_servers})
    before = confluent_kafka.TopicPartition(f"{shop.name}.accepted", 0, 6)
    [deleted] = admin.delete_records([before]).values()
    deleted.result()

    with pytest.raises(tallygate.Unavailable, match=r"Offsets 2 to 5 .* expired unread"):
        consume(shop)

    shop.sql("update tallygate_offsets set next_offset = 6")
    assert consume(shop) == 2


def test_the_manuals_plain_sql_pays_once(shop):
    manual = (payouts.EXAMPLES.parent / "consumers.md").read_text()
    tables, statement = re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)
    for table in tables.split(";")[:-1]:
        shop.sql(table)
    publish(shop, [accepted("refund-0"), accepted("refund-1")])

    for _ in range(2):
        shop.sql(statement, f"{shop.name}-event-of-refund-0", "refund-0", "64.90", "USD")

    assert consume(shop) == 1
    assert paid(shop) == Counter(ids(2))


def test_a_consumer_that_is_set_up_wrongly_says_so_at_once(shop):
    elsewhere = shop.config.kafka.model_copy(update={"topic_prefix": "misspelt"})
    with pytest.raises(tallygate.Unavailable, match=r"no topic misspelt\.accepted"):
        consume(shop, kafka=elsewhere)
    with pytest.raises(tallygate.Unavailable, match='schema "missing" does not exist'):
        consume(shop, schema="missing")
    with pytest.raises(ValueError, match="policies: must be a list"):
        consume(shop, policies="refunds")
    with pytest.raises(ValueError, match=r"^dsn: not a valid Postgres URL(?!.*secret)"):
        consume(shop, dsn="postgresql://me:secret@127.0.0.1:secret/shop")
