"""`tallygate load` against Postgres: all or nothing, once, and never under a payment."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from harness.commands import invoke
from harness.deployment import Deployment, eventually
from tallygate_ops.loading.store import store
from tallygate_worker.ledger.database import Ledger

ORDER = "row_id,description,amount\nkettle,Kettle,39.90\ntoaster,Toaster,54.00\nmug,Mug,25.00\n"
OTHER = ORDER.replace("kettle,", "boiler,")

pytestmark = pytest.mark.xdist_group("load")


@pytest.fixture(scope="module")
def deployment(services, tmp_path_factory):
    with Deployment(services, tmp_path_factory.mktemp("load")) as deployment:
        deployment.migrate().start_worker()
        yield deployment


def load(deployment, text, document, *options, status=0):
    named = ["--document", document, "--unit", "USD"] if document else []
    return invoke(deployment, "load", "-", *named, *options, input=text, status=status)


def stored(deployment, document):
    query = "select row_id, amount::text from source_rows where document_id = $1 order by position"
    return list(map(tuple, deployment.sql(query, document)))


def test_piped_rows_are_loaded_once_and_then_judged(deployment):
    request = deployment.request(rows=None)
    document = request["document_id"]

    first = deployment.run("load", "-", "--document", document, "--unit", "usd", input=ORDER)
    again = load(deployment, ORDER, document)

    assert first.stdout == "Loaded 3 rows (documents: 1 new)\nTotal: 118.90 USD\n"
    assert again.stdout.startswith("Already loaded: 3 rows")
    event = deployment.judge(request)
    assert (event["value"], event["rows"]) == ("64.90", ["kettle", "mug"])


def test_one_file_holds_many_documents_and_each_is_numbered_in_order(deployment):
    text = "document_id,item,amount,currency\n" + "".join(
        f"{'ab'[n % 2]},Item,{n}.50,{('USD', 'EUR')[n % 2]}\n" for n in range(24)
    )

    outcome = json.loads(load(deployment, text, None, "--json").stdout)

    assert (outcome["rows"], outcome["totals"]) == (24, {"USD": "138.00", "EUR": "150.00"})
    assert stored(deployment, "b") == [(str(n + 1), f"{2 * n + 1}.50") for n in range(12)]
    more = load(deployment, text + "b,Item,1.00,EUR\nc,Item,1.00,EUR\n", None, "--replace")
    assert "1 new, 1 replaced, 1 unchanged" in more.stdout
    assert [len(stored(deployment, name)) for name in "abc"] == [12, 13, 1]


@pytest.mark.parametrize(
    ("last", "cause"), [("x,Item,oops", "line 3002"), ("7,Item,1.00", "on line 9 too")]
)
def test_a_late_fault_loads_nothing(deployment, last, cause):
    text = "row_id,item,amount\n" + "".join(f"{n},Item,1.00\n" for n in range(3000)) + last

    assert cause in load(deployment, text, "faulty", status=1).stderr
    assert stored(deployment, "faulty") == []


@pytest.mark.parametrize(
    "changed",
    [OTHER, ORDER + "lid,Lid,1.00\n", ORDER.rpartition("mug")[0], ORDER.replace("54.", "55.")],
    ids=["id", "longer", "shorter", "amount"],
)
def test_other_rows_need_replace(deployment, changed):
    document = deployment.request()["document_id"]
    before = stored(deployment, document)

    assert "--replace" in load(deployment, changed, document, status=1).stderr
    assert "Would load" in load(deployment, changed, document, "--replace", "--dry-run").stdout
    assert stored(deployment, document) == before
    load(deployment, changed, document, "--replace")
    expected = [tuple(line.split(",")[::2]) for line in changed.splitlines()[1:]]
    assert stored(deployment, document) == expected


def test_a_document_that_has_paid_cannot_come_back_under_other_ids(deployment):
    request = deployment.request()
    document = request["document_id"]
    assert deployment.judge(request)["type"] == "accepted"

    assert "Already loaded" in load(deployment, ORDER, document, "--replace").stdout
    assert request["request_id"] in load(deployment, OTHER, document, "--replace", status=1).stderr
    deployment.sql("delete from source_rows where document_id = $1", document)
    assert "has paid" in load(deployment, OTHER, document, status=1).stderr


def test_a_document_cannot_be_replaced_while_it_is_being_judged(deployment):
    request, answer = deployment.request(), threading.Event()

    async def wait(call):
        await asyncio.to_thread(answer.wait, 60)
        return call.claim()

    deployment.script(request["question"], wait)
    deployment.send(request)
    deployment.wait_for_call(request)
    refused = load(deployment, OTHER, request["document_id"], "--replace", status=1)
    answer.set()

    assert "being judged" in refused.stderr
    assert deployment.wait_for_events(1, request["request_id"])[0]["rows"] == ["kettle", "mug"]


def replace_with_a_boiler(config, document):
    async def job():
        async with Ledger(config.postgres) as ledger:
            rows = [(1, document, "boiler", "Kettle", "39.90", "USD")]
            return await store(ledger, rows, replace=True, dry_run=False)

    return asyncio.run(job())


def test_a_decision_that_is_being_written_wins_over_a_replacement(deployment):
    document = deployment.request()["document_id"]
    config = deployment.config
    deployment.sql("begin")
    deployment.sql("delete from pending where request_id = 'racer'")
    deployment.sql("insert into spent_rows values ($1, 'refunds', 'kettle', 'racer')", document)

    with ThreadPoolExecutor() as pool:
        replacing = pool.submit(replace_with_a_boiler, config, document)
        waiting = "select from pg_locks where relation = 'pending'::regclass and not granted"
        eventually(lambda: replacing.done() or deployment.sql(waiting))
        deployment.sql("commit")

    assert "has paid" in str(replacing.exception())
    assert stored(deployment, document)[0][0] == "kettle"


def test_a_replacement_marks_the_open_holds_so_that_no_approval_can_overtake_it(deployment):
    request = deployment.request(expected="1.00")
    deployment.judge(request)

    load(deployment, OTHER, request["document_id"], "--replace")

    marked = deployment.sql("select request_id from holds where source_replaced")
    assert [row[0] for row in marked] == [request["request_id"]]


def test_loads_that_race_leave_one_whole_document(deployment):
    config = deployment.config

    async def one(number):
        rows = [(n, "raced", f"{number}-{n}", "Item", str(number), "USD") for n in range(50)]
        async with Ledger(config.postgres) as ledger:
            return await store(ledger, rows, replace=True, dry_run=False)

    async def race():
        return await asyncio.gather(*map(one, range(4)))

    assert sum(outcome.new for outcome in asyncio.run(race())) == 1
    rows = stored(deployment, "raced")
    assert len(rows) == 50 and len({Decimal(amount) for _, amount in rows}) == 1


def test_a_document_too_large_to_judge_is_loaded_with_a_warning(deployment):
    text = f"description,amount\n{'x' * 10_001},1.00\n"
    assert "too_large" in load(deployment, text, "wordy").stderr
    assert "too_large" not in load(deployment, text.replace("x", "", 1), "terse").stderr
