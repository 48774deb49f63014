"""Write one row to `payouts` for each accepted refund.

    DATABASE_URL=postgresql://... python payout_consumer.py [--stop-at-end]

The table has no unique key on purpose: a row is written once without one.
"""

import asyncio
import os
import sys

import asyncpg

import tallygate

TABLE = """create table if not exists payouts (
    request_id text not null, order_id text not null, amount numeric not null, unit text not null
)"""


async def pay(connection: asyncpg.Connection, event: tallygate.Accepted) -> None:
    await connection.execute(
        "insert into payouts values ($1, $2, $3, $4)",
        event.request_id,
        event.document_id,
        event.amount,
        event.unit,
    )


async def main(dsn: str) -> None:
    connection = await asyncpg.connect(dsn)
    await connection.execute(TABLE)
    await connection.close()

    paid = await tallygate.consume(
        pay,
        name="payouts",
        policies=["refunds"],
        dsn=dsn,
        instance_id=os.environ.get("INSTANCE_ID"),
        stop_at_end="--stop-at-end" in sys.argv,
    )
    print(f"refunds paid: {paid}")


if __name__ == "__main__":
    asyncio.run(main(os.environ.get("DATABASE_URL") or sys.exit(__doc__)))
