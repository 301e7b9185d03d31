"""`--on-message`, the API's handlers, the loop guard, and questions."""

import json
import os
import shlex
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from harness import until
from network import PATIENCE, Member
from nodes import Json

slow = pytest.mark.skipif("KERYX_SLOW" not in os.environ, reason="it is slow; set KERYX_SLOW to run it")

REPLY = "application/vnd.keryx.reply+json"
ANSWER = "echo yes"
DAY = {"type": "object", "properties": {"day": {"enum": ["Friday", "Saturday"]}}, "required": ["day"]}


class Agent:
    """A new agent, with its commands and its part of the API."""

    def __init__(self, node: Member, *flags: str) -> None:
        self.node = node
        self.name = f"a{os.urandom(4).hex()}"
        self.did: str = node.one("agent", "add", self.name, *flags)["did"]

    def open(self, path: str, body: Json | None = None) -> Any:
        url, token = self.node.api
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"{url}/v1/agents/{self.name}{path}", data, {"Authorization": f"Bearer {token}"})
        return urlopen(request, timeout=PATIENCE)

    def api(self, path: str, body: Json | None = None) -> list[Json]:
        with self.open(path, body) as response:
            return [json.loads(line) for line in response]

    def refusal(self, path: str, body: Json) -> Json:
        with pytest.raises(HTTPError) as raised:
            self.api(path, body)
        with raised.value as response:
            return dict(json.load(response)["error"])

    def send(self, to: "Agent", *texts: str, wait: str = "delivered", **fields: Any) -> list[str]:
        messages = [{"text": text, **fields} for text in texts]
        return [
            sent["id"] for sent in self.api("/outbox", {"to": to.did, "messages": messages, "wait": wait})
        ]

    def inbox(self, count: int = 0) -> list[Json]:
        until(f"{count} messages", lambda: len(self.api("/inbox")) >= count, PATIENCE, 0.05)
        return self.api("/inbox")

    def texts(self, count: int = 0) -> list[str]:
        return [message["text"] for message in self.inbox(count)]

    def update(self, *flags: str) -> Json:
        return self.node.one("agent", "update", self.name, *flags)

    def problems(self) -> str:
        return " ".join(self.api("")[0]["wake_problems"])

    def await_problem(self, words: str) -> None:
        until(f"a problem with {words!r}", lambda: words in self.problems(), PATIENCE, 0.05)


@pytest.fixture(scope="module")
def home(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Member]:
    binary = Path(shutil.which("keryx") or "keryx")
    node = Member(binary, tmp_path_factory.mktemp("wake") / "home", ["--listen", "127.0.0.1:0"])
    try:
        node.start()
        yield node
    finally:
        node.kill()


def hook(script: str) -> tuple[str, str]:
    return "--on-message", shlex.join(["sh", "-c", script])


def anyone(node: Member, *flags: str) -> Agent:
    return Agent(node, "--allow", "anyone", *flags)


def logged(log: Path) -> list[Json]:
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


@contextmanager
def serving(answer: Callable[[Json, Any], tuple[int, str]]) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            status, text = answer(
                json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.headers
            )
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_hook_gets_each_message_in_order_and_its_output_is_the_reply(home: Member, tmp_path: Path) -> None:
    log = tmp_path / "log"
    ann = anyone(home)
    desk = Agent(home, "--allow", ann.did, *hook(f"cat >> {log}; wc -l < {log}"))
    texts = ["one", f"$(touch {tmp_path}/ran)", "three"]
    ids = ann.send(desk, *texts, wait="processed")
    replies = ann.inbox(3)
    assert [(reply["text"], reply["reply_to"], reply["automatic"]) for reply in replies] == [
        (str(count), sent, 1) for count, sent in enumerate(ids, 1)
    ]
    ann.send(desk, "four", wait="processed")
    assert [message["text"] for message in logged(log)] == [*texts, "four"]
    earlier = {(line["direction"], line["text"]) for line in logged(log)[-1]["conversation"]}
    assert earlier == {("in", text) for text in texts} | {("out", count) for count in "123"}
    assert not (tmp_path / "ran").exists()
    assert desk.update("--on-message", "none")["on_message"] is None


