"""The console, through HTTP and through Chromium. Set TEST_CHROMIUM if that is not on PATH."""

import os
import random
import re
import shutil
from contextlib import contextmanager
from functools import partial

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from harness.deployment import ORDER, Deployment
from harness.operating import ANN, BOB, Desk, in_a_thread, running_console
from tallygate_ops.console.access import Access
from tallygate_ops.operators import accounts, pausing
from tallygate_worker.errors import BadConfig

pytestmark = pytest.mark.xdist_group("console")

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
SECRET = "s" * 32
CHORD = "Control+Enter"
COSTLY = [("desk", "Desk", "6000.01"), ("car", "Car", "60000.00"), ("sofa", "Sofa", "6000.01")]
WORDS = "a x r n q j k 1 2 / both in warehouse box is back no refund all extra 21 R. Ask, x2"


@pytest.fixture(scope="module")
def desk(services, tmp_path_factory):
    with Deployment(services, tmp_path_factory.mktemp("console")) as deployment:
        policies = deployment.settings["policies"]
        names = "keys", "bulk", "pausable", "prose", "stopped"
        policies |= dict.fromkeys(names, policies["refunds"])
        policies["net"] = policies["refunds"] | {"operations": ["difference"]}
        deployment.migrate().start_worker()
        deployment.sql = partial(in_a_thread, deployment.sql)
        yield Desk(deployment)


@pytest.fixture(scope="module")
def url(desk):
    deployment = desk.deployment
    with running_console(deployment.config_path, environment=deployment.environment) as url:
        yield url


def token_of(desk, name):
    return desk.run(lambda ledger: accounts.issue_token(ledger, name, ANN))


def csrf_of(client, **options):
    return re.search(r'name="csrf" value="(\w+)"', client.get("/holds", **options).text)[1]


@pytest.fixture
def client(desk, url):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        assert client.post("/login", data={"token": token_of(desk, "ann")}).status_code == 303
        yield client


def approval(client, **changes):
    form = {"attempt": "1", "plus": "2", "total": "25.00", "action": "approve", "note": "Seen."}
    return form | {"csrf": csrf_of(client)} | changes


def test_nothing_is_shown_or_done_without_a_login(desk, client):
    request_id, form = desk.hold(), approval(client)
    client.cookies.clear()
    client.headers["x-forwarded-user"] = "ann"

    for path in ("/", "/holds", "/hold", "/hold/prompts", "/refusals"):
        assert client.get(path, params={"id": request_id}).headers["location"].startswith("/login")
    for path in ("/hold", "/hold/total", "/holds/replay", "/pause", "/resume", "/refusals"):
        assert client.post(path, params={"id": request_id}, data=form).status_code == 401
    assert client.post("/login", data={"token": "tg_wrong"}).status_code == 401
    assert desk.history(request_id).state == "held"


def test_logging_out_or_losing_the_token_ends_a_login(desk, client):
    cookies = dict(client.cookies)
    client.post("/logout", data={"csrf": csrf_of(client)})
    client.cookies = cookies
    assert client.get("/").status_code == 303

    client.cookies.clear()
    client.post("/login", data={"token": token_of(desk, "bob")})
    assert client.get("/").status_code == 200
    desk.run(lambda ledger: accounts.remove_operator(ledger, "Bob", ANN))
    assert client.get("/").status_code == 303


@pytest.mark.parametrize(
    ("changes", "headers", "status"),
    [
        ({"csrf": ""}, {}, 403),
        ({}, {"origin": "http://127.0.0.1:1"}, 403),
        ({}, {"sec-fetch-site": "same-site"}, 403),
        ({}, {"host": "rebound.example"}, 400),
        ({"total": "99.00"}, {}, 409),
        ({"note": " "}, {}, 409),
        ({"note": "\0"}, {}, 400),
        ({"plus": "7"}, {}, 400),
        ({"attempt": "x"}, {}, 400),
    ],
)
def test_a_doubtful_form_approves_nothing(desk, client, changes, headers, status):
    target = {"url": "/hold", "params": {"id": desk.hold()}}

    refused = client.post(**target, data=approval(client, **changes), headers=headers)

    assert refused.status_code == status
    assert client.post(**target, data=approval(client)).status_code == 303


def test_a_hold_that_cannot_be_read_gives_a_message(desk, client):
    request_id = desk.hold()
    desk.deployment.sql("update decisions set evidence = '{' where request_id = $1", request_id)

    shown = client.get("/hold", params={"id": request_id}).text

    assert f"the evidence of {request_id} at attempt 1 cannot be read" in shown


