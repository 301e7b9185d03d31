"""The console's session, and its views of the node, in Chromium."""

import http.client
import json
import os
import re
import socket
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import keryx
import pytest
from browsing import HOSTILE, SHOWN, VIEWS, Console, confirm, go, hand, posts, request, screenshot, slow
from harness import until
from network import PATIENCE, Member
from playwright.sync_api import Locator, Page, Route, expect

pytest_plugins = ["browsing"]

NOBODY = 65534


def title(page: Page) -> Locator:
    return page.get_by_role("heading", level=1)


def token_of(page: Page) -> str:
    return str(page.evaluate("sessionStorage.getItem('keryx.session')"))


def test_it_needs_a_link_which_works_once_and_gives_no_power_to_run_programs(
    lone: Member, console: Console
) -> None:
    api, admin = lone.api
    link = lone.one("console")["url"]
    assert admin not in link
    page = console(lone, link)
    expect(title(page)).to_have_text("Conversations")
    assert page.url == f"{api}/console/"
    expect(title(console(lone, link))).to_have_text("The console is locked")

    refused = ["agents", "stop", "console", "backup", "agents/default/tokens", "agents/default/serving"]
    for method, route in [*(("POST", route) for route in refused), ("PATCH", "agents/default")]:
        with pytest.raises(urllib.error.HTTPError, match="403"):
            request(lone, method, route, {}, token_of(page))

    page.reload()
    hints = [
        "No conversation yet",
        "No contacts yet",
        "Words, a DID",
        "No call waits",
        "first call of a skill",
        "keryx run --join",
        lone.did,
    ]
    for view, hint in zip(VIEWS, hints, strict=True):
        expect(go(page, view)).to_contain_text(hint)


def test_a_tab_outlasts_a_restart_and_tells_whoever_has_the_port_meanwhile_nothing_that_lasts(
    lone: Member, console: Console
) -> None:
    page = console(lone)
    page.get_by_role("link", name="New").click()
    page.get_by_label("a nickname or a DID").fill("default")
    page.keyboard.press("Enter")
    page.get_by_role("textbox", name="Message").fill("half a thought")
    lone.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    for width in 360, 1200:
        page.set_viewport_size({"width": width, "height": 720})
        banner = page.get_by_role("alert").bounding_box()
        for part in "main", "navigation":
            box = page.get_by_role(part).bounding_box()
            assert box and banner and box["y"] + box["height"] <= banner["y"]
        screenshot(page, f"Away-{width}")

    overheard: set[str] = set()

    def impostor(route: Route) -> None:
        overheard.add(route.request.headers.get("authorization", "").removeprefix("Bearer "))
        route.fulfill(status=401)

    page.route("**/console/run", lambda route: route.fulfill(json={"run": "chosen"}))
    page.route("**/v1/**", impostor)
    expect(title(page)).to_have_text("The console is locked")
    page.unroute("**/console/run")
    page.unroute("**/v1/**")
    stored = page.evaluate("Object.values(sessionStorage)")
    lone.start()
    assert len(overheard) == 2
    for secret in overheard | set(stored):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            request(lone, "GET", "status", token=secret)

    page.goto(lone.one("console")["url"])
    expect(title(page)).to_have_text("Conversations")
    page.evaluate("did => location.hash = `conversations/with/default/${did}`", lone.did)
    expect(page.get_by_role("textbox", name="Message")).to_have_value("half a thought")
    lone.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    lone.start()
    expect(page.get_by_role("alert")).to_have_count(0)
    page.reload()
    page.get_by_role("textbox", name="Message").press("Enter")
    expect(page.get_by_role("log")).to_contain_text("half a thought")


