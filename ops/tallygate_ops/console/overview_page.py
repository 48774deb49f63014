"""The overview, with its chart and the switches that pause policies."""

from itertools import count

from starlette.responses import Response

from tallygate_ops.console.page_request import PageRequest, go_to, moment
from tallygate_ops.operators import pausing
from tallygate_ops.operators.overview import load_overview
from tallygate_ops.operators.policies import policy_names
from tallygate_worker.ledger.search import EARLIEST

# The number of bars, the hours in each, and the bars from one label to the next.
SPANS = {"24 hours": (24, 1, 4), "7 days": (28, 6, 4), "30 days": (30, 24, 5)}


def axis_top(highest: int) -> int:
    """A round number, at least `highest`, whose quarters are whole."""
    tops = (4 * step * 10**power for power in count() for step in (1, 2, 3, 5))
    return int(next(top for top in tops if top >= highest))


async def show(web: PageRequest) -> Response:
    span = web.query.get("span", "")
    span = span if span in SPANS else "24 hours"
    bars, hours_each, label_every = SPANS[span]
    overview = await load_overview(web.ledger, periods=bars, hours_each=hours_each)
    pauses = {each.policy: each for each in overview.pauses}
    return web.page(
        "overview.html",
        overview=overview,
        spans=SPANS,
        span=span,
        top=axis_top(max(period.decisions.total() for period in overview.periods)),
        label_every=label_every,
        label="%H:%M" if hours_each == 1 else "%d %b",
        policies=dict.fromkeys(await policy_names(web.ledger)) | pauses,
    )


async def pause(web: PageRequest) -> Response:
    policy = web.query.get("policy", "")
    await pausing.pause(web.addresses, web.ledger, policy, web.signature())
    return go_to("/")


async def resume(web: PageRequest) -> Response:
    """Lifts the pause that the page showed, and not a later one."""
    policy, shown = web.query.get("policy", ""), moment(web.form.get("paused_at")) or EARLIEST
    await pausing.resume(web.addresses, web.ledger, policy, web.signature(), paused_at=shown)
    return go_to("/")
