"""Ask what a customer is owed for a return, and print the outcome.

python refund_producer.py RETURN_ID ORDER_ID "I sent back the kettle and the mug."
"""

import asyncio
import sys

import tallygate


async def main(return_id: str, order_id: str, message: str) -> None:
    request = tallygate.Request(
        # The id comes from the return, not from a clock or a random number, so a retry is a resend.
        request_id=f"refund-{return_id}",
        policy="refunds",
        document_id=order_id,
        unit="USD",
        question="What is owed for the items the customer sent back?",
        context=message,
    )
    async with tallygate.Client() as client:
        event = await client.outcome(await client.submit(request))
    # Tell the customer, but do not pay here: this line runs again on every retry.
    if event.type == "accepted":
        print(f"accepted: {event.value} {event.unit} for rows {', '.join(event.rows)}")
    else:
        print(f"{event.type}: {event.reason}. {event.detail}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
