"""The filtered queue, and replays of many holds at once."""

from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import unquote

from starlette.responses import Response

from tallygate_ops.console.visits import Visit, fingerprint, go_to, moment, number
from tallygate_ops.operators.acting import NotDone
from tallygate_ops.operators.filters import EARLIEST, LATEST
from tallygate_ops.operators.queue import count_holds, list_holds
from tallygate_ops.operators.replay import Attempts, plan_matching, start_replays
from tallygate_ops.operators.story import Story, load_story

_ON_A_PAGE = 50


async def just_done(visit: Visit) -> Story | None:
    """The request that the reviewer has come from. What is said of it is read from the ledger."""
    request_id = visit.query.get("done")
    return await load_story(visit.ledger, request_id) if request_id else None


async def show(visit: Visit) -> Response:
    wanted, query, shown_at = visit.wanted(), visit.query, datetime.now(UTC)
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
        since=wanted.since or EARLIEST,
        until=min(wanted.until or LATEST, shown_at),
        queued=number(query["queued"]) if "queued" in query else None,
        done=await just_done(visit),
    )


async def _start(visit: Visit, holds: Attempts) -> Response:
    fresh = "fresh" in visit.form
    started = await start_replays(visit.ledger, holds, visit.signature(), fresh=fresh)
    return go_to("/holds", visit.filters, queued=str(len(started)))


async def _replay_matching(visit: Visit) -> Response:
    """Replays the very holds and attempts that were confirmed, or else asks about those it finds.

    The period alone does not fix them: a hold can be committed late, with an earlier time.
    """
    form = visit.form
    since, until = (moment(form.get(name)) or EARLIEST for name in ("since", "until"))
    plan = await plan_matching(visit.ledger, replace(visit.wanted(), since=since, until=until))
    found = fingerprint(plan.holds)
    if form.get("confirmed") == found:
        return await _start(visit, plan.holds)
    changed = "confirmed" in form
    return visit.page(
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


async def replay(visit: Visit) -> Response:
    if visit.form.get("which") == "matching":
        return await _replay_matching(visit)
    ticked = [value.partition(":") for value in visit.form.getlist("hold")]
    if not ticked:
        raise NotDone("No hold was ticked, so none was replayed.")
    holds = [(unquote(request_id), number(attempt)) for attempt, _, request_id in ticked]
    return await _start(visit, holds)
