"""The console, in Chromium. With KERYX_SCREENSHOTS, each view is also saved into that folder."""

import asyncio
import json
import os
import re
import signal
import subprocess
import threading
import urllib.error
import urllib.request
from collections.abc import AsyncIterator
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Annotated

import keryx
import pytest
from harness import until
from network import PATIENCE
from packages import chromium
from playwright.sync_api import expect, sync_playwright
from pydantic import WithJsonSchema

VIEWS = ["Overview", "Peers", "Mail", "Call", "Negotiations", "Access"]
HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>\u202egnp.exe"
SHOWN = HOSTILE.replace("\u202e", "\\u{202e}")
ORDER = {
    "type": "object",
    "properties": {
        "item": {"type": "string", "description": HOSTILE},
        "count": {"type": "integer", "minimum": 1},
        "size": {"enum": ["small", "large"], "default": "small"},
        "gift": {"type": "boolean"},
        "to": {"$ref": "#/$defs/place"},
        "notes": {"type": "array"},
    },
    "required": ["item", "count"],
    "$defs": {
        "place": {
            "type": "object",
            "properties": {"city": {"type": "string"}, "next": {"$ref": "#/$defs/place"}},
        }
    },
}
NUMBER = {"type": "number"}
expect.set_options(timeout=PATIENCE * 1000)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


def shop(node, folder, *flags, approval=False):
    skill = {
        "name": "order",
        "description": HOSTILE,
        "command": ["cat"],
        "input": ORDER,
        "approval": approval,
    }
    (folder / "skills.toml").write_text(f"skill = [{toml(skill)}]")
    did = node.one(
        "agent",
        "add",
        "shop",
        "--skills",
        str(folder / "skills.toml"),
        "--description",
        f"Flowers {HOSTILE}",
        *flags,
    )["did"]
    node.await_published(PATIENCE)
    return did


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium(), args=["--disable-quic", "--no-proxy-server"]
        )
        yield browser
        browser.close()


