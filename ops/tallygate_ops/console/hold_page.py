"""One request: both claims over its rows, and the reviewer's form if it is held.

The form names rows by position and carries the attempt, which fixes what each position means.
It names an override by a fingerprint of all that was shown with it, so that it covers nothing else.
"""

from dataclasses import dataclass, field, replace
from decimal import Decimal

from starlette.exceptions import HTTPException
from starlette.responses import Response

from tallygate import Accepted
from tallygate.amounts import canonical_unit
from tallygate_ops.console.queue_page import just_done
from tallygate_ops.console.visits import Visit, fingerprint, go_to, number
from tallygate_ops.operators import review
from tallygate_ops.operators.acting import NotDone
from tallygate_ops.operators.queue import list_holds
from tallygate_ops.operators.replay import start_replays
from tallygate_ops.operators.story import Reading, Story, load_story, marks
from tallygate_ops.operators.transcripts import load_transcripts
from tallygate_ops.operators.weighing import OVERRIDABLE, Choice, Weighing


@dataclass(frozen=True, slots=True)
class _Desk:
    """What the reviewer can do with a hold."""

    weighing: Weighing | None = None
    hindrance: str = ""
    """Why no rows at all can be approved."""
    overrides: dict[str, str] = field(default_factory=dict)
    """For each broken rule that can be overridden, the value of its box in the form."""
    ticks: dict[str, str] = field(default_factory=dict)


def _differences(readings: list[Reading]) -> set[str]:
    if len(claims := [reading.claim for reading in readings if reading.claim]) < 2:
        return set()
    numbers = all(reading.recomputed for reading in readings)
    seen: dict[str, set[object]] = {
        "value": {Decimal(c["value"]) if numbers else c["value"] for c in claims},
        "unit": {canonical_unit(claim["unit"]) for claim in claims},
        "basis": {claim["basis"] for claim in claims},
        "rows": {(tuple(each.rows), tuple(each.minus_rows)) for each in readings},
    }
    return {name for name, values in seen.items() if len(values) > 1}


def _first_choice(story: Story) -> Choice:
    """The rows of the last proposal, or else those that both models chose. Never an override."""
    if proposed := review.proposals(story.actions, story.attempt):
        return Choice(proposed[-1].details["rows"], proposed[-1].details["minus_rows"])
    if not (story.judged and story.judged.readings):
        return Choice(())
    first, second = story.judged.readings
    return Choice([*{*first.rows} & {*second.rows}], [*{*first.minus_rows} & {*second.minus_rows}])


async def _ticked(visit: Visit, story: Story) -> Choice:
    """Raises `Stale`."""
    review.open_hold(story, number(visit.form.get("attempt")))
    rows = story.judged.rows if story.judged else []
    try:
        plus, minus = (
            [rows[number(position)][0] for position in visit.form.getlist(side)]
            for side in ("plus", "minus")
        )
    except IndexError:
        raise HTTPException(400, "The form names a row that the document lacks.") from None
    choice, ticked = Choice(plus, minus), visit.form.getlist("override")
    offered = (await _desk(visit, story, choice)).overrides if ticked else {}
    return replace(choice, overrides=[reason for reason, box in offered.items() if box in ticked])


async def _desk(visit: Visit, story: Story, choice: Choice) -> _Desk:
    try:
        grounds = await review.load_grounds(visit.ledger, story)
    except NotDone as error:
        return _Desk(hindrance=str(error))
    weighing, overrides = grounds.weigh(choice), dict[str, str]()
    if total := weighing.total:
        shown = story.request_id, story.attempt, total.value, total.rows, total.minus_rows
        overrides = {
            rule.reason: fingerprint(shown, rule.reason, rule.detail)
            for rule in weighing.broken
            if rule.reason in OVERRIDABLE
        }
    return _Desk(weighing, overrides=overrides, ticks=marks(choice.rows, choice.minus_rows))


