"""History and contacts, through the command and the local API."""

import json
import os
import shutil
import subprocess
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
import pytest
from harness import until
from network import PATIENCE, Member
from nodes import Json

Start = Callable[..., Member]
slow = pytest.mark.skipif(not os.environ.get("KERYX_SLOW"), reason="KERYX_SLOW=1 runs it")


def api_of(member: Member) -> httpx.Client:
    url, token = member.api
    return httpx.Client(base_url=f"{url}/v1", headers={"Authorization": f"Bearer {token}"}, timeout=PATIENCE)


def get(api: httpx.Client, path: str, **query: Any) -> list[Json]:
    return [json.loads(line) for line in api.get(path, params=query).raise_for_status().iter_lines()]


def send(api: httpx.Client, sender: str, to: str, *texts: str, **fields: Any) -> list[str]:
    body = {"to": to, "messages": [{"text": text, **fields} for text in texts], "wait": "delivered"}
    answer = api.post(f"/agents/{sender}/outbox", json=body).raise_for_status()
    lines = [json.loads(line) for line in answer.iter_lines()]
    assert {line["state"] for line in lines} == {"delivered"}
    return [line["id"] for line in lines]


def texts(lines: list[Json]) -> list[str]:
    return [line.get("text") or line["file_name"] for line in lines]


def add(member: Member, name: str) -> str:
    return str(member.one("agent", "add", name, "--allow", member.did)["did"])