@pytest.fixture
def console(browser):
    """Opens a node's console. Any script error, dialog or request to elsewhere fails the test."""
    faults, contexts = [], []

    def open_(node, url=None, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        api = node.api[0]
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on(
            "console",
            lambda message: "Content Security Policy" in message.text and faults.append(message.text),
        )
        page.on("request", lambda request: request.url.startswith(api) or faults.append(request.url))
        page.goto(url or node.one("console")["url"])
        return page

    yield open_
    for context in contexts:
        context.close()
    assert not faults


def screenshot(page, name):
    if folder := os.environ.get("KERYX_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def go(page, view):
    page.get_by_role("link", name=view).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(view)
    expect(page.get_by_text("Loading…")).to_have_count(0)
    return page.get_by_role("main")


def test_it_needs_a_link_which_works_once_and_gives_no_power_to_run_programs(node, console):
    alone = node("alone", "--listen", "none")
    api, admin = alone.api
    link = alone.one("console")["url"]
    assert admin not in link
    expect(console(alone, f"{api}/console").get_by_role("heading", level=1)).to_have_text(
        "The console is locked"
    )
    page = console(alone, link)
    expect(page.get_by_text(alone.status()["agents"][0]["did"])).to_be_visible()
    assert page.url == f"{api}/console/"
    expect(console(alone, link).get_by_role("heading", level=1)).to_have_text("The console is locked")

    session = page.evaluate("sessionStorage.getItem('keryx.session')")
    for route in ["agents", "stop", "console", "backup", "agents/default/tokens", "agents/default/serving"]:
        request = urllib.request.Request(f"{api}/v1/{route}", b"{}", {"Authorization": f"Bearer {session}"})
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen(request)

    page.reload()
    hints = [
        "keryx agent add",
        "keryx run --join",
        "Nothing waits",
        "Words, a DID",
        "first call of a skill",
        "No call waits",
    ]
    for view, hint in zip(VIEWS, hints, strict=True):
        expect(go(page, view)).to_contain_text(hint)

    alone.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    alone.start()
    expect(page.get_by_role("heading", level=1)).to_have_text("The console is locked")
    page.goto(alone.one("console")["url"])
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")


def test_a_skill_is_found_and_called_from_a_form_and_its_negotiation_and_path_are_shown(
    alice, bob, console, tmp_path
):
    did = shop(bob, tmp_path, "--allow", "anyone")
    page = console(alice)
    main = go(page, "Call")
    page.get_by_label("Words").fill("flowers")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Try it").click()
    expect(main).to_contain_text(SHOWN)
    expect(main).to_contain_text('by default "small"')
    page.get_by_label("item").fill("roses")
    page.get_by_label("count").fill("0")
    page.get_by_role("button", name="Call").click()
    expect(main.get_by_role("alert")).to_contain_text("schema_violation")
    page.get_by_label("count").fill("9007199254740993")
    page.get_by_label("size").select_option("large")
    page.get_by_label("gift").select_option("false")
    page.get_by_label("city").first.fill("Tromsø")
    page.get_by_label("notes").fill("[1, null]")
    page.get_by_role("button", name="Call").click()
    expect(main).to_contain_text("Answered by a routine, 0 model calls, path relay")
    sent = {
        "item": "roses",
        "count": 2**53 + 1,
        "size": "large",
        "gift": False,
        "to": {"city": "Tromsø"},
        "notes": [1, None],
    }
    assert json.loads(main.locator("pre").inner_text()) == sent
    screenshot(page, "Form")

    alice.one("nickname", "add", "florist", did)
    page.reload()
    main = go(page, "Negotiations")
    expect(main.get_by_role("listitem")).to_contain_text(
        ["This agent proposed", "The peer ratified", "This agent ratified"]
    )
    page.get_by_text("Protocol Document").click()
    expect(main.locator("pre")).to_contain_text("name: ")

    main = go(page, "Peers")
    expect(main.get_by_role("row", name="florist")).to_contain_text("relay")
    expect(main.locator("svg path.direct")).to_have_count(1)
    expect(main.locator("svg path.relay")).to_have_count(1)


class Model(BaseHTTPRequestHandler):
    """Scripted: it counts the words of a `sentence` with the agent's skill."""

    def do_POST(self):
        last = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]
        given = json.loads(last["content"])
        if last["role"] == "tool":
            message = {"content": json.dumps({"count": given["words"]})}
        else:
            function = {
                "name": "count-words",
                "arguments": json.dumps({"text": given.get("request", {}).get("sentence")}),
            }
            message = {"tool_calls": [{"id": "1", "type": "function", "function": function}]}
        self.send_response(200)
        self.end_headers()
        usage = {"prompt_tokens": 400, "completion_tokens": 50}
        self.wfile.write(json.dumps({"choices": [{"message": message}], "usage": usage}).encode())


def test_a_learned_routine_is_on_its_timeline_with_the_tokens_that_it_saved(
    alice, behind_relay, console, tmp_path
):
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        bob = behind_relay(
            "bob", "--model-url", f"http://127.0.0.1:{model.server_port}/v1", "--model", "scripted"
        )
        did = bob.add("counter", "--skills", str(Path(__file__).parents[2] / "examples/counter/skills.toml"))
        task = {"description": "Count words", "input": {"type": "object"}, "output": {"type": "object"}}
        task["input"] |= {"properties": {"sentence": {"type": "string"}}, "required": ["sentence"]}
        (tmp_path / "task.json").write_text(json.dumps(task))
        for words in range(1, 13):
            alice.one(
                "call", did, "--task", str(tmp_path / "task.json"), json.dumps({"sentence": "w " * words})
            )
        model.shutdown()
    saved = bob.one("routine", "list", "--as", "counter")["tokens_saved"]
    page = console(bob)
    page.get_by_label("Act as").select_option("counter")
    negotiation = go(page, "Negotiations").get_by_role("article")
    expect(negotiation.get_by_role("listitem")).to_contain_text(["The peer proposed", "was derived"])
    assert saved > 0
    expect(negotiation).to_contain_text(f"{saved:,}Tokens saved")
    negotiation.get_by_text(re.compile("^Routine [0-9a-f]{8}$")).click()
    expect(negotiation.locator("pre")).to_contain_text("count-words")
    screenshot(page, "Routine")


def test_mail_follows_the_node_and_is_handled_by_keyboard(alice, bob, console):
    page = console(alice)
    main = go(page, "Mail")
    bobs = bob.status()["agents"][0]["did"]
    bob.kill()
    page.get_by_label("To", exact=False).first.focus()
    for keys in [bobs, "hello"]:
        page.keyboard.type(keys)
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(main.get_by_role("table")).to_contain_text("stored")
    bob.start()
    expect(main.get_by_role("table")).to_contain_text("delivered")

    to = alice.status()["agents"][0]["did"]
    bob.one("send", to, HOSTILE)
    page.get_by_role("button", name="Acknowledge").focus()
    bob.one("send", to, "second")
    expect(main.locator("pre")).to_have_text([SHOWN, "second"])
    page.keyboard.press("Enter")
    expect(main.locator("pre")).to_have_text(["second"])
    assert [line["text"] for line in alice.lines("inbox")] == ["second"]


def test_approvals_and_refusals_and_every_view_on_a_phone_and_in_the_dark(alice, bob, console, tmp_path):
    did, caller = shop(bob, tmp_path, approval=True), alice.status()["agents"][0]["did"]
    call = ["call", did, "order", json.dumps({"item": HOSTILE + "\u200b", "count": 1})]
    for _ in range(2):
        assert alice.fails(*call)["code"] == "refused"
    page = console(bob)
    main = go(page, "Access")
    expect(main.get_by_role("row").last.get_by_role("cell")).to_contain_text([caller, "shop", "refused", "2"])

    bob.one("agent", "allow", "shop", caller)
    alice.one("send", did, HOSTILE * 20, "--wait", "delivered")
    for button, status in [("Reject", 1), ("Approve", 0)]:
        with subprocess.Popen(
            [*alice.command, *call, "--timeout", "200"], stdout=subprocess.DEVNULL
        ) as waiting:
            expect(page.get_by_role("link", name="Access")).to_contain_text("1 waiting")
            expect(main.locator("pre")).to_contain_text(SHOWN + "\\u{200b}")
            if status:
                look_at_every_view(bob, console)
            page.get_by_role("button", name=button).click()
            assert waiting.wait(PATIENCE) == status
        expect(main).to_contain_text("No call waits")


def test_a_caller_can_neither_take_the_place_of_a_waiting_call_nor_hide_that_more_wait(
    alice, bob, console, tmp_path
):
    did = shop(bob, tmp_path, "--allow", "anyone", approval=True)
    earlier = bob.add("arcade", "--skills", str(tmp_path / "skills.toml"))

    def order(to, item):
        call = [*alice.command, "call", to, "order", "-", "--durable", "--wait", "delivered"]
        subprocess.run(call, input=json.dumps({"item": item, "count": 1}).encode(), check=True)

    order(did, "first")
    page = console(bob)
    main = go(page, "Access")
    expect(main.locator("pre")).to_contain_text(["first"])
    order(earlier, "second")
    expect(main.locator("pre")).to_contain_text(["first", "second"])

    lines = "x\n" * 201
    subprocess.run(
        [*alice.command, "send", did, "--lines", "--wait", "delivered"], input=lines.encode(), check=True
    )
    expect(go(page, "Mail")).to_contain_text("Nothing waits for default")
    page.get_by_label("Act as").select_option("shop")
    expect(main).to_contain_text("There are more than these")


def look_at_every_view(node, console):
    backgrounds = set()
    for scheme, width in [("light", 1200), ("dark", 360)]:
        page = console(node, color_scheme=scheme, viewport={"width": width, "height": 760})
        page.get_by_label("Act as").select_option("shop")
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        for view in VIEWS:
            go(page, view)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, view
            assert page.locator("main img, main script").count() == 0
            screenshot(page, f"{view}-{scheme}")
        page.close()
    assert len(backgrounds) == 2


@pytest.fixture
def lone(node, tmp_path):
    (tmp_path / "lone").mkdir()
    (tmp_path / "lone/keryx.toml").write_text("[limits]\ndrain_secs = 1\n")
    return node("lone", "--listen", "none")


@pytest.fixture
def till(lone):
    """An agent of `lone` that has the skills that a test gives it."""
    with keryx.BlockingAgent("till", home=lone.home, allow="anyone") as agent:
        lone.one("nickname", "add", "till", agent.did)
        yield agent


def choose(page, skill):
    main = go(page, "Call")
    page.get_by_label("Words").fill("till")
    page.keyboard.press("Enter")
    page.get_by_label("Skill").select_option(skill)
    return main


def posts(page):
    """The routes that the page posts to from now on."""
    routes = []
    page.on("request", lambda request: request.method == "POST" and routes.append(request.url))
    return routes


def hand(page, button):
    """Gives a function that clicks where the button is now, whatever is there by then.

    The page's clock stands still from here on, so the clicks are as quick on a slow machine.
    """
    button.hover()
    expect(button).to_be_enabled()
    page.evaluate("""() => {
        const now = performance.now();
        performance.now = () => now;
        window.setTimeout = () => 0;
    }""")

    def click(count=1):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)

    return click


