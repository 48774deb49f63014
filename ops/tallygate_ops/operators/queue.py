"""The open holds, oldest first."""

from collections.abc import AsyncIterator

from tallygate import exact_json
from tallygate_ops.operators.damage import Damaged, decoding
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.holds import Place, StoredHold, open_holds
from tallygate_worker.ledger.search import EARLIEST, Filter

PAGE = 1000
START = Place(EARLIEST, "")


async def list_holds(
    ledger: Ledger, wanted: Filter, *, limit: int, after: Place = START
) -> list[StoredHold]:
    holds = await open_holds(ledger, wanted=wanted, after=after, limit=limit)
    for hold in holds:
        try:
            with decoding("this hold's event"):
                hold.detail = exact_json.loads(hold.detail)["detail"]
        except Damaged as error:  # The rest of the queue can still be worked.
            hold.detail = str(error)
    return holds


async def stream_holds(
    ledger: Ledger, wanted: Filter, *, page: int = PAGE
) -> AsyncIterator[list[StoredHold]]:
    after = START
    while holds := await list_holds(ledger, wanted, limit=page, after=after):
        yield holds
        after = Place(holds[-1].held_at, holds[-1].request_id)
