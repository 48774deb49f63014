"""How to test your own producer and consumer without a model: `pytest test_refunds.py`."""

import asyncio
from decimal import Decimal

import pytest

import tallygate
from tallygate_ops.sandbox import sandbox

ORDER = [("1", "Kettle", "39.90"), ("2", "Toaster", "54.00"), ("3", "Mug", "25.00")]


@pytest.fixture(scope="session")
def box():
    with sandbox() as box:
        yield box


async def ask(box, order_id, message):
    request = tallygate.Request(
        request_id=f"refund-for-{order_id}",
        policy="refunds",
        document_id=order_id,
        unit="USD",
        question="What is owed for the items the customer sent back?",
        context=message,
    )
    async with tallygate.Client(box.kafka) as client:
        return await client.outcome(await client.submit(request))


def test_an_accepted_refund_reaches_the_handler(box):
    box.add_document("order-1", ORDER)
    paid = {}

    async def pay(connection, event):
        paid[event.document_id] = event.amount

    asyncio.run(ask(box, "order-1", "[stand-in rows: Kettle; Mug]"))
    asyncio.run(
        tallygate.consume(
            pay, name="test", policies=["refunds"], kafka=box.kafka, dsn=box.dsn, stop_at_end=True
        )
    )

    assert paid["order-1"] == Decimal("64.90")


def test_models_that_disagree_give_a_hold(box):
    box.add_document("order-2", ORDER)

    event = asyncio.run(ask(box, "order-2", "[stand-in rows: Kettle] [stand-in second: Mug]"))

    assert (event.type, event.reason) == ("held", "disagreement")