def test_a_failing_message_holds_up_only_its_own_conversation(home: Member, tmp_path: Path) -> None:
    ann, bob = anyone(home), anyone(home)
    desk = anyone(home, *hook(f"! grep -q poison || test -e {tmp_path}/mended || exit 3; echo ok"))
    ids = ann.send(desk, "poison", "after")
    desk.await_problem("exit status: 3")
    assert ids[0] in home.warnings()
    bob.send(desk, "hello", wait="processed")
    assert desk.texts() == ["poison", "after"]
    (tmp_path / "mended").touch()
    assert [reply["reply_to"] for reply in ann.inbox(2)] == ids
    until("the warning to go", lambda: not desk.problems(), PATIENCE, 0.05)


def test_a_stranger_wakes_it_only_once_allowed(home: Member) -> None:
    ann, stranger = anyone(home), anyone(home)
    home.one("agent", "update", "default", "--allow", ann.did, *hook(ANSWER))
    stranger.api("/outbox", {"to": home.did, "messages": [{"text": "psst"}], "wait": "delivered"})
    ann.api("/outbox", {"to": home.did, "messages": [{"text": "hello"}], "wait": "processed"})
    assert [message["text"] for message in home.lines("inbox")] == ["psst"]
    assert stranger.texts() == []
    home.one("agent", "allow", "default", stranger.did)
    assert stranger.texts(1) == ["yes"]


def test_two_agents_stop_until_a_person_speaks(home: Member) -> None:
    ann, bob = anyone(home, *hook(ANSWER)), anyone(home, *hook(ANSWER))

    def left() -> list[Json]:
        return [
            message for agent in (ann, bob) for message in agent.inbox() if message["id"] in agent.problems()
        ]

    ann.send(bob, "hello")
    until("a message to be left", left, PATIENCE, 0.05)
    [first] = left()
    assert first["automatic"] == 20
    assert len(ann.api("/outbox") + bob.api("/outbox")) == 21
    ann.send(bob, "go on")
    until("another to be left", lambda: [one for one in left() if one != first], PATIENCE, 0.05)
    assert 30 < len(ann.api("/outbox") + bob.api("/outbox")) <= 42
    assert first in ann.inbox() + bob.inbox()


def test_a_program_handles_messages_by_the_same_rules(home: Member) -> None:
    ann, desk = anyone(home), anyone(home)
    [sent] = ann.send(desk, "hello")
    with desk.open("/handling", {}) as lines:
        assert json.loads(lines.readline()) == {"ready": True}
        for attempt, outcome in enumerate([{"error": "not yet"}, {"reply": {"text": "hi"}}], 1):
            message = json.loads(lines.readline())["message"]
            assert (message["id"], message["attempt"]) == (sent, attempt)
            desk.api(f"/handling/{sent}", outcome)
        assert desk.inbox() == []
        assert desk.refusal(f"/handling/{sent}", {})["code"] == "not_found"
        desk.update(*hook(ANSWER))
        assert "--on-message none" in json.loads(lines.readline())["error"]["message"]
    assert [(reply["text"], reply["automatic"]) for reply in ann.inbox(1)] == [("hi", 1)]


def test_an_answer_must_fit_its_question(home: Member) -> None:
    ann, bob = anyone(home), anyone(home)
    for schema in [{"type": "strnig"}, {"$ref": "other.json"}, {"title": "x" * 70_000}, 5]:
        refusal = ann.refusal("/outbox", {"to": bob.did, "messages": [{"text": "?", "schema": schema}]})
        assert "schema" in refusal["message"]
    [question] = ann.send(bob, "When?", schema=DAY)
    assert bob.inbox(1)[0]["schema"] == DAY
    bob.api("/inbox/ack", {"ids": [question]})
    for text, cause in [('{"day": "Monday"}', '"day"'), ("Friday", "must be JSON")]:
        refusal = bob.refusal("/outbox", {"to": ann.did, "messages": [{"text": text, "reply_to": question}]})
        assert refusal["code"] == "schema_violation"
        assert cause in refusal["message"]
    bob.send(ann, '{"day": "Friday"}', reply_to=question)
    assert ann.texts() == ['{"day": "Friday"}']