def lose_answer(route):
    route.fetch()
    route.abort()


def test_a_second_click_on_acknowledge_leaves_the_message_that_has_moved_up(lone, console):
    for text in "first", "second", "third":
        lone.one("send", lone.did, text, "--wait", "delivered")
    page = console(lone)
    main = go(page, "Mail")
    posted = posts(page)
    click = hand(page, page.get_by_role("button", name="Acknowledge").first)
    click()
    expect(main.locator("pre")).to_have_text(["second", "third"])
    click(2)
    click()
    go(page, "Overview")
    assert (len(posted), [line["text"] for line in lone.lines("inbox")]) == (1, ["second", "third"])


def test_a_click_on_cancel_leaves_a_message_that_has_just_taken_its_place(lone, node, console):
    away = node("away", "--listen", "none").did
    for text in "first", "second":
        lone.one("send", away, text)
    page = console(lone)
    main = go(page, "Mail")
    click = hand(page, page.get_by_role("button", name="Cancel").first)
    # The outbox has the newest first, so this takes the place under the pointer.
    lone.one("send", away, "third")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(main.get_by_role("button", name="Cancel")).to_have_count(3)
    click()
    page.reload()
    page.get_by_role("button", name="Cancel").last.dblclick()
    expect(main.get_by_role("table")).to_contain_text("cancelled")
    assert [line["state"] for line in lone.lines("outbox")] == ["cancelled", "queued", "queued"]


