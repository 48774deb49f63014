"""The filtered queue, and replays of many holds at once."""

from dataclasses import replace
from urllib.parse import unquote

from starlette.responses import Response

from tallygate_ops.console.visits import Visit, go_to, moment, now, number
from tallygate_ops.operators.acting import NotDone
from tallygate_ops.operators.filters import EARLIEST, LATEST
from tallygate_ops.operators.queue import count_holds, list_holds
from tallygate_ops.operators.replay import plan_matching, start_replays
from tallygate_ops.operators.story import Story, load_story

_ON_A_PAGE = 50


async def just_done(visit: Visit) -> Story | None:
    """The request that the reviewer has come from. What is said of it is read from the ledger."""
    request_id = visit.query.get("done")
    return await load_story(visit.ledger, request_id) if request_id else None


async def show(visit: Visit) -> Response:
    wanted, query, shown_at = visit.wanted(), visit.query, now()
    after = moment(query.get("after")) or EARLIEST, query.get("after_id", "")
    holds = await list_holds(visit.ledger, wanted, limit=_ON_A_PAGE + 1, after=after)
    counts = await count_holds(visit.ledger, replace(wanted, reasons=()))
    return visit.page(
        "queue.html",
        holds=holds[:_ON_A_PAGE],
        more=len(holds) > _ON_A_PAGE,
        on_first_page="after" not in query,
        counts=counts,
        matching=sum(c.holds for c in counts if not wanted.reasons or c.reason in wanted.reasons),
        shown_at=shown_at,
        queued=number(query["queued"]) if "queued" in query else None,
        done=await just_done(visit),
    )


async def replay(visit: Visit) -> Response:
    form = visit.form
    if form.get("which") == "matching":
        # Only what the page counted, and not what has been held since.
        wanted = visit.wanted()
        until = min(wanted.until or LATEST, moment(form.get("shown_at")) or EARLIEST)
        holds = (await plan_matching(visit.ledger, replace(wanted, until=until))).holds
    elif ticked := [value.partition(":") for value in form.getlist("hold")]:
        holds = [(unquote(request_id), number(attempt)) for attempt, _, request_id in ticked]
    else:
        raise NotDone("No hold was ticked, so none was replayed.")
    started = await start_replays(visit.ledger, holds, visit.signature(), fresh="fresh" in form)
    return go_to("/holds", visit.filters, queued=str(len(started)))
