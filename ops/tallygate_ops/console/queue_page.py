"""The filtered queue, and replays of many holds at once."""

from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import unquote

from starlette.responses import Response

from tallygate_ops.console.page_request import PageRequest, fingerprint, go_to, moment, number
from tallygate_ops.operators.acting import NotDone
from tallygate_ops.operators.history import RequestHistory, load_history
from tallygate_ops.operators.queue import list_holds
from tallygate_ops.operators.replay import Attempts, plan_matching, start_replays
from tallygate_worker.ledger.holds import AttemptId, Place, count_holds
from tallygate_worker.ledger.search import EARLIEST, LATEST

_ON_A_PAGE = 50


async def just_done(web: PageRequest) -> RequestHistory | None:
    """The request that the reviewer has come from. What is said of it is read from the ledger."""
    request_id = web.query.get("done")
    return await load_history(web.ledger, request_id) if request_id else None


async def show(web: PageRequest) -> Response:
    wanted, query, shown_at = web.wanted(), web.query, datetime.now(UTC)
    after = Place(moment(query.get("after")) or EARLIEST, query.get("after_id", ""))
    holds = await list_holds(web.ledger, wanted, limit=_ON_A_PAGE + 1, after=after)
    counts = await count_holds(web.ledger, wanted=replace(wanted, reasons=()))
    return web.page(
        "queue.html",
        holds=holds[:_ON_A_PAGE],
        more=len(holds) > _ON_A_PAGE,
        on_first_page="after" not in query,
        counts=counts,
        matching=sum(c.holds for c in counts if not wanted.reasons or c.reason in wanted.reasons),
        since=wanted.since or EARLIEST,
        until=min(wanted.until or LATEST, shown_at),
        queued=number(query["queued"]) if "queued" in query else None,
        done=await just_done(web),
    )


async def _start(web: PageRequest, holds: Attempts) -> Response:
    fresh = "fresh" in web.form
    started = await start_replays(web.ledger, holds, web.signature(), fresh=fresh)
    return go_to("/holds", web.filters, queued=str(len(started)))


async def _replay_matching(web: PageRequest) -> Response:
    """Replays the very holds and attempts that were confirmed, or else asks about those it finds.

    The period alone does not fix them: a hold can be committed late, with an earlier time.
    """
    form = web.form
    since, until = (moment(form.get(name)) or EARLIEST for name in ("since", "until"))
    plan = await plan_matching(web.ledger, replace(web.wanted(), since=since, until=until))
    found = fingerprint(*map(tuple, plan.holds))
    if form.get("confirmed") == found:
        return await _start(web, plan.holds)
    changed = "confirmed" in form
    return web.page(
        "replay.html",
        409 if changed else 200,
        plan=plan,
        fingerprint=found,
        changed=changed,
        since=since,
        until=until,
        note=form.get("note", ""),
        fresh="fresh" in form,
    )


async def replay(web: PageRequest) -> Response:
    if web.form.get("which") == "matching":
        return await _replay_matching(web)
    ticked = [value.partition(":") for value in web.form.getlist("hold")]
    if not ticked:
        raise NotDone("No hold was ticked, so none was replayed.")
    holds = [AttemptId(unquote(request_id), number(attempt)) for attempt, _, request_id in ticked]
    return await _start(web, holds)