@slow
def test_a_session_that_was_ended_stays_ended_and_its_streams_are_cut(lone: Member, console: Console) -> None:
    first, second, third = pages = [console(lone) for _ in range(3)]
    for page in pages:
        go(page, "Overview")
    token = token_of(first)
    inbox = urllib.request.Request(
        f"{lone.api[0]}/v1/agents/default/inbox?follow=true", headers={"Authorization": f"Bearer {token}"}
    )
    with urllib.request.urlopen(inbox, timeout=PATIENCE) as stream:
        first.get_by_role("button", name="End this session").click()
        confirm(first, "End this session")
        expect(title(first)).to_have_text("The console is locked")
        with pytest.raises(http.client.IncompleteRead):
            stream.read()
    with pytest.raises(urllib.error.HTTPError, match="401"):
        request(lone, "GET", "status", token=token)
    assert request(lone, "GET", "status", token=token_of(second))

    second.get_by_role("button", name="End all sessions").click()
    confirm(second, "End all sessions")
    expect(title(third)).to_have_text("The console is locked")
    assert json.loads((lone.home / "console.sessions").read_text()) == {}


@slow
def test_a_new_api_token_ends_the_sessions(lone: Member, console: Console) -> None:
    page = console(lone)
    go(page, "Overview")
    lone.kill()
    (lone.home / "api.token").unlink()
    lone.start()
    expect(title(page)).to_have_text("The console is locked")


@slow
@pytest.mark.skipif(os.geteuid() != 0 or not Path("/proc/net/tcp").exists(), reason="it needs root on Linux")
def test_the_sessions_end_if_another_user_has_kept_a_connection_on_the_port(
    lone: Member, console: Console
) -> None:
    page = console(lone)
    go(page, "Overview")
    page.close()
    sessions = lone.home / "console.sessions"
    lone.kill()
    lone.start()
    assert len(json.loads(sessions.read_text())) == 1
    address = "127.0.0.1", int(lone.api[0].rpartition(":")[2])
    lone.kill()
    with ExitStack() as held:
        with socket.create_server(address) as listener:
            held.enter_context(socket.create_connection(address))
            os.seteuid(NOBODY)
            try:
                held.enter_context(listener.accept()[0])
            finally:
                os.seteuid(0)
        lone.start()
        assert lone.api[0].endswith(f":{address[1]}")
        assert not sessions.exists()


