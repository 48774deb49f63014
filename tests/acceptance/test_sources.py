"""Users' own tables."""

import re
from decimal import Decimal
from pathlib import Path

import pytest

from harness.deployment import Deployment, eventually

pytestmark = pytest.mark.xdist_group("sources")

UUID = "0b9c1c5e-7f39-4a51-9d0e-3f2a6b8c4d10"
QUERY = """
    select {id} as document_id, line_no as row_id, title as description, {amount} as amount,
           currency as unit
    from {schema}.{table} where {id} = any($1) order by line_no desc; """
SOURCES = {
    "orders": {},
    "by_uuid": {"id": "order_key"},
    "by_text": {"id": "order_id::text"},
    "floats": {"amount": "amount::float8"},
    "money": {"amount": "amount::numeric::money"},
    "divides": {"amount": "amount / (order_id - 13)"},
    "writes": {"amount": "amount + nextval('{schema}.counter')"},
    "later": {"table": "later_lines"},
    "slow": {"amount": "(select amount from {schema}.delay, pg_sleep(seconds))"},
}


@pytest.fixture(scope="module")
def shop(services, tmp_path_factory):
    with Deployment(services, tmp_path_factory.mktemp("sources")) as deployment:
        deployment.migrate()
        for statement in (
            "create domain price as numeric(65, 30)",
            "create sequence counter",
            "create table delay as select 30 as seconds",
            """create table order_lines (order_id integer, order_key uuid, line_no integer,
                                         title varchar(80), amount price, currency char(4))""",
            f"""insert into order_lines values
                (7, '{UUID}', 1, 'Kettle', 39.90, 'usd'), (7, '{UUID}', 2, 'Mug', 1000, 'usd'),
                (8, null, 1, 'Kettle', null, 'USD'), (13, null, 1, 'Mug', 1, 'USD'),
                (9, null, 1, 'Mug', 1, 'USD'), (9, null, 1, 'Mug', 1, 'USD'),
                (14, null, 1, 'Mug', 1, 'USD')""",
        ):
            deployment.sql(statement)
        deployment.settings["sources"] = {}
        for name, parts in SOURCES.items():
            parts = {"id": "order_id", "amount": "amount", "table": "order_lines"} | parts
            query = QUERY.format(schema="{schema}", **parts).format(schema=deployment.name)
            deployment.settings["sources"][name] = {"query": query}
            policy = {"source": name, "bounds": {"USD": ["0", "5000"]}, "rows": "reusable"}
            deployment.settings["policies"][name] = policy
        deployment.settings["sources"]["slow"]["timeout_s"] = 0.5
        deployment.environment["TALLYGATE_SOURCES__BY_TEXT__DSN"] = deployment.dsn
        deployment.start_worker()
        yield deployment


def a_request(shop, policy, document_id):
    return shop.request([], policy=policy, document_id=document_id, question="All of it?")


def waits_for(shop, source, words):
    return eventually(
        lambda: [
            entry
            for entry in shop.workers[0].logs("waiting")
            if entry["service"] == f"source {source}" and words in entry["cause"]
        ]
    )


@pytest.mark.parametrize(
    ("policy", "document_id"), [("orders", "7"), ("by_uuid", UUID), ("by_text", "7")]
)
def test_ids_may_be_integers_uuids_or_text(shop, policy, document_id):
    event = shop.judge(a_request(shop, policy, document_id))
    assert (event["value"], event["rows"]) == ("1039.90", ["2", "1"])


@pytest.mark.parametrize(
    ("policy", "document_id"),
    [("orders", "007"), ("orders", "x"), ("by_uuid", UUID.upper()), ("by_uuid", "x")],
)
def test_another_spelling_of_an_id_cannot_reach_the_same_rows(shop, policy, document_id):
    assert shop.judge(a_request(shop, policy, document_id))["reason"] == "no_source_rows"


@pytest.mark.parametrize(
    ("policy", "document_id", "words"),
    [
        ("floats", "7", "amount column of source floats has the type double precision"),
        ("money", "7", "amount column of source money has the type money"),
        ("orders", "8", "Row 1 has a NULL amount"),
        ("orders", "9", "The row_id 1 is repeated"),
    ],
)
def test_a_fault_in_the_rows_is_named_before_any_model_is_paid(shop, policy, document_id, words):
    calls = len(shop.first.calls)
    event = shop.judge(a_request(shop, policy, document_id))
    assert event["reason"] == "source_invalid"
    assert words in event["detail"]
    assert len(shop.first.calls) == calls


def test_a_document_that_breaks_the_query_fails_alone(shop):
    requests = [a_request(shop, "divides", each) for each in ("14", "13", "9" * 12, "14")]
    shop.send(*requests, partition=0)

    events = [shop.wait_for_events(1, request["request_id"])[0] for request in requests]

    assert [event.get("reason") for event in events] == [
        None,
        "source_invalid",
        "no_source_rows",
        None,
    ]
    assert "DivisionByZero" in events[1]["detail"]