@slow
def test_a_question_that_the_hook_cannot_answer_is_left_for_a_person(home: Member) -> None:
    ann, desk = anyone(home), anyone(home, *hook(ANSWER))
    ann.send(desk, "When?", schema=DAY)
    ann.send(desk, "hello", wait="processed")
    assert desk.texts() == ["When?"]
    assert "must be JSON" in desk.problems()


@slow
@pytest.mark.parametrize("answers", [1, 2])
def test_a_bot_that_marks_nothing_is_stopped_until_a_person_speaks(home: Member, answers: int) -> None:
    bot, desk = anyone(home), anyone(home, *hook(ANSWER))

    def answer_all() -> bool:
        waiting = bot.inbox()
        for message in waiting:
            bot.send(desk, *["and?"] * answers)
            bot.api("/inbox/ack", {"ids": [message["id"]]})
        assert len(desk.api("/outbox")) < 50
        return not waiting and "paused" in desk.problems()

    bot.send(desk, "hello")
    until("the agent to stop", answer_all, PATIENCE, 0.01)
    assert len(bot.api("/outbox")) == len(desk.api("/outbox")) + len(desk.inbox())
    bot.send(desk, "a person here", automatic=0, wait="processed")
    assert desk.inbox() == []


@slow
def test_two_hooks_that_reply_after_their_turn_stop(home: Member, tmp_path: Path) -> None:
    ann, bob = (anyone(home, *hook(f"cat >> {tmp_path}/{name}")) for name in ("ann", "bob"))
    answered = {"ann": 0, "bob": 0}

    def answer_all() -> bool:
        for name, agent, other in [("ann", ann, bob), ("bob", bob, ann)]:
            if len(logged(tmp_path / name)) > answered[name] and not agent.inbox():
                answered[name] += 1
                agent.send(other, "and?")
        assert sum(answered.values()) < 60
        return "paused" in ann.problems() + bob.problems()

    ann.send(bob, "hello")
    until("one to stop", answer_all, PATIENCE, 0.01)


@slow
def test_many_short_chains_are_no_loop(home: Member) -> None:
    desk, kitchen = anyone(home, *hook("true")), anyone(home, *hook(ANSWER))
    for count in range(15):
        desk.send(kitchen, f"order {count}", automatic=1, wait="processed")
        [*_, reply] = kitchen.api("/outbox")
        kitchen.api("/outbox/wait", {"ids": [reply["id"]], "state": "processed"})
    assert len(kitchen.api("/outbox")) == 15


@slow
def test_a_stranger_cannot_pass_as_the_reply_to_a_call(home: Member) -> None:
    ann, stranger = anyone(home), anyone(home)
    desk = Agent(home, "--allow", ann.did, *hook(ANSWER))
    [sent] = desk.send(stranger, "hello")
    stranger.send(desk, "{}", reply_to=sent, content_type=REPLY)
    ann.send(desk, "hello", wait="processed")
    assert desk.texts() == ["{}"]


@slow
def test_all_that_a_person_sends_in_a_hurry_is_answered(home: Member) -> None:
    ann, desk = anyone(home), anyone(home, *hook(ANSWER))
    ids = [ann.send(desk, str(count))[0] for count in range(150)]
    assert [reply["reply_to"] for reply in ann.inbox(150)] == ids


@slow
def test_five_that_answer_everything_in_a_group_stop(home: Member) -> None:
    ann = anyone(home)
    five = [Agent(home, *hook(ANSWER)) for _ in range(5)]
    group = ann.api("/groups", {"name": "talk", "members": [agent.did for agent in five]})[0]["group"]
    for agent in five:
        until("the invitation", lambda agent=agent: agent.api("/groups"), PATIENCE, 0.05)
        assert agent.api(f"/groups/{group}/join", {})[0]["state"] == "member"
    for rounds in (1, 2):
        ann.api(f"/groups/{group}/messages", {"messages": [{"text": "hello"}], "wait": "delivered"})
        ann.inbox(35 * rounds)
        for agent in five:
            # Each has answered 6 of the others' 28, and the last of the rest is the last to be left.
            left = 22 * rounds
            until("the rest to be left", lambda a=agent, n=left: is_left(a, n), PATIENCE, 0.05)
        assert [message["group"] for message in ann.inbox()] == [group] * 35 * rounds


