"""Calling a skill from the console's form."""

import asyncio
import json
import re
import signal
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import keryx
import pytest
from browsing import HOSTILE, SHOWN, Console, go, hand, posts, screenshot, slow
from harness import until
from network import PATIENCE, Member
from playwright.sync_api import Locator, Page, expect
from pydantic import WithJsonSchema

pytest_plugins = ["browsing"]

ORDER = {
    "type": "object",
    "properties": {
        "item": {"type": "string", "description": HOSTILE},
        "count": {"type": "integer", "minimum": 1},
        "size": {"enum": ["small", "large"], "default": "small"},
        "gift": {"type": "boolean"},
        "to": {"$ref": "#/$defs/place"},
        "notes": {"type": "array", "items": {"type": ["integer", "null"]}, "maxItems": 2},
        "card": {"anyOf": [{"type": "string", "maxLength": 20}, {"type": "null"}], "title": "Greeting"},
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


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value)


def shop(node, folder, *flags):
    skill = {
        "name": "order",
        "description": HOSTILE,
        "command": ["cat"],
        "input": ORDER,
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


def choose(page, skill):
    main = go(page, "Call")
    page.get_by_label("Words").fill("till")
    page.keyboard.press("Enter")
    page.get_by_label("Skill").select_option(skill)
    return main


def call_button(page: Page) -> Locator:
    return page.get_by_role("button", name="Call", exact=True)


def test_a_skill_is_found_and_called_from_a_form_and_its_negotiation_and_path_are_shown(
    alice: Member, bob: Member, console: Console, tmp_path: Path
) -> None:
    did = shop(bob, tmp_path, "--allow", "anyone")
    page = console(alice)
    main = go(page, "Call")
    page.get_by_label("Words").fill("flowers")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Try it").press("Enter")
    expect(main).to_contain_text('by default "small"')
    expect(main).to_contain_text("a whole number, at least 1")
    expect(main).to_contain_text(SHOWN)

    posted = posts(page)
    page.get_by_label("count").fill("0")
    page.keyboard.press("Enter")
    page.get_by_label("Greeting").fill("x" * 21)
    for item in "1", "1.5":
        page.get_by_role("button", name="Add to notes").press("Enter")
        page.keyboard.type(item)
    page.keyboard.press("Control+Enter")
    expect(main.get_by_role("alert").get_by_role("listitem")).to_have_text(
        [
            "item is required",
            "count must be at least 1",
            re.compile("card must be at most 20 characters long|notes . 2 must be a whole number"),
            re.compile("card must be at most 20 characters long|notes . 2 must be a whole number"),
        ]
    )
    screenshot(page, "Form-errors")
    expect(page.get_by_label("item", exact=True)).to_be_focused()
    page.keyboard.type("roses\nand tulips")
    page.get_by_label("count").fill("9007199254740993")
    page.keyboard.press("Enter")
    page.get_by_label("size").select_option("large")
    page.get_by_label("gift").select_option("false")
    page.get_by_label("city").first.fill("Tromsø")
    for name in "Greeting", "notes 2":
        main.locator(".field").filter(has_text=name).get_by_label("null").check()
    go(page, "Overview")
    page.reload()
    go(page, "Call")
    assert not posted
    call_button(page).click()
    expect(main).to_contain_text("Answered by a routine, 0 model calls, path relay")
    assert json.loads(main.locator("pre").inner_text()) == {
        "item": "roses\nand tulips",
        "count": 2**53 + 1,
        "size": "large",
        "gift": False,
        "to": {"city": "Tromsø"},
        "notes": [1, None],
        "card": None,
    }
    screenshot(page, "Form")

    alice.one("nickname", "add", "florist", did)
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


@slow
@pytest.mark.parametrize("is_durable", [False, True])
def test_a_call_says_that_it_waits_for_approval_and_goes_on_in_another_view(
    alice: Member, bob: Member, console: Console, is_durable: bool
) -> None:
    with keryx.BlockingAgent("till", home=bob.home, allow="anyone") as till:
        till.skill(name="pay", approval=True)(lambda: "paid")
        alice.one("nickname", "add", "till", till.did)
        page = console(alice)
        main = choose(page, "pay")
        page.get_by_label("Durable").set_checked(is_durable)
        call_button(page).click()
        expect(main.get_by_role("status")).to_contain_text("waits for approval")
        screenshot(page, f"Waiting-{is_durable}")
        go(page, "Peers")
        if is_durable:
            alice.restart()
            expect(page.get_by_role("alert")).to_have_count(0)
            go(page, "Overview")
            page.reload()
        expect(page.get_by_role("link", name="Call")).to_contain_text("1 running")
        until("the call to wait", lambda: bob.lines("approval", "list"), PATIENCE)
        (waiting,) = bob.lines("approval", "list")
        assert datetime.fromisoformat(waiting["call"]["expires_at"]) > datetime.now(UTC) + timedelta(
            minutes=50
        )
        bob.one("approval", "approve", waiting["call"]["id"])
        expect(go(page, "Call").locator("pre")).to_have_text('"paid"')


@slow
def test_a_durable_call_to_an_agent_that_is_offline_can_be_stopped(
    alice: Member, bob: Member, console: Console, tmp_path: Path
) -> None:
    alice.one("nickname", "add", "till", shop(bob, tmp_path, "--allow", "anyone"))
    page = console(alice)
    main = choose(page, "order")
    bob.stop()
    page.get_by_label("Write it as JSON").check()
    page.get_by_label("Request").fill('{"item": "roses", "count": 1}')
    page.get_by_label("Durable").check()
    page.get_by_label("Wait for").select_option("1 day")
    call_button(page).click()
    expect(main.get_by_role("status")).to_contain_text("Stored in a mailbox")
    page.get_by_role("button", name="Stop").click()
    expect(main.get_by_role("alert")).to_contain_text("The call is cancelled")
    assert alice.one("outbox")["state"] == "cancelled"


@slow
def test_any_schema_gives_a_form_that_can_be_sent(
    lone: Member, till: keryx.BlockingAgent, console: Console
) -> None:
    endless = {"type": "object", "properties": {f"f{number}": {"$ref": "#"} for number in range(50)}}
    odd = {"properties": {"__proto__": {"type": "string", "pattern": "(a+)+$"}}, "required": ["__proto__"]}
    wrong = {"type": "array", "items": 3, "minItems": {"toJSON": 1}, "title": [], "enum": 7, "anyOf": None}
    schemas = [
        True,
        None,
        {"$ref": "#"},
        {"$ref": "#/constructor"},
        {"oneOf": [None, 1]},
        endless,
        wrong,
        odd,
    ]
    skills = [{"name": f"s{at}", "description": "", "input": schema} for at, schema in enumerate(schemas)]
    page = console(lone)
    page.route(
        "**/cards/*", lambda route: route.fulfill(json={"did": till.did, "name": "", "skills": skills})
    )
    main = choose(page, "s0")
    for skill in skills:
        page.get_by_label("Skill").select_option(skill["name"])
        expect(call_button(page)).to_be_visible()
        assert main.locator("textarea").count() <= 101
    page.get_by_label("__proto__").fill("a" * 100 + "!")
    with page.expect_request("**/calls?*") as sent:
        call_button(page).click()
    assert sent.value.post_data_json["request"] == {"__proto__": "a" * 100 + "!"}


def test_every_field_that_breaks_its_pattern_is_listed(lone, till, console):
    code = Annotated[str, WithJsonSchema({"type": "string", "pattern": "^[A-Z]{3}$"})]

    @till.skill
    def fly(start: code, end: code) -> str:
        return f"{start}-{end}"

    page = console(lone)
    main = choose(page, "fly")
    for name in "start", "end":
        page.get_by_role("textbox", name=name).fill("oslo")
    call_button(page).click()
    expect(main.get_by_role("alert").get_by_role("listitem")).to_have_text(
        [f"{name} must be text that matches ^[A-Z]{{3}}$" for name in ("start", "end")]
    )
    for name in "start", "end":
        page.get_by_role("textbox", name=name).fill("OSL")
    page.keyboard.press("Control+Enter")
    expect(main.get_by_role("article")).to_contain_text('Reply"OSL-OSL"')


def test_a_reply_does_not_move_the_older_result_below_it(lone, till, console):
    till.skill(name="quote")(lambda: "cheap")
    till.skill(name="pay", approval=True)(lambda: list(range(30)))
    page = console(lone)
    main = choose(page, "quote")
    call_button(page).click()
    older = main.get_by_text('"cheap"')
    expect(older).to_be_visible()
    page.get_by_label("Skill").select_option("pay")
    call_button(page).click()
    expect(main.get_by_role("status").first).to_contain_text("waits for approval")
    place = older.bounding_box()
    lone.one("approval", "approve", lone.one("approval", "list")["call"]["id"])
    expect(main.locator("pre")).to_have_count(2)
    assert older.bounding_box() == place
    screenshot(page, "Boxed")
    page.get_by_role("button", name="Expand").click()
    assert older.bounding_box()["y"] > place["y"]


def test_a_repeated_press_of_call_runs_the_skill_once(lone, till, console):
    runs = []
    till.skill(name="pay")(lambda amount=0: runs.append(amount))
    page = console(lone)
    main = choose(page, "pay")
    posted = posts(page)
    click = hand(page, call_button(page))
    click()
    expect(main).to_contain_text("Answered by")
    click(2)
    click()
    page.keyboard.press("Enter")
    page.get_by_label("amount").fill("2")
    call_button(page).press("Enter")
    until("the edited request", lambda: 2 in runs, PATIENCE)
    assert (len(posted), runs) == (2, [0, 2])


@pytest.mark.parametrize(
    "end", ["button", *(pytest.param(end, marks=slow) for end in ["error", "stop", "kill"])]
)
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
    call_button(page).click()
    if end != "error":
        expect(main.get_by_role("status")).to_have_text("2 replies so far…")
    if end == "button":
        go(page, "Peers")
        go(page, "Call")
        page.get_by_role("button", name="Stop").click()
    elif end == "stop":
        lone.signal(signal.SIGTERM)
    elif end == "kill":
        lone.kill()
    expect(main.get_by_role("status")).to_have_text("The stream was cut off after 2 replies.")
    expect(main.get_by_role("alert")).to_be_visible()
    screenshot(page, f"Stream-{end}")


@slow
def test_a_long_stream_is_read_to_its_end_and_says_what_is_no_longer_shown(lone, till, console):
    @till.skill
    async def pages() -> AsyncIterator[str]:
        for number in range(120):
            yield f"page {number} " + "x" * 40_000

    page = console(lone)
    main = choose(page, "pages")
    call_button(page).click()
    expect(main.get_by_role("status")).to_have_text("The stream is complete, with 120 replies.")
    expect(main).to_contain_text("Only the last 100 are shown")
    expect(main.locator("pre").last).to_contain_text("page 119")


def test_numbers_keep_their_digits_as_typed_approved_and_answered(lone, till, console):
    @till.skill(approval=True)
    def pay(amount: Annotated[Decimal, WithJsonSchema(NUMBER)], account: int, extra: list) -> list:
        return [amount, account, *extra]

    numbers = ["12345678901234567.89", "1234567890" * 3, "0.1000000000000000000001", "9223372036854775807"]
    page = console(lone)
    main = choose(page, "pay")
    page.get_by_label("amount").press_sequentially("1,5")
    page.get_by_label("account").fill(f"00{numbers[1]}")
    for number in numbers[2:]:
        page.get_by_role("button", name="Add to extra").press("Enter")
        page.keyboard.type(number)
    call_button(page).click()
    expect(main.get_by_role("alert")).to_contain_text("amount is not a number")
    page.get_by_label("amount").fill(numbers[0])
    call_button(page).click()
    expect(main.get_by_role("status")).to_contain_text("waits for approval")
    waiting = go(page, "Access").locator("pre")
    assert re.findall(r"[\d.]+", waiting.inner_text()) == numbers
    page.get_by_role("button", name="Approve").press("Enter")
    go(page, "Call")
    assert re.findall(r"[\d.]+", main.locator("pre").inner_text()) == numbers