async def _next_id(visit: Visit, story: Story) -> str | None:
    if story.judged is None:
        return None
    after = story.judged.event.decided_at, story.request_id
    following = await list_holds(visit.ledger, visit.wanted(), limit=1, after=after)
    return following[0].request_id if following else None


async def _story(visit: Visit) -> Story:
    return await load_story(visit.ledger, visit.query.get("id", "").strip())


async def _page(
    visit: Visit, story: Story, choice: Choice | None = None, problem: str = ""
) -> Response:
    held = story.state == "held"
    last = story.steps[-1].event if story.steps else None
    readings = story.judged.readings if story.judged else []
    return visit.page(
        "hold.html",
        409 if problem else 200,
        story=story,
        readings=readings,
        choices=[reading.marks() for reading in readings],
        differences=_differences(readings),
        accepted=marks(last.rows, last.minus_rows) if isinstance(last, Accepted) else None,
        desk=await _desk(visit, story, choice or _first_choice(story)) if held else None,
        proposals=review.proposals(story.actions, story.attempt) if held else [],
        next_id=await _next_id(visit, story),
        note=visit.form.get("note", ""),
        problem=problem,
        done=await just_done(visit),
    )


async def show(visit: Visit) -> Response:
    return await _page(visit, await _story(visit))


async def prompts(visit: Visit) -> Response:
    story = await _story(visit)
    transcripts = await load_transcripts(visit.ledger, story)
    return visit.page("prompts.html", story=story, transcripts=transcripts)


async def total(visit: Visit) -> Response:
    """The part of the page that changes with each tick."""
    story = await _story(visit)
    try:
        desk = await _desk(visit, story, await _ticked(visit, story))
    except review.Stale as error:
        desk = _Desk(hindrance=str(error))
    return visit.page("total.html", story=story, desk=desk)


async def _carry_out(visit: Visit, story: Story, choice: Choice) -> None:
    config, ledger, by = visit.addresses, visit.ledger, visit.signature()
    request_id, attempt = story.request_id, story.attempt
    match visit.form["action"]:
        case "approve":
            weighing = (await _desk(visit, story, choice)).weighing
            if weighing and weighing.total and weighing.total.value != visit.form.get("total"):
                raise NotDone("The total is not the one that you saw. Check it, and approve again.")
            approval = await review.approve(config, ledger, request_id, choice, by, attempt=attempt)
            if approval.repeated:
                raise NotDone("You had already proposed this. A second operator must approve it.")
        case "reject":
            await review.reject(config, ledger, request_id, by, attempt=attempt)
        case "replay" if story.request is None:
            raise NotDone(f"{request_id} was recovered without its text, so it cannot be replayed.")
        case "replay":
            fresh = "fresh" in visit.form
            if not await start_replays(ledger, [(request_id, attempt)], by, fresh=fresh):
                raise review.Stale("Someone else acted first, so it was not replayed.")
        case _:
            raise HTTPException(400, "The form names no known action.")


async def _reject_waiting(visit: Visit, story: Story) -> Response:
    """Only while it still waits: a hold that it has become since was not on the page."""
    by, attempt = visit.signature(), number(visit.form.get("attempt"))
    await review.reject_waiting(visit.addresses, visit.ledger, story, by, attempt=attempt)
    return go_to("/hold", id=story.request_id)


async def act(visit: Visit) -> Response:
    story = await _story(visit)
    choice = None
    try:
        if visit.form.get("action") == "reject_waiting":
            return await _reject_waiting(visit, story)
        choice = await _ticked(visit, story)
        if "action" not in visit.form:
            return await _page(visit, story, choice)
        await _carry_out(visit, story, choice)
    except review.Stale as error:
        return await _page(visit, await _story(visit), None, str(error))
    except NotDone as error:
        return await _page(visit, story, choice, str(error))
    next_id = await _next_id(visit, story)
    return go_to("/hold" if next_id else "/holds", visit.filters, id=next_id, done=story.request_id)