def is_left(agent: Agent, count: int) -> bool:
    inbox = agent.inbox()
    return len(inbox) == count and inbox[-1]["id"] in agent.problems()


@slow
def test_a_url_is_retried_and_its_secrets_are_not_shown(home: Member) -> None:
    def answer(message: Json, headers: Any) -> tuple[int, str]:
        return (200, headers["X-Key"]) if message["attempt"] > 1 else (503, "busy")

    with serving(answer) as url:
        ann = anyone(home)
        desk = anyone(home, "--on-message", f"{url}/secret", "--on-message-header", "X-Key: hidden")
        ann.send(desk, "hello", wait="processed")
    assert ann.texts(1) == ["hidden"]
    assert desk.api("")[0]["on_message"] == url


@slow
def test_a_hook_that_hangs_is_ended_and_its_message_can_be_skipped(home: Member, tmp_path: Path) -> None:
    script = f"cd {tmp_path}; test -e pid || {{ sleep 600 & echo $! > pid; }}; wait; exit 1"
    ann, desk = anyone(home), anyone(home, *hook(script), "--on-message-timeout", "2")
    first, second = ann.send(desk, "one", "two")
    desk.await_problem("timeout")
    state = Path(f"/proc/{(tmp_path / 'pid').read_text().strip()}/cmdline")
    until("what it started to end", lambda: not state.exists() or not state.read_bytes(), PATIENCE, 0.05)
    desk.api("/inbox/ack", {"ids": [first]})
    desk.await_problem(second)


@slow
def test_the_reply_to_a_durable_call_is_not_answered(home: Member, tmp_path: Path) -> None:
    (tmp_path / "skills.toml").write_text(
        '[[skill]]\nname = "echo"\ndescription = "Echoes"\ncommand = ["cat"]\n'
    )
    shop = anyone(home, "--skills", str(tmp_path / "skills.toml"))
    desk = Agent(home, "--allow", shop.did, *hook(f"cat >> {tmp_path}/log; {ANSWER}"))
    desk.send(shop, "{}", skill="echo")
    until("the reply to be handled", lambda: logged(tmp_path / "log") and not desk.inbox(), PATIENCE, 0.05)
    assert logged(tmp_path / "log")[0]["may_reply"] is False
    assert len(desk.api("/outbox")) == 1


@slow
def test_each_message_gets_one_reply_across_crashes(node: Callable[..., Member]) -> None:
    first = node("ann", "--listen", "127.0.0.1:0")
    second = node("desk", "--listen", "127.0.0.1:0", "--join", first.status()["addresses"][0])
    ann, desk = anyone(first), anyone(second)
    ids = ann.send(desk, *map(str, range(300)))
    desk.update(*hook("echo $$"))
    for count in range(10, 250, 30):
        ann.inbox(count)
        second.kill()
        second.start()
    until("all to be handled", lambda: not desk.inbox(), PATIENCE, 0.05)
    assert len(desk.api("/outbox")) == 300
    assert [reply["reply_to"] for reply in ann.inbox(300)] == ids


@slow
def test_apply_sets_and_clears_a_hook_and_mistakes_are_named(home: Member, tmp_path: Path) -> None:
    file = tmp_path / "agents.toml"
    file.write_text('[[agent]]\nname = "filed"\non-message = ["echo", "a b"]\non-message-timeout = 5\n')
    assert [home.one("apply", str(file))["action"] for _ in range(2)] == ["created", "unchanged"]
    assert home.one("agent", "show", "filed")["on_message"].endswith("echo 'a b'")
    file.write_text('[[agent]]\nname = "filed"\n')
    assert home.one("apply", str(file))["changes"] == ["on-message"]
    mistakes = {
        "no-such-program": "not an executable",
        "cat >> log": "sh -c",
        "echo 'a": "quote",
        "ftp://x": "http",
    }
    for given, cause in mistakes.items():
        assert cause in home.fails("agent", "update", "filed", "--on-message", given)["message"]
