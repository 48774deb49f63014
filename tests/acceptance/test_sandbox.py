"""The sandbox, and the examples that run in it."""

import asyncio
import os
import runpy
import subprocess
import sys
import uuid

import asyncpg
import pytest

import tallygate
from harness.payouts import EXAMPLES
from tallygate_ops.sandbox import sandbox
from tallygate_worker.config import load_config

pytestmark = pytest.mark.xdist_group("sandbox")
EXAMPLE_TESTS = runpy.run_path(str(EXAMPLES / "test_refunds.py"))
FEES = f"fees_{uuid.uuid4().hex}"
PRODUCTION = """
[kafka]
topic_prefix = "judgments"

[policies.refunds]
bounds = { USD = ["0", "5000"] }
operations = ["sum", "difference", "rate"]
rates = ["19"]
rounding = "down"

[policies.fees]
bounds = { EUR = [0, 99.99] }
source = "fees"

[sources.fees]
dsn = "postgresql:///production"
query = "select * from {table} where document_id = any($1)"
"""


@pytest.fixture(scope="module")
def box(services, tmp_path_factory):
    config = tmp_path_factory.mktemp("sandbox") / "tallygate.toml"
    config.write_text(PRODUCTION.replace("{table}", FEES))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TALLYGATE_KAFKA__TOPIC_PREFIX", "judgments")
        with sandbox(config, servers=(services["bootstrap_servers"], services["dsn"])) as box:
            patch.undo()
            yield box


@pytest.mark.parametrize("name", [name for name in EXAMPLE_TESTS if name.startswith("test_")])
def test_the_example_test_passes(box, name):
    EXAMPLE_TESTS[name](box)


def test_the_refund_producer_asks_and_prints_the_amount(box):
    box.add_document("order-9", EXAMPLE_TESTS["ORDER"])
    command = [sys.executable, EXAMPLES / "refund_producer.py", "9", "order-9"]
    environment = os.environ | {"TALLYGATE_CONFIG": str(box.config_path)}

    done = subprocess.run(
        [*command, "[stand-in rows: Kettle; Mug]"], env=environment, capture_output=True, text=True
    )

    assert (done.stdout, done.stderr) == ("accepted: 64.90 USD for rows 1, 3\n", "")


def test_the_request_steers_the_stand_ins_and_the_real_gate_decides(box):
    rate = {"operation": "rate", "rate": {"percent": "19", "rounding": "down", "places": 2}}
    cases = [
        ("[stand-in rows: *]", {"scope": "all"}, "118.90"),
        ("[stand-in rows: r2]", {}, "54.00"),
        ("[stand-in rows: *] [stand-in minus: Mug]", {"operation": "difference"}, "68.90"),
        ("[stand-in rows: Kettle]", rate, "7.58"),
        ("[stand-in rows: Fee]", {"policy": "fees", "unit": "EUR"}, "1.50"),
        ("[stand-in rows: Kettle] [stand-in value: 40.00]", {}, "recompute_mismatch"),
        ("[stand-in rows: Kettle]", {"limit": {"max": "10"}}, "limit_breached"),
        ("[stand-in rows: Ketle]", {}, "model_abstained"),
        ("I returned the kettle.", {}, "model_abstained"),
    ]
    requests = []
    for number, (context, fields, _) in enumerate(cases):
        box.add_document(name := f"case-{number}", EXAMPLE_TESTS["ORDER"])
        request = {"request_id": name, "document_id": name, "policy": "refunds", "unit": "USD"}
        requests.append(request | {"question": "What is owed?", "context": context} | fields)

    async def judge():
        connection = await asyncpg.connect(box.dsn)
        await connection.execute(
            f"""create table {FEES} as select 'case-4' as document_id, 'fee' as row_id,
                'Fee' as description, 1.5 as amount, 'EUR' as unit"""
        )
        await connection.close()
        async with tallygate.Client(box.kafka) as client:
            events = client.outcomes(await client.submit_all(requests))
            return [e.value if e.type == "accepted" else e.reason async for e in events]

    assert asyncio.run(judge()) == [outcome for *_, outcome in cases]


def test_nothing_points_the_stand_ins_at_real_topics(box):
    assert box.kafka.topic_prefix.startswith("sandbox_")
    assert list(box.config_path.parent.glob("*.toml")) == [box.config_path]
    assert load_config(box.config_path).models == []