@pytest.mark.parametrize("decision", ["Approve", "Reject"])
def test_a_second_click_on_a_decision_leaves_the_next_caller_waiting(lone, till, console, decision):
    till.skill(name="pay", approval=True)(lambda amount: amount)
    for amount in range(2):
        lone.one("call", till.did, "pay", json.dumps({"amount": amount}), "--durable")
    until("both to wait", lambda: len(lone.lines("approval", "list")) == 2, PATIENCE)
    page = console(lone)
    main = go(page, "Access")
    posted = posts(page)
    click = hand(page, page.get_by_role("button", name=decision).first)
    click()
    expect(main.get_by_role("article")).to_have_count(1)
    click(2)
    click()
    go(page, "Overview")
    assert (len(posted), len(lone.lines("approval", "list"))) == (1, 1)


def test_a_repeated_press_of_call_runs_the_skill_once(lone, till, console):
    runs = []
    till.skill(name="pay")(lambda amount=0: runs.append(amount))
    page = console(lone)
    main = choose(page, "pay")
    posted = posts(page)
    click = hand(page, page.get_by_role("button", name="Call"))
    click()
    expect(main).to_contain_text("Answered by")
    click(2)
    click()
    page.keyboard.press("Enter")
    page.get_by_label("amount").fill("2")
    page.get_by_role("button", name="Call").press("Enter")
    until("the edited request", lambda: 2 in runs, PATIENCE)
    assert (len(posted), runs) == (2, [0, 2])


