"""A worker plans its statements without their arguments, and they must suit a full batch."""

import asyncio
import re

import pytest

import tallygate_sql
from harness.deployment import Deployment
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.queries import statement
from tallygate_worker.telemetry.health import Health

pytestmark = pytest.mark.xdist_group("plans")


@pytest.fixture(scope="module")
def config(services, tmp_path_factory):
    with Deployment(services, tmp_path_factory.mktemp("plans")) as deployment:
        deployment.migrate()
        deployment.sql("insert into pending (request_id) select generate_series(1, 20000)")
        deployment.sql("analyze pending")
        yield deployment.config


def plan_of(config, name):
    async def job():
        async with Ledger(config.postgres, Health()) as ledger, ledger.lend() as connection:
            query = statement(tallygate_sql.queries(ledger.schema)[name]).text
            nulls = ["null"] * max(map(int, re.findall(r"\$(\d+)", query)))
            await connection.execute(f"prepare planned as {query}")
            return await connection.fetch(f"explain execute planned({', '.join(nulls)})")

    return "\n".join(line for (line,) in asyncio.run(job()))


@pytest.mark.parametrize("name", ["admit", "remember_answers", "decide", "postpone"])
def test_a_batch_is_joined_by_hashing_and_reads_only_its_own_rows(config, name):
    plan = plan_of(config, name)

    assert re.search("(Hash|Merge) Cond: .*(request_id|key)", plan)
    assert not re.search("Join Filter: .*(request_id|key)|Seq Scan on pending", plan)


def test_leasing_does_not_sort_the_queue(config):
    plan = plan_of(config, "lease_requests")

    assert "Index Scan using pending_ready" in plan
    assert "Sort" not in plan