def test_a_query_cannot_write(shop):
    shop.send(request := a_request(shop, "writes", "7"))
    waits_for(shop, "writes", "read-only transaction")
    assert not shop.sql("select from counter where is_called")
    assert not shop.events(request["request_id"])


@pytest.mark.parametrize(
    ("source", "cause", "cure"),
    [
        ("later", "does not exist", "create table later_lines as table order_lines"),
        ("slow", "statement timeout", "update delay set seconds = 0"),
    ],
)
def test_a_source_that_fails_delays_only_its_own_requests(shop, source, cause, cure):
    shop.send(waiting := a_request(shop, source, "7"))
    waits_for(shop, source, cause)
    assert shop.judge(a_request(shop, "orders", "7"))["type"] == "accepted"

    shop.sql(cure)

    assert shop.wait_for_events(1, waiting["request_id"])[0]["type"] == "accepted"


def test_a_locked_source_with_a_backlog_leaves_room_for_the_others(deployment):
    deployment.sql("create table lines as table source_rows")
    query = f"select * from {deployment.name}.lines where document_id = any($1)"
    deployment.settings["worker"]["max_in_flight"] = 4
    deployment.settings["sources"] = {"locked": {"query": query, "timeout_s": 1}}
    policies = deployment.settings["policies"]
    policies["stuck"] = policies["refunds"] | {"source": "locked"}
    stuck, free = deployment.requests(100, policy="stuck"), deployment.requests(10)
    deployment.sql("begin")
    deployment.sql("lock table lines")
    deployment.send(*stuck, *free, partition=0)
    worker = deployment.start_worker()

    # Waiting out the timeout for each of the others first would take over a minute.
    assert {event["policy"] for event in deployment.wait_for_events(10)} == {"refunds"}

    # No request need reach the source for the worker to see that it is back.
    deployment.sql("update pending set ready_at = 'infinity'")
    deployment.sql("commit")
    assert worker.wait_for_log("resumed")[0]["service"] == "source locked"


def test_rows_that_change_while_the_ledger_is_stuck_are_held(deployment):
    request = deployment.request()
    deployment.start_worker()
    deployment.sql("begin")
    deployment.sql("lock table calls")
    deployment.send(request)
    eventually(
        lambda: deployment.sql(
            "select from pg_locks where relation = 'calls'::regclass and not granted"
        )
    )
    deployment.sql("update source_rows set amount = amount + 1")
    deployment.sql("commit")

    assert deployment.wait_for_events(1)[0]["reason"] == "source_changed"


def test_a_fresh_replay_that_an_outage_interrupts_asks_only_once(deployment):
    worker = deployment.start_worker()
    request = deployment.request(expected="1")
    deployment.judge(request)
    gone = []

    async def answer(call):
        await deployment.first.until(lambda: gone)
        return call.claim()

    deployment.first.script = answer
    deployment.run("holds", "replay", request["request_id"], "--fresh", "--note", "Again")
    eventually(lambda: len(deployment.first.calls) == 2)
    gone.append(deployment.sql("alter table source_rows rename to elsewhere"))
    worker.wait_for_log("waiting")
    deployment.sql("alter table elsewhere rename to source_rows")

    assert deployment.wait_for_events(2)[1]["attempt"] == 2
    assert len(deployment.first.calls) == len(deployment.second.calls) == 2


def test_doctor_tries_each_source(shop):
    findings = {f["subject"]: f for f in shop.run_json("doctor", "--document", "8", status=1)}

    assert "float8" in findings["source floats"]["detail"]
    assert "Row 1 has a NULL amount" in findings["source orders"]["detail"]
    assert findings["source source_rows"]["status"] == "warning"


def test_the_manuals_refund_recipe_pays_each_received_unit_its_share(deployment):
    manual = (Path(__file__).parents[2] / "docs" / "sources.md").read_text()
    deployment.sql(
        """create table order_lines as
           select 7 as order_id, line_no, title, total, discount, quantity, quantity_received,
                  'USD' as currency
           from (values (1, 'Mug', 20.00, 10.00, 3, 3), (2, 'Kettle', 80.00, 0, 2, 1),
                        (3, 'Toaster', 54.00, 0, 1, 0))
               as line (line_no, title, total, discount, quantity, quantity_received)"""
    )
    deployment.sql(re.search(r"create view .*?;", manual, re.DOTALL)[0])

    rows = deployment.sql("select row_id, amount from refundable_units order by line_no, n")

    amounts = map(Decimal, ("3.33", "3.34", "3.33", "40.00"))
    assert dict(map(tuple, rows)) == dict(zip(("1.1", "1.2", "1.3", "2.1"), amounts, strict=True))