def test_a_send_whose_answer_was_lost_is_delivered_once_however_it_is_repeated(lone, console):
    def send():
        page.get_by_label("a DID or a nickname").fill(lone.did)
        page.get_by_label("Message").fill("pay 5")
        page.get_by_role("button", name="Send").dblclick()

    page = console(lone)
    main = go(page, "Mail")
    page.route("**/outbox", lose_answer)
    for _ in range(2):
        send()
        expect(main.get_by_role("alert")).to_contain_text("it will arrive only once")
    page.unroute("**/outbox")
    page.reload()
    # The same words after that are a new message.
    for count in 1, 2:
        send()
        expect(page.get_by_label("Message")).to_have_value("")
        assert len(lone.lines("outbox")) == count
    expect(main.locator("pre")).to_have_text(["pay 5", "pay 5"])


def test_a_decision_that_failed_is_still_shown_when_its_call_has_left_the_list(lone, till, console):
    till.skill(name="pay", approval=True)(lambda: None)
    lone.one("call", till.did, "pay", "{}", "--durable")
    page = console(lone)
    main = go(page, "Access")

    def approve_first(route):
        lone.one("approval", "approve", route.request.url.rpartition("/")[2])
        route.continue_()

    page.route("**/approvals/*", approve_first)
    page.get_by_role("button", name="Reject").click()
    expect(main).to_contain_text("No call waits")
    screenshot(page, "Failed")
    go(page, "Mail")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Reject for pay of till.* failed: no call"))
    page.get_by_role("button", name="Dismiss").click()
    expect(page.get_by_role("alert")).to_have_count(0)

    page.route("**/inbox/ack", lambda route: route.fulfill(status=502, body=""))
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Acknowledge for .* failed: .* 502"))


@pytest.mark.parametrize("end", ["error", "button", "stop", "kill"])
def test_a_stream_that_ends_early_says_so(lone, till, console, end):
    @till.skill
    async def count() -> AsyncIterator[int]:
        yield 1
        yield 2
        if end == "error":
            raise keryx.SkillError("out of numbers")
        await asyncio.Event().wait()

    page = console(lone)
    main = choose(page, "count")
    page.get_by_role("button", name="Call").click()
    if end != "error":
        expect(main.get_by_role("status")).to_have_text("2 replies so far…")
    if end == "button":
        page.get_by_role("button", name="Stop").click()
    elif end == "stop":
        lone.signal(signal.SIGTERM)
    elif end == "kill":
        lone.kill()
    expect(main.get_by_role("status")).to_have_text("The stream was cut off after 2 replies.")
    expect(main.get_by_role("alert")).to_be_visible()
    screenshot(page, f"Stream-{end}")


def test_a_long_stream_is_read_to_its_end_and_says_what_is_no_longer_shown(lone, till, console):
    @till.skill
    async def pages() -> AsyncIterator[str]:
        for number in range(120):
            yield f"page {number} " + "x" * 40_000

    page = console(lone)
    main = choose(page, "pages")
    page.get_by_role("button", name="Call").click()
    expect(main.get_by_role("status")).to_have_text("The stream is complete, with 120 replies.")
    expect(main).to_contain_text("Only the last 100 are shown")
    expect(main.locator("pre").last).to_contain_text("page 119")