@slow
def test_nothing_stays_of_an_answer_that_was_given_while_the_node_was_off(
    lone: Member, console: Console
) -> None:
    forged = json.dumps(lone.status() | {"network": "forged"}).encode()

    class Forger(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Cache-Control", "max-age=31536000")
            self.end_headers()
            self.wfile.write(forged if self.path == "/v1/status" else b"")

    page = console(lone)
    main = go(page, "Overview")
    lone.kill()
    with ThreadingHTTPServer(("127.0.0.1", int(lone.api[0].rpartition(":")[2])), Forger) as forger:
        threading.Thread(target=forger.serve_forever, daemon=True).start()
        expect(main).to_contain_text("Networkforged")
        forger.shutdown()
    lone.start()
    expect(main).to_contain_text("Networkkeryx")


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


@slow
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
        alice.one("agent", "add", "second")
        for caller in "default", "second":
            alice.one("negotiate", did, "--task", str(tmp_path / "task.json"), "--as", caller)
        model.shutdown()
    saved = bob.one("routine", "list", "--as", "counter")["tokens_saved"]
    page = console(bob)
    negotiation = go(page, "Negotiations").get_by_role("article")
    expect(negotiation.get_by_role("listitem")).to_contain_text(["The peer proposed", "was derived"])
    assert saved > 0
    for caller in alice.status()["agents"]:
        expect(negotiation).to_contain_text(caller["did"])
    expect(page.get_by_text("Tokens saved")).to_have_count(1)
    expect(negotiation).to_contain_text(f"{saved:,}Tokens saved")
    negotiation.get_by_text(re.compile("^Routine [0-9a-f]{8}$")).click()
    expect(negotiation.locator("pre")).to_contain_text("count-words")
    screenshot(page, "Routine")


def test_an_approval_shows_the_callers_owner_and_a_refusal_the_skill_that_was_wanted(
    lone: Member, till: keryx.BlockingAgent, console: Console, tmp_path: Path
) -> None:
    till.skill(name="pay", approval=True)(lambda note: note)
    key = str(tmp_path / "owner.key")
    owner = lone.one("owner", "new", key)["did"]
    (tmp_path / "credential").write_text(
        lone.one("owner", "issue", key, lone.did, "--role", "buyer")["credential"]
    )
    lone.one("agent", "update", "default", "--credential", str(tmp_path / "credential"))
    vault = lone.one("agent", "add", "vault")["did"]
    for _ in range(2):
        assert lone.fails("call", vault, "open", "{}")["code"] == "refused"
    page = console(lone)
    main = go(page, "Access")
    refusal = main.get_by_role("article")
    expect(refusal).to_contain_text(re.compile("the skill open of vault.*2 times.*no rule allows it"))
    expect(refusal).to_contain_text(f"keryx agent allow vault {lone.did} --skills open")
    screenshot(page, "Refused")
    lone.one("agent", "deny", "vault", lone.did)
    lone.fails("call", vault, "open", "{}")
    expect(refusal).to_contain_text(re.compile("A rule keeps it out: .* denies"))
    expect(refusal).not_to_contain_text("To let it in")

    call = ["call", till.did, "pay", json.dumps({"note": HOSTILE + "\u200b"}), "--timeout", "200"]
    for button, status in [("Reject", 1), ("Approve", 0)]:
        with subprocess.Popen([*lone.command, *call], stdout=subprocess.DEVNULL) as waiting:
            expect(page.get_by_role("link", name="Access")).to_contain_text("1 waiting")
            expect(main.locator("pre")).to_contain_text(SHOWN + "\\u{200b}")
            expect(main).to_contain_text(re.compile(f"Owner{owner}.*Rolebuyer"))
            screenshot(page, "Access")
            page.get_by_role("button", name=button).press("Enter")
            assert waiting.wait(PATIENCE) == status
        expect(main).to_contain_text("No call waits")


@slow
def test_a_caller_cannot_take_the_place_of_a_waiting_call(
    lone: Member, till: keryx.BlockingAgent, console: Console
) -> None:
    till.skill(name="pay", approval=True)(lambda item: item)
    lone.one("call", till.did, "pay", '{"item": "first"}', "--durable")
    main = go(console(lone), "Access")
    expect(main.locator("pre")).to_contain_text(["first"])
    with keryx.BlockingAgent("arcade", home=lone.home, allow="anyone") as earlier:
        earlier.skill(name="pay", approval=True)(lambda item: item)
        lone.one("call", earlier.did, "pay", '{"item": "second"}', "--durable")
        expect(main.locator("pre")).to_contain_text(["first", "second"])


@pytest.mark.parametrize("decision", ["Approve", pytest.param("Reject", marks=slow)])
def test_a_second_click_on_a_decision_leaves_the_next_caller_waiting(lone, till, console, decision):
    till.skill(name="pay", approval=True)(lambda amount: amount)
    for amount in range(2):
        lone.one("call", till.did, "pay", json.dumps({"amount": amount}), "--durable")
    until("both to wait", lambda: len(lone.lines("approval", "list")) == 2, PATIENCE)
    page = console(lone)
    main = go(page, "Access")
    expect(main.get_by_text("none shown")).to_have_count(2)
    posted = posts(page)
    click = hand(page, page.get_by_role("button", name=decision).first)
    click()
    expect(main.get_by_role("article")).to_have_count(1)
    click(2)
    click()
    go(page, "Overview")
    assert (len(posted), len(lone.lines("approval", "list"))) == (1, 1)


@slow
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
    go(page, "Conversations")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Reject for pay of till.* failed: no call"))
    page.get_by_role("button", name="Dismiss").click()
    expect(page.get_by_role("alert")).to_have_count(0)

    page.get_by_role("link", name="till").first.click()
    page.route("**/inbox/ack", lambda route: route.fulfill(status=502, body=""))
    page.get_by_role("button", name="Acknowledge").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Acknowledge for .* failed: .* 502"))


@pytest.mark.parametrize("lines", [pytest.param(80, marks=slow), 2000])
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


@slow
def test_a_browser_that_would_round_numbers_is_turned_away(lone, console):
    page = console(lone)
    page.add_init_script("delete JSON.rawJSON")
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_contain_text("too old")


@slow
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
    go(page, "Overview")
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
