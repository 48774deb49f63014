"""One request: both claims over its rows, and the reviewer's form if it is held.

The form names rows by position and carries the attempt, which fixes what each position means.
It names an override by a fingerprint of all that was shown with it, so that it covers nothing else.
"""

from dataclasses import dataclass, field, replace

from starlette.exceptions import HTTPException
from starlette.responses import Response

from tallygate import Accepted
from tallygate_ops.console.page_request import PageRequest, fingerprint, go_to, number
from tallygate_ops.console.queue_page import just_done
from tallygate_ops.operators import review
from tallygate_ops.operators.acting import NotDone
from tallygate_ops.operators.history import RequestHistory, load_history, marks
from tallygate_ops.operators.queue import list_holds
from tallygate_ops.operators.replay import start_replays
from tallygate_ops.operators.transcripts import load_transcripts
from tallygate_worker.gate.approval import OVERRIDABLE, ApprovalCheck, Choice
from tallygate_worker.ledger.holds import AttemptId, Place


@dataclass(frozen=True, slots=True)
class _ReviewForm:
    """What the reviewer can do with a hold."""

    checked: ApprovalCheck | None = None
    hindrance: str = ""
    """Why no rows at all can be approved."""
    overrides: dict[str, str] = field(default_factory=dict)
    """For each broken rule that can be overridden, the value of its box in the form."""
    ticks: dict[str, str] = field(default_factory=dict)


def _first_choice(history: RequestHistory) -> Choice:
    """The rows of the last proposal, or else those that both models chose. Never an override."""
    if proposed := review.proposals(history.actions, history.attempt):
        return Choice(proposed[-1].details["rows"], proposed[-1].details["minus_rows"])
    if not (history.judged and history.judged.readings):
        return Choice(())
    first, second = history.judged.readings
    return Choice([*{*first.rows} & {*second.rows}], [*{*first.minus_rows} & {*second.minus_rows}])


async def _ticked(web: PageRequest, history: RequestHistory) -> Choice:
    """Raises `Stale`."""
    review.open_hold(history, number(web.form.get("attempt")))
    rows = history.judged.rows if history.judged else []
    try:
        plus, minus = (
            [rows[number(position)].row_id for position in web.form.getlist(side)]
            for side in ("plus", "minus")
        )
    except IndexError:
        raise HTTPException(400, "The form names a row that the document lacks.") from None
    choice, ticked = Choice(plus, minus), web.form.getlist("override")
    offered = (await _review_form(web, history, choice)).overrides if ticked else {}
    return replace(choice, overrides=[reason for reason, box in offered.items() if box in ticked])


async def _review_form(web: PageRequest, history: RequestHistory, choice: Choice) -> _ReviewForm:
    try:
        inputs = await review.load_inputs(web.ledger, history)
    except NotDone as error:
        return _ReviewForm(hindrance=str(error))
    checked, overrides = inputs.check(choice), dict[str, str]()
    if total := checked.total:
        shown = history.request_id, history.attempt, total.value, total.rows, total.minus_rows
        overrides = {
            rule.reason: fingerprint(shown, rule.reason, rule.detail)
            for rule in checked.broken
            if rule.reason in OVERRIDABLE
        }
    return _ReviewForm(checked, overrides=overrides, ticks=marks(choice.rows, choice.minus_rows))


async def _next_id(web: PageRequest, history: RequestHistory) -> str | None:
    if history.judged is None:
        return None
    after = Place(history.judged.event.decided_at, history.request_id)
    following = await list_holds(web.ledger, web.wanted(), limit=1, after=after)
    return following[0].request_id if following else None


async def _history(web: PageRequest) -> RequestHistory:
    return await load_history(web.ledger, web.query.get("id", "").strip())


async def _page(
    web: PageRequest, history: RequestHistory, choice: Choice | None = None, problem: str = ""
) -> Response:
    held = history.state == "held"
    last = history.steps[-1].event if history.steps else None
    readings = history.judged.readings if history.judged else []
    return web.page(
        "hold.html",
        409 if problem else 200,
        history=history,
        readings=readings,
        choices=[reading.marks() for reading in readings],
        differences=history.judged.differences() if history.judged else [],
        accepted=marks(last.rows, last.minus_rows) if isinstance(last, Accepted) else None,
        review=await _review_form(web, history, choice or _first_choice(history)) if held else None,
        proposals=review.proposals(history.actions, history.attempt) if held else [],
        next_id=await _next_id(web, history),
        note=web.form.get("note", ""),
        problem=problem,
        done=await just_done(web),
    )


async def show(web: PageRequest) -> Response:
    return await _page(web, await _history(web))


async def prompts(web: PageRequest) -> Response:
    history = await _history(web)
    transcripts = await load_transcripts(web.ledger, history)
    return web.page("prompts.html", history=history, transcripts=transcripts)


async def total(web: PageRequest) -> Response:
    """The part of the page that changes with each tick."""
    history = await _history(web)
    try:
        review_form = await _review_form(web, history, await _ticked(web, history))
    except review.Stale as error:
        review_form = _ReviewForm(hindrance=str(error))
    return web.page("total.html", history=history, review=review_form)


async def _carry_out(web: PageRequest, history: RequestHistory, choice: Choice) -> None:
    config, ledger, by = web.addresses, web.ledger, web.signature()
    request_id, attempt = history.request_id, history.attempt
    match web.form["action"]:
        case "approve":
            checked = (await _review_form(web, history, choice)).checked
            if checked and checked.total and checked.total.value != web.form.get("total"):
                raise NotDone("The total is not the one that you saw. Check it, and approve again.")
            approval = await review.approve(config, ledger, request_id, choice, by, attempt=attempt)
            if approval.repeated:
                raise NotDone("You had already proposed this. A second operator must approve it.")
        case "reject":
            await review.reject(config, ledger, request_id, by, attempt=attempt)
        case "replay" if history.request is None:
            raise NotDone(f"{request_id} was recovered without its text, so it cannot be replayed.")
        case "replay":
            fresh = "fresh" in web.form
            if not await start_replays(ledger, [AttemptId(request_id, attempt)], by, fresh=fresh):
                raise review.Stale("Someone else acted first, so it was not replayed.")
        case _:
            raise HTTPException(400, "The form names no known action.")


async def _reject_waiting(web: PageRequest, history: RequestHistory) -> Response:
    """Only while it still waits: a hold that it has become since was not on the page."""
    by, attempt = web.signature(), number(web.form.get("attempt"))
    await review.reject_waiting(web.addresses, web.ledger, history, by, attempt=attempt)
    return go_to("/hold", id=history.request_id)


async def act(web: PageRequest) -> Response:
    history = await _history(web)
    choice = None
    try:
        if web.form.get("action") == "reject_waiting":
            return await _reject_waiting(web, history)
        choice = await _ticked(web, history)
        if "action" not in web.form:
            return await _page(web, history, choice)
        await _carry_out(web, history, choice)
    except review.Stale as error:
        return await _page(web, await _history(web), None, str(error))
    except NotDone as error:
        return await _page(web, history, choice, str(error))
    next_id = await _next_id(web, history)
    return go_to("/hold" if next_id else "/holds", web.filters, id=next_id, done=history.request_id)
