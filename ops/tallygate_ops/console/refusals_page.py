"""Refused records."""

from starlette.responses import Response

from tallygate_ops.console.visits import Visit, go_to
from tallygate_ops.operators import refusals

_ON_A_PAGE = 100


async def show(visit: Visit) -> Response:
    return visit.page(
        "refusals.html",
        refusals=await anext(refusals.stream_refusals(visit.ledger, page=_ON_A_PAGE), None) or [],
        total=await refusals.count_refusals(visit.ledger),
    )


async def dismiss(visit: Visit) -> Response:
    places = [refusals.read_place(record) for record in visit.form.getlist("record")]
    await refusals.dismiss(visit.ledger, places, visit.signature())
    return go_to("/refusals")
