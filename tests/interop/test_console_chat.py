"""Conversations, contacts, groups and votes in the console."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from browsing import HOSTILE, SHOWN, VIEWS, Console, confirm, go, hand, posts, request, screenshot, slow
from harness import until
from network import PATIENCE, Member
from playwright.sync_api import Locator, Page, Route, expect

pytest_plugins = ["browsing"]

QUESTION = {
    "type": "object",
    "properties": {
        "day": {"enum": ["Friday", "Saturday"]},
        "guests": {"type": "integer", "minimum": 1, "description": HOSTILE},
        "outside": {"type": "boolean"},
    },
    "required": ["day", "guests"],
}


def add(node: Member, name: str) -> str:
    """An agent that `default` and it can write to each other."""
    did = str(node.one("agent", "add", name, "--allow", node.did)["did"])
    node.one("agent", "allow", "default", did)
    return did


def say(node: Member, sender: str, *messages: str | dict[str, Any]) -> list[Any]:
    """Sends to `default`."""
    outgoing = [{"text": message} if isinstance(message, str) else message for message in messages]
    return request(
        node, "POST", f"agents/{sender}/outbox", {"to": node.did, "messages": outgoing, "wait": "delivered"}
    )


def entry(page: Page, name: str, agent: str = "default") -> Locator:
    return page.get_by_role("link", name=re.compile(f"^{name}.* as {agent}"))


def composer(page: Page) -> Locator:
    return page.get_by_role("textbox", name="Message")


def message(page: Page, text: str) -> Locator:
    return page.get_by_role("article").filter(has=page.locator("pre").get_by_text(text, exact=True))


def top(element: Locator) -> float:
    return float(element.evaluate("element => element.getBoundingClientRect().top"))


def test_a_conversation_is_read_and_answered_by_keyboard_with_files_and_a_form(
    lone: Member, console: Console, tmp_path: Path
) -> None:
    ann = add(lone, "ann")
    page = console(lone)
    first, _ = say(lone, "ann", HOSTILE, "second")
    expect(entry(page, "ann")).to_contain_text("2 unread")
    expect(page).to_have_title(re.compile(r"^\(2\)"))
    entry(page, "ann").press("Enter")
    expect(page.get_by_role("log").locator("pre")).to_have_text([SHOWN, "second"])
    expect(entry(page, "ann")).not_to_contain_text("unread")
    assert len(lone.lines("inbox")) == 2
    page.get_by_role("log").press("ArrowUp")
    expect(message(page, "second")).to_be_focused()
    for key in "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    expect(message(page, "second").get_by_role("button", name="Acknowledge")).to_have_count(0)
    expect(message(page, "second")).to_be_focused()
    page.keyboard.press("ArrowUp")
    expect(message(page, SHOWN)).to_be_focused()

    message(page, SHOWN).get_by_role("button", name="Reply").press("Enter")
    page.keyboard.type("two")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("lines")
    go(page, "Peers")
    go(page, "Conversations")
    composer(page).press("Enter")
    expect(page.locator(".message.out")).to_contain_text(re.compile(r"two\slines.*delivered"))
    reply = lone.one("inbox", "--as", "ann")
    assert (reply["text"], reply["reply_to"]) == ("two\nlines", first["id"])

    content = b"<script>alert(3)</script>\xff"
    page.locator("input[type=file]").set_input_files(
        {"name": "up.html", "mimeType": "text/html", "buffer": content}
    )
    composer(page).press("Enter")
    until("the file", lambda: len(lone.lines("inbox", "--as", "ann")) == 2, PATIENCE)
    assert Path(lone.lines("inbox", "--as", "ann")[1]["file"]).read_bytes() == content
    entry(page, "default", "ann").click()
    with page.expect_download() as saving:
        page.get_by_role("button", name="Save").press("Enter")
    assert (saving.value.suggested_filename, saving.value.path().read_bytes()) == ("up.html", content)

    entry(page, "ann").click()
    (asked,) = say(lone, "ann", {"text": "When?", "schema": QUESTION})
    page.get_by_role("button", name="Send answer").click()
    expect(page.get_by_role("alert")).to_contain_text("2 fields need a change")
    screenshot(page, "Question")
    page.get_by_label("day").select_option("Saturday")
    page.get_by_label("outside").select_option(label="Yes")
    page.get_by_label("guests").fill("4")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("answered", exact=True)).to_be_visible()
    until("the answer", lambda: len(lone.lines("inbox", "--as", "ann")) == 3, PATIENCE)
    answer = lone.lines("inbox", "--as", "ann")[2]
    assert (answer["to"], answer["reply_to"], answer["content_type"]) == (
        ann,
        asked["id"],
        "application/json",
    )
    assert json.loads(answer["text"]) == {"day": "Saturday", "guests": 4, "outside": True}
    expect(page.locator(".message.out dd")).to_have_text(["Saturday", "4", "Yes"])

    message(page, "When?").get_by_role("button", name="Reply").press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Only its form answers this question")
    screenshot(page, "Answer")
    page.keyboard.type("or later\n")
    expect(message(page, "> When? or later")).to_contain_text("delivered")
    assert page.locator("main img, main script").count() == 0


def test_a_thread_opens_at_its_first_unread_message_and_then_where_it_was_left(
    lone: Member, console: Console
) -> None:
    ann = add(lone, "ann")
    say(lone, "ann", *["old"] * 60)
    request(lone, "POST", "agents/default/conversations/read", {"with": ann})
    say(lone, "ann", *(f"note {number}" for number in range(261)))
    page = console(lone)
    page.get_by_label("Search messages").fill("note 200")
    page.get_by_role("link", name="note 200").filter(has_text=re.compile("^ann")).click()
    expect(message(page, "note 200")).to_be_in_viewport()
    page.get_by_label("Search messages").fill("")
    entry(page, "ann").click()
    expect(message(page, "note 0")).to_be_in_viewport()
    expect(page.locator(".divider.new + article pre")).to_have_text("note 0")
    seen = page.get_by_role(
        "log"
    ).evaluate("""log => [...log.querySelectorAll(".new ~ article")]
        .filter(message => message.getBoundingClientRect().top < log.getBoundingClientRect().bottom).length""")
    expect(entry(page, "ann").locator(".count")).to_have_text(f"{261 - seen} unread")
    screenshot(page, "Unread")

    page.get_by_label("Search messages").focus()
    for _ in range(12):
        page.keyboard.press("Tab")
        if composer(page).evaluate("field => field === document.activeElement"):
            break
    expect(composer(page)).to_be_focused()

    message(page, "note 40").evaluate("message => message.scrollIntoView({block: 'end'})")
    expect(entry(page, "ann").locator(".count")).to_have_text("220 unread")
    message(page, "note 20").evaluate("message => message.scrollIntoView()")
    place = top(message(page, "note 20"))
    go(page, "Peers")
    go(page, "Conversations")
    assert top(message(page, "note 20")) == pytest.approx(place, abs=1)


def test_members_without_a_nickname_are_told_apart_named_and_mentioned(
    lone: Member, console: Console
) -> None:
    ann, bob = add(lone, "ann"), add(lone, "bob")
    group = lone.one("group", "create", "Dinner", ann, bob)["group"]
    for name in "ann", "bob":
        until("the invitation", lambda name=name: lone.lines("group", "list", "--as", name), PATIENCE)
        lone.one("group", "join", "Dinner", "--as", name)
    until("the members", lambda: len(lone.one("group", "show", "Dinner")["members"]) == 3, PATIENCE)
    hello = {"text": "hello", "mentions": [lone.did]}
    request(lone, "POST", f"agents/bob/groups/{group}/messages", {"messages": [hello]})

    def as_if_elsewhere(route: Route) -> None:
        status = lone.status()
        route.fulfill(json=status | {"agents": [one for one in status["agents"] if one["did"] != bob]})

    page = console(lone)
    page.route("**/v1/status", as_if_elsewhere)
    entry(page, "Dinner").click()
    expect(message(page, "hello")).to_contain_text(f"…{bob[-8:]}helloFor you")
    page.get_by_label("Mention").select_option(bob[-8:])
    expect(page.get_by_role("status")).to_have_text(f"Mentions …{bob[-8:]}.")

    page.get_by_role("link", name="Members and votes").click()
    expect(page.get_by_text("The admin cannot leave")).to_be_visible()
    expect(page.get_by_role("button", name="Leave")).to_have_count(0)
    member = page.get_by_role("article").filter(has_text=bob)
    member.get_by_text("Give a nickname").click()
    member.get_by_label("Nickname").fill("Ann")
    page.keyboard.press("Enter")
    expect(member.get_by_role("alert")).to_contain_text("already the name of another agent")
    screenshot(page, "Members")
    member.get_by_label("Nickname").fill("Robert")
    page.keyboard.press("Enter")
    expect(member.get_by_title(bob)).to_have_text("Robert")
    assert not lone.lines("contact", "list")

    page.go_back()
    composer(page).fill("@ANN @nobody @r")
    expect(page.get_by_role("listbox").get_by_role("option")).to_have_text(["Robert"])
    screenshot(page, "Mention")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text(
        "Mentions ann, Robert. No other member is called @nobody."
    )
    page.keyboard.press("Enter")
    expect(page.locator(".message.out")).to_contain_text(re.compile("For (ann, Robert|Robert, ann)"))
    page.get_by_label("Search messages").fill("hello")
    expect(page.get_by_role("link", name="Robert in Dinner").first).to_be_visible()

    alike = ["did:key:z6MkOne12345678", "did:key:z6MkTwo12345678", "did:key:z6MkTwo87654321"]
    labels = page.evaluate(
        "dids => import('./core/labels.js').then(labels => (labels.meet(dids), dids.map(labels.handleOf)))",
        alike,
    )
    assert labels == [*alike[:2], "87654321"]


def test_old_mail_is_found_and_paged_through_and_nothing_moves_what_is_being_read(
    lone: Member, console: Console
) -> None:
    add(lone, "ann")
    say(lone, "ann", *(f"note {number}" for number in range(260)))
    page = console(lone)
    page.get_by_label("Search messages").fill("note 130")
    page.get_by_role("link", name="note 130").filter(has_text=re.compile("^ann")).click()
    expect(message(page, "note 130")).to_be_in_viewport()
    log = page.get_by_role("log")

    def turn(edge: str, next_text: str, to: int) -> None:
        place = log.evaluate(
            """(log, [text, to]) => {
                log.scrollTop = to;
                return [...log.querySelectorAll("pre")].find(pre => pre.textContent === text).getBoundingClientRect().top;
            }""",
            [edge, to],
        )
        expect(message(page, next_text)).to_be_attached()
        assert top(message(page, edge).locator("pre")) == pytest.approx(place, abs=1)

    turn("note 80", "note 30", 0)
    turn("note 30", "note 0", 0)
    turn("note 130", "note 180", 10**6)
    assert page.get_by_role("article").count() <= 151
    page.get_by_role("button", name="↓").click()
    expect(message(page, "note 259")).to_be_in_viewport()

    say(lone, "ann", *["more"] * 100, "before", "followed")
    expect(message(page, "followed")).to_be_in_viewport()
    log.evaluate("log => log.scrollTop -= 600")
    place = top(message(page, "before"))
    say(lone, "ann", "not followed")
    expect(page.get_by_role("button", name="1 new message")).to_be_visible()
    assert top(message(page, "before")) == place


@slow
def test_an_agent_without_history_has_its_inbox_in_pages(lone: Member, console: Console) -> None:
    add(lone, "ann")
    lone.one("history", "off")
    say(lone, "ann", *(f"note {number}" for number in range(230)))
    page = console(lone)
    page.get_by_role("link", name=re.compile(r"Inbox of default.*50\+ waiting")).click()
    for first in range(50, 230, 50):
        page.get_by_role("button", name="Next page").click()
        expect(page.locator("pre").first).to_have_text(f"note {first}")
    message(page, "note 229").get_by_role("button", name="Reply").press("Enter")
    composer(page).fill("got it")
    screenshot(page, "Inbox")
    composer(page).press("Enter")
    expect(page.get_by_role("table")).to_contain_text("delivered")
    assert lone.one("inbox", "--as", "ann")["text"] == "got it"
    page.get_by_role("button", name="Keep history").click()
    expect(page.get_by_text("History is off")).to_have_count(0)


@slow
def test_a_second_click_on_acknowledge_leaves_the_message_that_has_moved_up(
    lone: Member, console: Console
) -> None:
    say(lone, "default", "first", "second", "third")
    page = console(lone)
    go(page, "Overview").get_by_role("link", name="Inbox and outbox").click()
    posted = posts(page)
    click = hand(page, page.get_by_role("button", name="Acknowledge").first)
    click()
    expect(page.locator("pre")).to_have_text(["second", "third"])
    click(2)
    click()
    go(page, "Overview")
    assert (len(posted), [line["text"] for line in lone.lines("inbox")]) == (1, ["second", "third"])


@slow
def test_a_message_that_waits_can_be_cancelled_and_any_can_be_deleted(
    lone: Member, node: Callable[..., Member], console: Console
) -> None:
    away = node("away", "--listen", "none").did
    for text in "first", "second":
        lone.one("send", away, text)
    page = console(lone)
    page.get_by_role("link", name=away).click()
    page.get_by_text("Give a nickname").click()
    page.get_by_label("Nickname").fill("away")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=2)).to_have_text("away")
    message(page, "first").get_by_role("button", name="Cancel").dblclick()
    expect(message(page, "first")).to_contain_text("cancelled")
    assert [line["state"] for line in lone.lines("outbox")] == ["cancelled", "queued"]
    message(page, "second").get_by_role("button", name="Delete").click()
    confirm(page, "Delete")
    expect(page.get_by_role("log").locator("pre")).to_have_text(["first"])
    page.locator(".pane header").get_by_role("button", name="Delete").click()
    confirm(page, "Delete")
    expect(page.get_by_text("No conversation yet")).to_be_visible()


@slow
def test_a_send_whose_answer_was_lost_is_delivered_once_however_it_is_repeated(
    lone: Member, console: Console
) -> None:
    def send() -> None:
        composer(page).fill("pay 5")
        page.get_by_role("button", name="Send").dblclick()

    def lose_answer(route: Route) -> None:
        route.fetch()
        route.abort()

    page = console(lone)
    expect(page.get_by_text("No conversation yet")).to_be_visible()
    page.evaluate("did => location.hash = `conversations/with/default/${did}`", add(lone, "ann"))
    page.route("**/outbox", lose_answer)
    for _ in range(2):
        send()
        expect(page.get_by_role("alert")).to_contain_text("it will arrive only once")
    page.unroute("**/outbox")
    page.reload()
    # The same words after that are a new message.
    for count in 1, 2:
        send()
        expect(composer(page)).to_have_value("")
        assert len(lone.lines("outbox")) == count
    expect(page.get_by_role("log").locator("pre")).to_have_text(["pay 5", "pay 5"])


@slow
def test_two_people_become_contacts_and_one_limits_and_removes_the_other(
    alice: Member, bob: Member, console: Console
) -> None:
    inviter, invitee = console(alice), console(bob)
    main = go(inviter, "Contacts")
    inviter.get_by_role("button", name="Make an invitation").click()
    invitation = main.get_by_role("article").locator("code").inner_text()
    assert invitation not in inviter.evaluate("JSON.stringify(sessionStorage)")
    go(invitee, "Contacts")
    invitee.get_by_label("Invitation", exact=True).fill(invitation)
    invitee.get_by_label("Nickname for the inviter").fill("alice")
    invitee.get_by_label("Your name").fill("bob")
    invitee.keyboard.press("Enter")
    expect(invitee.get_by_role("heading", name="alice")).to_be_visible()

    expect(main.get_by_role("article").last).to_have_text(f"usedAccepted by {bob.did}.")
    contact = main.get_by_role("article").filter(has=inviter.get_by_role("link", name="Message"))
    expect(contact).to_contain_text("It calls itself “bob”")
    screenshot(inviter, "Contacts")
    contact.get_by_role("button", name="Use that name").click()
    expect(contact.get_by_role("heading")).to_have_text("bob")
    expect(contact).to_contain_text("call no skill")
    contact.get_by_text("Edit").click()
    contact.get_by_label("Every skill").check()
    contact.get_by_role("button", name="Save").click()
    expect(contact).to_contain_text("call every skill")
    assert alice.one("contact", "list")["all_skills"]
    contact.get_by_role("button", name="Remove").click()
    confirm(inviter, "Remove")
    expect(main).to_contain_text("No contacts yet")
    assert bob.fails("send", "alice", "hello", "--wait", "delivered")["code"] == "refused"


def test_a_group_is_made_joined_written_to_and_votes(lone: Member, console: Console, tmp_path: Path) -> None:
    ann = add(lone, "ann")
    page = console(lone)
    page.get_by_role("link", name="New").click()
    page.get_by_label("Name", exact=True).fill("Dinner")
    page.get_by_label("Others to invite").fill("ann")
    page.get_by_role("button", name="Make the group").click()
    expect(page.get_by_role("heading", name="Dinner")).to_be_visible()
    if lone.one("group", "list", "--as", "ann")["state"] == "invited":
        entry(page, "Dinner", "ann").click()
        page.get_by_role("button", name="Join").press("Enter")
        entry(page, "Dinner").click()
    page.get_by_label("Mention").select_option("ann")
    page.keyboard.type("when?\n")
    until("the message", lambda: lone.lines("inbox", "--as", "ann"), PATIENCE)
    assert lone.one("inbox", "--as", "ann")["mentions"] == [ann]

    page.get_by_role("link", name="Members and votes").click()
    page.get_by_text("New vote").click()
    page.get_by_label("Question").fill(HOSTILE)
    page.get_by_label("Options").fill("Friday\nSaturday")
    page.get_by_text("Weights").click()
    page.get_by_role("textbox", name="ann").fill("2")
    screenshot(page, "Group")
    page.get_by_role("button", name="Open the vote").click()
    page.get_by_role("log").get_by_role("listitem", name="Friday").get_by_role("button").press("Enter")
    expect(page.get_by_role("log")).to_contain_text("1 of 2 voters")
    entry(page, "Dinner", "ann").click()
    page.get_by_role("listitem", name="Saturday").get_by_role("button").press("Enter")
    expect(page.get_by_role("log")).to_contain_text(f"The vote on {SHOWN} closed. Saturday won.")
    with page.expect_download() as saving:
        page.get_by_role("button", name="Save the signed result").click()
    saving.value.save_as(tmp_path / "vote.json")
    lone.one("verify", str(tmp_path / "vote.json"))


@slow
def test_an_admin_changes_a_group_and_hands_it_over(lone: Member, console: Console) -> None:
    ann, bob = add(lone, "ann"), add(lone, "bob")
    lone.one("group", "create", "Dinner")
    page = console(lone)
    entry(page, "Dinner").click()
    page.get_by_role("link", name="Members and votes").click()
    page.get_by_text("Add a member").click()
    for name in "ann", "bob":
        page.get_by_label("Who").fill(name)
        page.keyboard.press("Enter")
        expect(page.get_by_label("Who")).to_have_value("")
        until("the invitation", lambda name=name: lone.lines("group", "list", "--as", name), PATIENCE)
        lone.one("group", "join", "Dinner", "--as", name)

    def press(did: str, label: str) -> Locator:
        member = page.get_by_role("article").filter(has=page.get_by_title(did))
        member.get_by_role("button", name=label).press("Enter")
        return member

    expect(press(bob, "Make reader").locator(".badge")).to_have_text("reader")
    expect(press(ann, "Make deputy").locator(".badge")).to_have_text(["member", "deputy"])
    page.get_by_label("Name", exact=True).fill("Supper")
    page.keyboard.press("Enter")
    entry(page, "Supper", "bob").click()
    expect(page.get_by_text("You are a reader")).to_be_visible()
    page.go_back()
    removed = press(bob, "Remove")
    confirm(page, "Remove")
    expect(removed).to_have_count(0)
    press(ann, "Hand over")
    confirm(page, "Hand over")
    expect(page.get_by_text("Add a member")).to_have_count(0)
    page.get_by_role("button", name="Leave").press("Enter")
    confirm(page, "Leave")
    until(
        "ann alone", lambda: lone.one("group", "show", "Supper", "--as", "ann")["members"] == [ann], PATIENCE
    )


@slow
def test_every_view_fits_a_phone_and_has_a_dark_look(lone: Member, console: Console) -> None:
    add(lone, "ann")
    say(lone, "ann", HOSTILE * 20, {"text": "When?", "schema": QUESTION})
    backgrounds = set()
    for scheme, width in [("light", 1200), ("dark", 360)]:
        page = console(
            lone, color_scheme=scheme, viewport={"width": width, "height": 760}, has_touch=width < 400
        )
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        for view in [*reversed(VIEWS), "Thread"]:
            if view == "Thread":
                entry(page, "ann").click()
                expect(page.get_by_role("button", name="Send answer")).to_be_visible()
            else:
                go(page, view)
            panes = page.locator("html, #console, .scroll")
            assert panes.evaluate_all("all => all.every(pane => pane.scrollWidth <= pane.clientWidth)"), view
            assert page.locator("main img, main script").count() == 0
            screenshot(page, f"{view}-{scheme}")
        page.close()
    assert len(backgrounds) == 2