@pytest.mark.parametrize("lines", [80, 2000])
def test_approve_comes_only_after_all_of_a_long_request(lone, till, console, lines):
    till.skill(name="pay", approval=True)(lambda notes, to: None)
    lone.one("call", till.did, "pay", json.dumps({"notes": ["ok"] * lines, "to": "mallory"}), "--durable")
    page = console(lone)
    main = go(page, "Access")
    approve = page.get_by_role("button", name="Approve")
    expect(page.get_by_role("button", name="Reject")).to_be_visible()
    screenshot(page, f"Long-{lines}")
    if lines > 1000:
        expect(approve).to_have_count(0)
        page.get_by_role("button", name="Show all").click()
    request = main.locator("pre")
    expect(request).to_contain_text("mallory")
    assert request.evaluate(
        "pre => pre.scrollHeight <= pre.clientHeight && pre.scrollWidth <= pre.clientWidth"
    )
    assert approve.bounding_box()["y"] >= request.bounding_box()["y"] + request.bounding_box()["height"]
    approve.click()
    expect(main).to_contain_text("No call waits")


def test_numbers_keep_their_digits_as_typed_approved_and_answered(lone, till, console):
    @till.skill(approval=True)
    def pay(amount: Annotated[Decimal, WithJsonSchema(NUMBER)], account: int, extra: list) -> list:
        return [amount, account, *extra]

    numbers = ["12345678901234567.89", "1234567890" * 3, "0.1000000000000000000001", "9223372036854775807"]
    page = console(lone)
    main = choose(page, "pay")
    page.get_by_label("amount").press_sequentially("1,5")
    page.get_by_label("account").fill(f"00{numbers[1]}")
    page.get_by_label("extra").fill(f"[{numbers[2]}, {numbers[3]}]")
    page.get_by_role("button", name="Call").click()
    expect(main.get_by_role("alert")).to_contain_text("amount is not a number")
    page.get_by_label("amount").fill(numbers[0])
    page.get_by_role("button", name="Call").click()
    other = console(lone)
    waiting = go(other, "Access").locator("pre")
    assert re.findall(r"[\d.]+", waiting.inner_text()) == numbers
    other.get_by_role("button", name="Approve").click()
    assert re.findall(r"[\d.]+", main.locator("pre").inner_text()) == numbers


def test_a_browser_that_would_round_numbers_is_turned_away(lone, console):
    page = console(lone)
    page.add_init_script("delete JSON.rawJSON")
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_contain_text("too old")


def test_lets_in_leaves_out_what_is_denied_and_names_each_rules_skills(lone, console, tmp_path):
    for name in "ann", "ben", "cat", "dan":
        lone.one("nickname", "add", name, lone.one("agent", "add", name)["did"])
    (tmp_path / "policy.toml").write_text("""
        version = 1
        rule = [
            {allow = "cat", skills = ["quote", "refund"]},
            {deny = ["cat", "ben"], skills = "refund"},
            {allow = "dan", until = 2001-01-01},
        ]
    """)
    lone.one(
        "agent", "add", "shop", "--allow", "ann", "--allow", "ben", "--policy", str(tmp_path / "policy.toml")
    )
    lone.one("agent", "deny", "shop", "ann")
    page = console(lone)
    card = page.get_by_role("article").filter(has=page.get_by_role("heading", name="shop"))

    def shown(fact):
        lines = card.locator(f"dt:text-is('{fact}') + dd > div").all_inner_texts()
        return sorted(line.partition(" · ")[0] for line in lines)

    expect(card).to_be_visible()
    assert shown("Lets in") == ["ben to all skills but refund", "cat to quote"]
    assert shown("Keeps out") == ["ann altogether", "ben from refund", "cat from refund"]
    lone.one("agent", "allow", "shop", "anyone", "--skills", "quote")
    expect(card).to_contain_text("anyone to quote, unless kept out below")
    screenshot(page, "Rules")
    lone.one("agent", "deny", "shop", "anyone")
    expect(card).to_contain_text("Lets innobody")
