"""Refused records."""

from starlette.responses import Response

from tallygate_ops.console.page_request import PageRequest, go_to
from tallygate_ops.operators import refusals
from tallygate_worker.ledger.refusals import count_refusals

_ON_A_PAGE = 100


async def show(web: PageRequest) -> Response:
    oldest = await anext(refusals.stream_refusals(web.ledger, page=_ON_A_PAGE), None) or []
    return web.page("refusals.html", refusals=oldest, total=await count_refusals(web.ledger))


async def dismiss(web: PageRequest) -> Response:
    places = [refusals.read_place(record) for record in web.form.getlist("record")]
    await refusals.dismiss(web.ledger, places, web.signature())
    return go_to("/refusals")