def shown(member: Member, *arguments: str) -> str:
    """What a person sees."""
    done = subprocess.run([*member.command[:-1], *arguments], capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def test_conversations_are_kept_found_marked_and_deleted(node: Start, tmp_path: Path) -> None:
    home = node("home", "--listen", "none")
    ann, bob = add(home, "ann"), add(home, "bob")
    home.one("agent", "allow", "default", ann)
    home.one("nickname", "add", "annie", ann)
    history = "/agents/default/history"
    with api_of(home) as api:
        [question] = send(api, "default", ann, "Dinner at Café Noir?")
        [answer] = send(api, "ann", home.did, "DINNER, yes", reply_to=question)
        send(api, "bob", home.did, "明日東京で会いましょう", "京都と東京", "Straße 🎉")
        send(api, "bob", home.did, json.dumps({"note": "a\ncrème"}), content_type="application/json")
        numbers = [f"number {n}" for n in range(300)]
        send(api, "ann", home.did, *numbers)

        thread = home.lines("history", "annie", "--thread", answer, "--since", "1h")
        assert [(line["id"], line["direction"], line.get("state"), line["nickname"]) for line in thread] == [
            (question, "out", "delivered", "annie"),
            (answer, "in", None, "annie"),
        ]
        assert texts(home.lines("history", "--limit", "2")) == numbers[-2:]
        found = {"cafe dinner": 1, "dinner": 2, "din": 0, "東京": 2, "会": 1, "東京で会": 1, "東京都": 0}
        found |= {"STRASSE": 1, "🎉": 1, "creme": 1, "number": 300, "7 number": 1, "number dinner": 0}
        assert {words: len(get(api, history, search=words)) for words in found} == found
        assert api.get(history, params={"search": "?!"}).status_code == 400

        everything = get(api, history, **{"with": ann})
        cursor = everything[150]["cursor"]
        assert get(api, history, before=cursor, limit=140, **{"with": ann}) == everything[10:150]
        assert get(api, history, after=cursor, limit=140, **{"with": ann}) == everything[151:291]
        assert get(api, history, until=thread[0]["at"])[0] == thread[0]

        def conversations() -> list[tuple[str, int, int]]:
            lines = get(api, "/agents/default/conversations")
            return [(line["with"], line["messages"], line["unread"]) for line in lines]

        assert conversations() == [(ann, 302, 301), (bob, 4, 4)]
        seen = {"with": "annie", "through": cursor}
        assert api.post("/agents/default/conversations/read", json=seen).json() == {"unread": 151}
        first = get(api, "/agents/default/inbox/page", limit=200)
        rest = get(api, "/agents/default/inbox/page", limit=200, after=first[-1]["cursor"])
        assert len({line["id"] for line in first + rest}) == 305, "reading acknowledges nothing"
        assert [line["agent"] for line in get(api, "/history", search="cafe")] == ["default", "ann"]

        (tmp_path / "menu.txt").write_text("soup")
        file = home.one(
            "send", home.did, "--file", str(tmp_path / "menu.txt"), "--as", "ann", "--wait", "delivered"
        )
        home.lines("inbox", "ack", file["id"])
        assert api.get(f"{history}/{file['id']}/file").text == "soup"
        [kept] = get(api, history, search="menu")
        assert home.one("history", "delete", file["id"]) == {"deleted": 1, "in_inbox": 0}
        assert not Path(kept["file"]).exists()
        assert home.fails("history", "delete", file["id"])["code"] == "not_found"
        assert home.one("history", "delete", "annie") == {"deleted": 302, "in_inbox": 301}
        assert (conversations(), get(api, history, search="dinner")) == ([(bob, 4, 4)], [])

        assert len(home.lines("inbox")) == 305
        home.one("history", "delete", "annie", "--ack")
        assert len(home.lines("inbox")) == 4
        last = home.one("history", "--limit", "1")
        assert home.one("history", "--limit", "1", "--until", last["at"][:10]) == last

        home.one("history", "off")
        assert home.one("history", "delete", "--all", "--ack") == {"deleted": 4, "in_inbox": 0}
        send(api, "bob", home.did, "unrecorded")
        assert "History is off" in shown(home, "history")
        assert len(home.lines("inbox")) == 1


def test_strangers_push_out_only_their_own(node: Start, tmp_path: Path) -> None:
    (tmp_path / "home").mkdir(mode=0o700)
    limits = "[limits]\nhistory_bytes = 20000\nhistory_stranger_bytes = 10000\n"
    (tmp_path / "home/keryx.toml").write_text(limits)
    home = node("home", "--listen", "none")
    ann, bob = add(home, "ann"), add(home, "bob")
    home.one("agent", "allow", "default", ann)
    home.one("agent", "allow", "default", "anyone")
    many = [f"message {n}" for n in range(200)]
    with api_of(home) as api:
        send(api, "ann", home.did, "keep this")
        flood = send(api, "bob", home.did, *many)
        send(api, "default", bob, *many, reply_to=flood[0])
        assert texts(home.lines("history", ann)) == ["keep this"]
        for who, limit in ((bob, 10_000), (ann, 20_000)):
            if who == ann:
                send(api, "ann", home.did, *many)
            kept = texts(home.lines("history", who))
            assert limit / 1000 < len(kept) < limit / 400
            assert kept == many[-len(kept) :]


def test_an_offered_name_is_adopted_only_when_asked_and_free(node: Start, tmp_path: Path) -> None:
    skills = tmp_path / "skills.toml"
    skills.write_text('[[skill]]\nname = "echo"\ndescription = "Echoes"\ncommand = ["cat"]\n')
    home = node("home", "--listen", "127.0.0.1:0")
    other = node("other", "--listen", "127.0.0.1:0", "--join", home.status()["addresses"][0])
    shop = home.one("agent", "add", "shop", "--skills", str(skills))["did"]
    invitation = home.one("invite", "--uses", "3", "--as", "shop")["invitation"]
    ann, bob = add(other, "ann"), add(other, "bob")
    assert other.fails("accept", invitation, "--my-name", "a\x1b[2J")["code"] == "invalid_input"
    other.one("accept", invitation, "--as", "ann")
    other.one("accept", invitation, "--as", "bob", "--my-name", "Ann")
    other.one("accept", invitation, "--my-name", "none")
    assert "keryx-invitation" not in json.dumps(other.lines("history"))

    def names() -> dict[str, tuple[str | None, str | None]]:
        lines = home.lines("contact", "list", "--as", "shop")
        return {line["did"]: (line["nickname"], line.get("offered_name")) for line in lines}

    assert names() == {ann: (None, "ann"), bob: (None, "Ann"), other.did: (None, None)}
    assert home.one("contact", "adopt", "ann", "--as", "shop")["nickname"] == "ann"
    assert "is a nickname" in home.fails("contact", "adopt", bob, "--as", "shop")["message"]
    assert f"from ann ({ann})" in shown(home, "history", "--as", "shop")

    assert other.one("call", shop, "echo", "1", "--as", "ann")["result"] == 1
    assert home.one("contact", "limit", "ann", "--skills", "none", "--as", "shop")["skills"] == []
    assert other.fails("call", shop, "echo", "1", "--as", "ann")["code"] == "refused"


def test_history_survives_a_restore_a_move_and_a_new_key(node: Start, tmp_path: Path) -> None:
    home = node("home", "--listen", "none")
    ann = add(home, "ann")
    backup, export, menu = (str(tmp_path / name) for name in ("backup", "export", "menu.txt"))
    Path(menu).write_text("soup")
    home.one("send", ann, "--file", menu, "--wait", "delivered")
    home.lines("inbox", "--ack", "--as", "ann")
    home.lines("backup", backup)
    home.one("send", ann, "after the backup", "--wait", "delivered")
    home.lines("inbox", "--ack", "--as", "ann")
    home.stop()
    home.lines("restore", backup)
    home.start()
    expected = ["menu.txt", "after the backup"]
    assert texts(home.lines("history", "--as", "ann")) == texts(home.lines("history", ann)) == expected

    home.lines("agent", "export", "ann", export)
    other = node("other", "--listen", "none")
    other.lines("agent", "import", export)
    other.lines("agent", "rotate", "ann")
    other.kill()
    other.start()
    kept = other.lines("history", home.did, "--as", "ann")
    assert texts(kept) == expected
    assert Path(kept[0]["file"]).read_text() == "soup"
    assert texts(other.lines("history", "--search", "backup", "--as", "ann")) == expected[1:]


@slow
def test_calls_are_left_out_and_failures_keep_their_state(node: Start, tmp_path: Path) -> None:
    skills = tmp_path / "skills.toml"
    skills.write_text('[[skill]]\nname = "echo"\ndescription = "Echoes"\ncommand = ["cat"]\n')
    home = node("home", "--listen", "none")
    shop = home.one("agent", "add", "shop", "--allow", "anyone", "--skills", str(skills))["did"]
    closed = home.one("agent", "add", "closed")["did"]
    away = node("away", "--listen", "none").did
    home.one("call", shop, "echo", "7", "--durable")
    [reply] = until("the reply", lambda: home.lines("history"), PATIENCE)
    assert (reply["reply"]["result"], home.lines("history", "--as", "shop")) == (7, [])
    home.fails("send", closed, "let me in", "--wait", "delivered")
    home.one("outbox", "cancel", home.one("send", away, "never mind", "--id", "once")["id"])
    assert [line["state"] for line in home.lines("history")[1:]] == ["refused", "cancelled"]
    assert home.lines("history", "--as", "closed") == []


@slow
def test_a_conversation_goes_on_across_a_contacts_new_key(node: Start) -> None:
    home = node("home", "--listen", "none")
    old = add(home, "ann")
    home.one("agent", "allow", "default", old)
    home.one("send", home.did, "one", "--as", "ann", "--wait", "delivered")
    new = home.one("agent", "rotate", "ann")["did"]
    home.one("send", home.did, "two", "--as", "ann", "--wait", "delivered")
    home.one("send", old, "three", "--wait", "delivered")
    for listing in ([old], [new], [home.did, "--as", "ann"]):
        assert texts(home.lines("history", *listing)) == ["one", "two", "three"]


@slow
def test_members_have_one_order_and_delete_their_own_copy(node: Start) -> None:
    home = node("home", "--listen", "none")
    ann = add(home, "ann")
    group = home.one("group", "create", "dinner", "--share-history")["group"]
    home.one("send", "dinner", "before ann")
    home.lines("group", "add", "dinner", ann)
    until("the invitation", lambda: home.lines("group", "list", "--as", "ann"), PATIENCE)
    home.one("group", "join", group, "--as", "ann")
    home.one("send", "dinner", "from ann", "--as", "ann", "--wait", "delivered")
    expected = ["before ann", "from ann"]
    for agent in ("default", "ann"):
        until("both", lambda: texts(home.lines("history", "dinner", "--as", agent)) == expected, PATIENCE)  # noqa: B023
    assert [line["direction"] for line in home.lines("history", group)] == ["out", "in"]
    assert 'in group "dinner"' in shown(home, "inbox")
    assert home.one("history", "delete", group, "--ack")["deleted"] == 2
    assert home.lines("history") == []
    assert texts(home.lines("history", group, "--as", "ann")) == expected


@slow
def test_a_restore_keeps_the_history_of_a_key_that_was_replaced_since(node: Start, tmp_path: Path) -> None:
    home = node("home", "--listen", "none")
    old = add(home, "ann")
    home.one("send", old, "one", "--wait", "delivered")
    home.lines("backup", str(tmp_path / "backup"))
    new = home.one("agent", "rotate", "ann")["did"]
    home.one("send", new, "two", "--wait", "delivered")
    home.stop()
    home.lines("restore", str(tmp_path / "backup"))
    home.start()
    [heir] = [agent["name"] for agent in home.lines("agent", "list") if agent["did"] == new]
    assert texts(home.lines("history", "--as", heir)) == ["one", "two"]


@slow
def test_an_agent_of_the_last_release_keeps_nothing_until_asked(tmp_path: Path) -> None:
    with tarfile.open(Path(__file__).parents[2] / "fixtures/1/homes.tar.gz") as homes:
        homes.extractall(tmp_path, filter="data")
    [folder] = [path.parent for path in tmp_path.glob("**/bob/keys")]
    (folder / "keryx.toml").unlink(missing_ok=True)
    home = Member(Path(shutil.which("keryx") or ""), folder, ["--listen", "none"])
    try:
        home.start()
        new = add(home, "newcomer")
        home.one("send", new, "one", "--wait", "delivered")
        assert "History is off" in shown(home, "history")
        home.one("history", "on")
        home.one("send", new, "two", "--wait", "delivered")
        assert texts(home.lines("history")) == ["two"]
        assert texts(home.lines("history", "--as", "newcomer")) == ["one", "two"]
    finally:
        home.kill()