def test_a_login_leads_only_to_our_own_pages(client):
    for elsewhere in ("//evil.example", "https://evil.example", "/\\evil.example"):
        assert client.get("/login", params={"next": elsewhere}).headers["location"] == "/"


def test_a_policy_is_paused_and_resumed_from_the_overview(client):
    form = {"csrf": csrf_of(client), "note": "A bad prompt"}

    client.post("/pause?policy=pausable", data=form)
    shown = client.get("/").text
    assert "A bad prompt" in shown
    paused_at = re.search(r'(?s)resume\?policy=pausable.*?"paused_at" value="(.+?)"', shown)[1]
    client.post("/resume?policy=pausable", data=form | {"paused_at": paused_at})
    assert "A bad prompt" not in client.get("/").text


def test_a_proxy_names_the_operator_only_with_its_secret(desk):
    deployment, request_id = desk.deployment, desk.hold()
    environment = deployment.environment | {"TALLYGATE_PROXY_SECRET": SECRET}
    options = "--proxy-header", "X-User", "--url", "https://holds.example"
    with (
        running_console(deployment.config_path, *options, environment=environment) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        client.headers = {"x-user": "Eve@example.com", "host": "holds.example"}
        assert client.get("/").status_code == 401
        client.headers["x-tallygate-proxy-secret"] = SECRET
        client.headers["origin"] = "https://holds.example"
        client.post("/hold", params={"id": request_id}, data=approval(client))

    assert desk.history(request_id).steps[-1].event.decided_by == "operator:eve@example.com"


@pytest.mark.parametrize(
    "settings", [("http://holds.example",), ("https://holds.example/x",), (None, "X-User", "")]
)
def test_unsafe_settings_are_refused(settings):
    with pytest.raises(BadConfig):
        Access(*settings)


@pytest.fixture(scope="module")
def browser(url):
    names = os.environ.get("TEST_CHROMIUM", "chromium"), "chromium-browser", "google-chrome"
    if (program := next(filter(None, map(shutil.which, names)), None)) is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("There is no chromium on PATH. Install it, or set TEST_CHROMIUM.")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def logged_in(browser, desk, url, **options):
    with browser.new_context(base_url=url, **options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        page.goto("/holds")
        page.get_by_label("Your token").fill(token_of(desk, "ann"))
        page.keyboard.press("Enter")
        page.wait_for_url("/holds")
        yield page
        assert faults == []


@pytest.fixture
def page(browser, desk, url):
    with logged_in(browser, desk, url) as page:
        yield page


@pytest.fixture
def page_without_script(browser, desk, url):
    with logged_in(browser, desk, url, java_script_enabled=False) as page:
        yield page


def test_a_reviewer_approves_a_hold_and_moves_on_by_keyboard(desk, page):
    first = desk.hold(policy="keys", request_id="../a b?&#")
    second = desk.hold(policy="keys")
    page.goto("/holds?policy=keys")
    page.keyboard.press("n")
    expect(page.locator("tr.differs")).to_contain_text("Mug")
    page.wait_for_load_state()
    expect(page.locator(".claim .value mark")).to_have_text(["64.90", "39.90"])
    expect(page.locator("output")).to_have_text("39.90 USD")

    page.keyboard.type("1jj ")
    expect(page.locator("output")).to_have_text("118.90 USD")
    page.keyboard.type("aAll three came back.")
    page.keyboard.press(CHORD)

    expect(page.locator(".notice.good")).to_contain_text("was accepted by ann")
    expect(page.locator("h1")).to_contain_text(second)
    _, event = desk.deployment.wait_for_events(2, first)
    assert (event["value"], event["decided_by"]) == ("118.90", "operator:ann")

    page.wait_for_load_state()
    page.keyboard.type("xNothing came back.")
    page.keyboard.press(CHORD)
    expect(page.locator("h1")).to_have_text("0 open holds")
    assert desk.deployment.wait_for_events(2, second)[1]["type"] == "rejected"


def test_an_approval_from_a_stale_page_fails_and_says_why(desk, page):
    request_id = desk.hold()
    page.goto(f"/hold?id={request_id}")
    page.get_by_label("Note").fill("Looks right.")

    desk.replay(request_id)
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("now held at attempt 2, not 1")

    desk.reject(request_id, BOB)
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("was rejected by bob")


def test_text_stays_text_and_every_page_fits_a_phone(desk, page):
    request = desk.deployment.request([*ORDER, (MARKUP, MARKUP + "\u202e", "1")], context=MARKUP)
    desk.deployment.script(request["question"], lambda call: call.claim(["r4"], unit=MARKUP))
    desk.deployment.judge(request)
    desk.deployment.judge(request | {"request_id": MARKUP, MARKUP: 1})
    page.set_viewport_size({"width": 375, "height": 700})

    for path in ("/", "/holds", "/refusals", "/hold/prompts", "/hold"):
        assert page.goto(f"{path}?id={request['request_id']}").ok
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path

    expect(page.locator("blockquote")).to_have_text(MARKUP)
    expect(page.locator(".rows")).to_contain_text(MARKUP + r"\u202e")


def test_bulk_replay_takes_what_was_ticked_or_counted_and_nothing_held_since(desk, page):
    ticked, other = (request["request_id"] for request in desk.holds(2, policy="bulk"))
    page.goto("/holds?policy=bulk")
    page.get_by_label(f"Tick {ticked}").check()
    page.get_by_role("button", name="Replay ticked").click()
    expect(page.get_by_role("status")).to_contain_text("Queued 1 ")
    desk.deployment.wait_for_events(2, ticked)

    page.reload()
    unseen = desk.hold(policy="bulk")
    page.get_by_role("button", name="Replay all 2").click()
    page.get_by_role("button", name="Replay these 2").click()

    expect(page.get_by_role("status")).to_contain_text("Queued 2 ")
    assert [desk.history(each).attempt for each in (ticked, other, unseen)] == [3, 2, 1]


def actions(desk):
    return desk.deployment.sql("select action, request_id from actions order by action_id")


def pause(desk, policy, by=ANN):
    desk.run(lambda ledger: pausing.pause(desk.config, ledger, policy, by))


def resume(desk, policy):
    desk.run(lambda ledger: pausing.resume(desk.config, ledger, policy, ANN))


def hold_without_rows(desk, **fields):
    """Its page has no Approve button."""
    return desk.deployment.judge(desk.deployment.request(rows=[], **fields))["request_id"]


def type_slowly(page, text):
    """Slowly enough that the typing goes on in any page that it opens."""
    for character in text:
        page.keyboard.type(character)
        page.wait_for_timeout(60)
        page.wait_for_load_state()


@pytest.mark.parametrize(
    ("text", "last_key"),
    [("aboth in warehouse", "Enter"), ("box is back", "Enter"), ("aboth in warehouse", CHORD)],
)
def test_a_note_on_a_hold_without_approve_stays_a_note(desk, page, text, last_key):
    request_id = hold_without_rows(desk)
    desk.hold()
    page.goto(f"/hold?id={request_id}")
    before = actions(desk)

    type_slowly(page, text)
    page.keyboard.press(last_key)
    page.wait_for_timeout(500)

    assert actions(desk) == before
    expect(page.locator("h1")).to_contain_text(request_id)
    expect(page.get_by_label("Note")).to_have_value(text.removeprefix("a"))


def test_the_chord_in_a_note_does_nothing_until_an_action_is_chosen(desk, page):
    page.goto(f"/hold?id={desk.hold()}")
    before = actions(desk)

    page.keyboard.type("box is back")
    page.keyboard.press(CHORD)
    page.wait_for_timeout(500)

    assert actions(desk) == before
    expect(page.get_by_label("Note")).to_have_value("box is back")


@pytest.fixture(scope="module")
def places(desk):
    """The address of a hold of each shape, and of each other page that has an action."""
    deployment = desk.deployment
    holds = {
        "no rows": hold_without_rows(desk, policy="prose"),
        "sum": desk.hold(policy="prose"),
        "override": desk.hold(COSTLY, policy="prose"),
        "difference": desk.hold(policy="net", operation="difference"),
    }
    deployment.judge({"request_id": "malformed"})
    pause(desk, "stopped")
    return {shape: f"/hold?id={request_id}" for shape, request_id in holds.items()} | {
        "queue": "/holds?policy=prose",
        "overview": "/",
        "refusals": "/refusals",
    }


def fill_in_the_forms(page):
    """Afterwards, pressing any button would carry out its action."""
    for note in page.locator("[name=note]").all():
        note.fill("Ready.")
    for box in page.locator(".list [data-step]").all()[:1]:
        box.check()


def sentence(chance):
    words = chance.choices(WORDS.split(), k=chance.randint(1, 4))
    return "".join(word + chance.choice([" ", " ", "\n", ""]) for word in words) + "\n"


@pytest.mark.parametrize(
    "place", ["no rows", "sum", "override", "difference", "queue", "overview", "refusals"]
)
def test_no_prose_settles_anything_wherever_the_focus_is(desk, page, places, place):
    chance, before = random.Random(place), actions(desk)
    page.context.on("dialog", lambda dialog: dialog.accept())  # As Enter would.
    page.goto(places[place])
    controls = "main [method=post] :is(input, button):visible"
    focuses = [None] * 4 + list(range(min(page.locator(controls).count(), 12)))

    for focus in focuses:
        # A tab for each round, since the last one's typing may still be opening a page. It is left
        # open, as Chromium can hang when it closes such a tab.
        tab = page.context.new_page()
        tab.goto(places[place])
        fill_in_the_forms(tab)
        if focus is None:
            tab.keyboard.press("Escape")
        else:
            tab.locator(controls).nth(focus).focus()
        text = chance.choice(["", " ", "\n"]) + sentence(chance) + sentence(chance)
        tab.keyboard.type(text, delay=5)
        tab.wait_for_timeout(100)
        assert actions(desk) == before, (focus, text)


@pytest.mark.parametrize("key", ["Enter", "Space"])
def test_only_the_chord_presses_a_focused_button(desk, page, key):
    request_id = desk.hold()
    page.goto(f"/hold?id={request_id}")
    fill_in_the_forms(page)
    page.get_by_role("button", name="Reject").focus()

    for _ in range(5):  # All but the first are repeats.
        page.keyboard.down(key)
    page.keyboard.up(key)
    page.wait_for_timeout(500)
    assert desk.history(request_id).state == "held"

    page.keyboard.press(CHORD)
    expect(page.get_by_role("status").first).to_contain_text("was rejected by ann")


def test_a_chord_that_is_held_down_does_not_press_again(desk, page):
    request_id = desk.hold()
    page.goto(f"/hold?id={request_id}")
    page.keyboard.down("Control")
    page.keyboard.down("Enter")

    page.get_by_role("button", name="Replay").focus()
    page.keyboard.down("Enter")
    page.wait_for_timeout(500)

    assert desk.history(request_id).attempt == 1


def test_no_button_can_be_typed_at_before_the_script_has_loaded(desk, page):
    request_id, waiting = desk.hold(), []
    page.route("**/console.js", lambda route: waiting.append(route))

    page.goto(f"/hold?id={request_id}", wait_until="commit")
    page.wait_for_timeout(500)
    assert waiting
    assert page.locator("button").count() == 0

    waiting[0].continue_()
    expect(page.get_by_role("button", name="Replay")).to_be_visible()


@pytest.mark.parametrize("place", ["queue", "overview", "refusals"])
def test_without_script_enter_in_a_field_does_nothing(desk, places, page_without_script, place):
    page, before = page_without_script, actions(desk)
    page.goto(places[place])
    fill_in_the_forms(page)

    for field in page.locator("main [method=post] input:visible").all():
        field.press("Enter")
        page.wait_for_timeout(100)
        assert actions(desk) == before


def test_the_second_click_of_a_double_click_does_not_act_on_the_next_hold(desk, page):
    first, second = (each["request_id"] for each in desk.holds(2))
    page.goto(f"/hold?id={first}")
    page.get_by_role("button", name="Replay").click()
    expect(page.locator("h1")).to_contain_text(second)

    page.get_by_role("button", name="Replay").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.wait_for_timeout(500)

    assert desk.history(second).attempt == 1


def test_a_click_ticks_only_the_box_of_its_own_cell(desk, page):
    page.goto(f"/hold?id={desk.hold(policy='net', operation='difference')}")
    row = page.locator(".rows tr", has_text="Toaster")
    count, less = row.get_by_label("Count toaster"), row.get_by_label("Subtract toaster")

    row.locator("td").nth(1).click(position={"x": 4, "y": 4})
    assert (count.is_checked(), less.is_checked()) == (False, True)
    row.get_by_text("Toaster", exact=True).click()
    assert (count.is_checked(), less.is_checked()) == (False, True)
    row.locator("td").first.click(position={"x": 4, "y": 4})
    assert (count.is_checked(), less.is_checked()) == (True, False)


def override_for_the_desk(desk, page):
    request_id = desk.hold(COSTLY)
    page.goto(f"/hold?id={request_id}")
    expect(page.locator("output")).to_have_text("6000.01 USD")
    page.get_by_label("Override out_of_bounds").check()
    page.get_by_label("Note").fill("Agreed with finance.")
    return request_id


def test_an_override_is_unticked_when_the_total_changes(desk, page):
    request_id = override_for_the_desk(desk, page)

    page.get_by_label("Count car").check()
    expect(page.locator("output")).to_have_text("66000.01 USD")
    assert not page.get_by_label("Override out_of_bounds").is_checked()

    page.get_by_label("Override out_of_bounds").check()
    page.get_by_role("button", name="Approve").click()
    assert desk.deployment.wait_for_events(2, request_id)[1]["value"] == "66000.01"


def test_the_server_refuses_an_override_for_other_rows_of_the_same_total(desk, page_without_script):
    page = page_without_script
    request_id = override_for_the_desk(desk, page)

    page.get_by_label("Count desk").uncheck()
    page.get_by_label("Count sofa").check()
    page.get_by_role("button", name="Approve").click()
    page.wait_for_load_state()

    assert desk.history(request_id).state == "held"
    expect(page.get_by_role("alert")).to_contain_text("out_of_bounds")
    assert not page.get_by_label("Override out_of_bounds").is_checked()


def backdate(desk, request_id, seconds):
    statement = "update holds set held_at = now() - make_interval(secs => $2) where request_id = $1"
    desk.deployment.sql(statement, request_id, seconds)


def holds_of_one_document(desk, how_many):
    """Gives their ids, and the address of a queue that has only them."""
    [first] = desk.holds(1)
    others = desk.holds(how_many - 1, [], document_id=first["document_id"])
    ids = [each["request_id"] for each in (first, *others)]
    return ids, f"/holds?document={first['document_id']}"


def ask_to_replay_all(page):
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Replay all").click()
    page.wait_for_load_state()


def attempts(desk, request_ids):
    return [desk.history(each).attempt for each in request_ids]


@pytest.mark.parametrize(("bound", "replayed"), [("until", [2, 1, 1]), ("since", [1, 2, 2])])
def test_an_age_in_a_filter_means_what_it_meant_when_counted(desk, page, bound, replayed):
    ids, queue = holds_of_one_document(desk, 3)
    backdate(desk, ids[0], 7200)
    backdate(desk, ids[1], 3595)
    page.goto(f"{queue}&{bound}=1h")
    expect(page.locator("h1")).to_contain_text(f"{replayed.count(2)} open")
    page.wait_for_timeout(5100)

    ask_to_replay_all(page)
    for button in page.get_by_role("button", name="Replay these").all():
        button.press(CHORD)

    expect(page.get_by_role("status")).to_contain_text("Queued")
    assert attempts(desk, ids) == replayed


@pytest.mark.parametrize("change", ["committed late", "held again", "swapped"])
def test_a_bulk_replay_does_nothing_if_the_holds_are_not_those_confirmed(desk, page, change):
    ids, queue = holds_of_one_document(desk, 3)
    backdate(desk, ids[2], -3600)  # Out of the page's sight, as if not yet committed.
    page.goto(f"{queue}&until=0s")
    ask_to_replay_all(page)
    assert attempts(desk, ids) == [1, 1, 1]

    if change == "held again":
        desk.replay(ids[0])
        backdate(desk, ids[0], 60)
    else:
        backdate(desk, ids[2], 60)
    if change == "swapped":
        desk.reject(ids[0])
    before = actions(desk)
    page.get_by_role("button", name="Replay these 2").click()

    expect(page.get_by_role("alert")).to_contain_text("Nothing was replayed")
    assert actions(desk) == before
    count = 3 if change == "committed late" else 2
    page.get_by_role("button", name=f"Replay these {count}").click()
    expect(page.get_by_role("status")).to_contain_text(f"Queued {count} ")


def test_resume_lifts_only_the_pause_that_was_shown(desk, page):
    pause(desk, "pausable")
    page.goto("/")
    resume(desk, "pausable")
    pause(desk, "pausable", BOB)
    before = actions(desk)

    def press_resume():
        page.get_by_label("Why resume pausable").fill("Mended.")
        page.keyboard.press("Tab")
        page.locator(":focus").click()
        page.wait_for_load_state()

    press_resume()
    assert actions(desk) == before
    expect(page.get_by_role("alert")).to_contain_text("paused again by bob")

    page.goto("/")
    press_resume()
    expect(page.get_by_label("Why pause pausable")).to_be_visible()
