"""The console, through HTTP and through Chromium. Set TEST_CHROMIUM if that is not on PATH."""

import os
import re
import shutil
from functools import partial

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from harness.deployment import ORDER, Deployment
from harness.operating import ANN, BOB, Desk, in_a_thread, running_console
from tallygate_ops.console.access import Access
from tallygate_ops.operators import accounts
from tallygate_worker.errors import BadConfig

pytestmark = pytest.mark.xdist_group("console")

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
SECRET = "s" * 32


@pytest.fixture(scope="module")
def desk(services, tmp_path_factory):
    with Deployment(services, tmp_path_factory.mktemp("console")) as deployment:
        policies = deployment.settings["policies"]
        policies |= dict.fromkeys(("keys", "bulk", "pausable"), policies["refunds"])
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
    assert desk.story(request_id).state == "held"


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
    assert "A bad prompt" in client.get("/").text
    client.post("/resume?policy=pausable", data=form)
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

    assert desk.story(request_id).steps[-1].event.decided_by == "operator:eve@example.com"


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


@pytest.fixture
def page(browser, desk, url):
    with browser.new_context(base_url=url) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        page.goto("/holds")
        page.get_by_label("Your token").fill(token_of(desk, "ann"))
        page.keyboard.press("Enter")
        page.wait_for_url("/holds")
        yield page
        assert faults == []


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
    page.keyboard.type("aAll three came back.\n")

    expect(page.locator(".notice.good")).to_contain_text("was accepted by ann")
    expect(page.locator("h1")).to_contain_text(second)
    _, event = desk.deployment.wait_for_events(2, first)
    assert (event["value"], event["decided_by"]) == ("118.90", "operator:ann")

    page.wait_for_load_state()
    page.keyboard.type("xNothing came back.\n")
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
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Replay all 2").click()

    expect(page.get_by_role("status")).to_contain_text("Queued 2 ")
    assert [desk.story(each).attempt for each in (ticked, other, unseen)] == [3, 2, 1]
