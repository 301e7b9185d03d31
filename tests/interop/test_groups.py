"""Encrypted groups and their votes, through the command line of real nodes."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import base58
import pytest
from harness import until
from network import PATIENCE, Member
from nodes import Json

slow = pytest.mark.skipif(
    "KERYX_SLOW" not in os.environ,
    reason="it starts more nodes, and waits for timers; set KERYX_SLOW to run it",
)

Start = Callable[..., list[Member]]
DELIVERED = ("--wait", "delivered", "--timeout", str(PATIENCE))
STORED = ("--wait", "stored", "--timeout", str(PATIENCE))


@pytest.fixture
def start(node: Callable[..., Member]) -> Start:
    """Starts nodes that meet through one with no mailbox, so nothing holds mail for a member that is off."""
    address = node("entry", "--listen", "127.0.0.1:0").status()["addresses"][0]

    def start(*names: str) -> list[Member]:
        members = [node(name, "--listen", "127.0.0.1:0", "--join", address) for name in names]
        for member in members:
            member.await_published(PATIENCE)
        return members

    return start


def wake(*members: Member) -> None:
    for member in members:
        member.start()
        member.await_published(PATIENCE)


def shown(member: Member, group: str, what: str, holds: Callable[[Json], object]) -> Json:
    def look() -> Json | None:
        info = member.one("group", "show", group)
        return info if holds(info) else None

    return until(f"{member.name} to see {what}", look, PATIENCE)


def agree(group: str, admin: Member, *others: Member) -> None:
    """Waits until these are the members for each of them, and nothing waits."""
    dids = sorted(member.did for member in (admin, *others))
    for member in (admin, *others):
        shown(
            member,
            group,
            "the admin and the members",
            lambda info: (info["admin"], sorted(info["members"]), info["waiting"]) == (admin.did, dids, []),
        )


def join(member: Member, group: str) -> None:
    shown(member, group, "its invitation", lambda info: info["state"] == "invited")
    assert member.one("group", "join", group)["state"] == "member"


def form(admin: Member, *others: Member) -> str:
    group = admin.one("group", "create", "club", *(other.did for other in others))["group"]
    for other in others:
        join(other, group)
    agree(group, admin, *others)
    return group


def receive(member: Member, sent: Json) -> Json:
    def look() -> Json | None:
        return next((mail for mail in member.lines("inbox") if mail["id"] == sent["id"]), None)

    return until(f"{member.name} to get a message", look, PATIENCE)


def texts(member: Member, *command: str) -> list[str | None]:
    return [line.get("text") for line in member.lines(*command)]


def all_talk(group: str, *members: Member) -> None:
    """Each writes, and every other gets that once."""
    for author in members:
        sent = author.one("send", group, f"{author.name} is here", *DELIVERED)
        for reader in members:
            if reader is not author:
                assert receive(reader, sent)["from"] == author.did
    for member in members:
        ids = [mail["id"] for mail in member.lines("inbox")]
        assert len(ids) == len(set(ids))


def cast(member: Member, vote: str, option: str) -> None:
    until(f"{member.name} to know the vote", lambda: member.one("vote", "show", vote), PATIENCE)
    member.one("vote", "cast", vote, option)


def result(member: Member, vote: str) -> Json:
    def look() -> Json | None:
        tally = member.one("vote", "show", vote)
        return tally if tally["closed"] else None

    return until(f"the vote to close at {member.name}", look, PATIENCE)


def files_with(folder: Path, secret: str | bytes) -> list[Path]:
    wanted = secret.encode() if isinstance(secret, str) else secret
    return [path for path in folder.rglob("*") if path.is_file() and wanted in path.read_bytes()]


def test_three_agents_settle_a_dinner(start: Start, tmp_path: Path) -> None:
    ann, bob, cat = start("ann", "bob", "cat")
    bob.one("accept", ann.one("invite")["invitation"])
    made = ann.one("group", "create", "dinner")
    group = made["group"]
    assert [made[key] for key in ("name", "members", "admin", "state")] == [
        "dinner",
        [ann.did],
        ann.did,
        "member",
    ]

    # A contact's invitation is accepted, and a stranger's waits.
    ann.one("group", "add", "dinner", bob.did, cat.did)
    agree(group, ann, bob)
    [invitation] = until("the invitation", lambda: cat.lines("group", "list"), PATIENCE)
    assert [invitation[key] for key in ("group", "admin", "state")] == [group, ann.did, "invited"]
    assert cat.fails("send", group, "May I?")["code"] == "refused"
    join(cat, group)
    agree(group, ann, bob, cat)

    question = ann.one("send", "dinner", "Which day?", "--mention", cat.did, *DELIVERED)
    for member in bob, cat:
        mail = receive(member, question)
        assert [mail[key] for key in ("group", "from", "text", "mentions")] == [
            group,
            ann.did,
            "Which day?",
            [cat.did],
        ]
    answer = cat.one("send", group, "Friday", "--reply-to", question["id"], *DELIVERED)
    mail = receive(bob, answer)
    assert mail["reply_to"] == mail["thread"] == question["id"]
    menu = tmp_path / "menu.pdf"
    menu.write_bytes(os.urandom(300_000))
    file = bob.one("send", group, "--file", str(menu), *DELIVERED)
    assert Path(receive(cat, file)["file"]).read_bytes() == menu.read_bytes()

    vote = bob.one("vote", "open", group, "Where?", "--option", "inn", "--option", "home")["vote"]
    for member, option in (ann, "inn"), (bob, "home"), (cat, "inn"):
        cast(member, vote, option)
    results = [result(member, vote) for member in (ann, bob, cat)]
    assert results[0] == results[1] == results[2]
    assert (results[0]["tally"], results[0]["winner"]) == ({"inn": 2, "home": 1}, "inn")
    orders = [[line["id"] for line in member.lines("history", group)] for member in (ann, bob, cat)]
    assert orders[0] == orders[1] == orders[2]
    assert orders[0][:4] == [question["id"], answer["id"], file["id"], vote]

    ann.one("group", "remove", group, cat.did)
    receive(bob, ann.one("send", group, "Cat's present is a scarf", *DELIVERED))
    shown(cat, group, "its removal", lambda info: info["state"] == "removed")
    assert cat.fails("send", group, "Hello?")["code"] == "refused"
    assert "Cat's present is a scarf" not in texts(cat, "inbox")

    # The result needs no node to be checked.
    cat.kill()
    exported = tmp_path / "result.json"
    exported.write_text(json.dumps(results[0]))
    assert cat.one("verify", str(exported))["tally"] == results[0]["tally"]
    exported.write_text(json.dumps(results[0] | {"tally": {"inn": 1, "home": 2}, "winner": "home"}))
    assert cat.fails("verify", str(exported))["code"] == "invalid_input"


@pytest.mark.parametrize(
    "case",
    ["by itself", pytest.param("by its owner", marks=slow), pytest.param("by an earlier key", marks=slow)],
)
def test_no_member_writes_to_a_revoked_one_though_the_admin_is_off(
    start: Start, tmp_path: Path, case: str
) -> None:
    ann, eve, *others = start("ann", "eve", *(f"m{n}" for n in range(5 if "KERYX_SLOW" in os.environ else 2)))
    key = str(tmp_path / "owner.key")
    first_key = eve.did
    if case != "by itself":
        ann.one("owner", "new", key)
        credential = tmp_path / "eve.jwt"
        credential.write_text(ann.one("owner", "issue", key, eve.did)["credential"])
        eve.one("agent", "update", "default", "--credential", str(credential))
    group = form(ann, eve, *others)
    if case == "by an earlier key":
        rotate(eve, group, ann, start)
        agree(group, ann, eve, *others)
    ann.kill()

    if case == "by itself":
        eve.one("agent", "revoke", "default")
    else:
        # Through a node, the command would revoke the later key too.
        notice = tmp_path / "revocation.txt"
        notice.write_text(eve.one("owner", "revoke", key, first_key, "--offline")["revocation"])
        eve.lines("owner", "publish", str(notice))
    waiting = [f"{eve.did} is revoked, and new keys wait for the admin"]
    for member in others:
        shown(member, group, "the revocation", lambda info: info["waiting"] == waiting)
    assert any(group in warning and waiting[0] in warning for warning in others[0].status()["warnings"])
    for author in others:
        sent = author.one("send", group, "Not for Eve")
        assert eve.did not in sent["waiting_for"]
        for reader in others:
            if reader is not author:
                receive(reader, sent)

    wake(ann)
    agree(group, ann, *others)
    eve.kill()
    assert files_with(others[0].home, "Not for Eve")
    assert files_with(eve.home, "Not for Eve") == []


@slow
def test_the_admin_removes_a_revoked_member_whose_watchers_are_off_and_others_stand_in_for_them(
    start: Start,
) -> None:
    ann, *rest = start("ann", *(f"m{n}" for n in range(7)))
    group = form(ann, *rest)
    rest.sort(key=lambda member: base58.b58decode(member.did.removeprefix("did:key:z")))
    author, *off, first, second, _ = rest
    for member in off:
        member.kill()
    first.one("agent", "revoke", "default")
    staying = sorted(member.did for member in (ann, *rest) if member is not first)
    shown(author, group, "the removal", lambda info: sorted(info["members"]) == staying)

    ann.kill()
    second.one("agent", "revoke", "default")
    sent = author.one("send", group, "Is anyone there?")
    for member in author, rest[-1]:
        shown(member, group, "the revocation", lambda info: second.did in " ".join(info["waiting"]))
    for_people = [word for word in author.command if word != "--json"]
    assert (
        sent["id"]
        in subprocess.run([*for_people, "outbox"], capture_output=True, text=True, check=True).stderr
    )


def test_a_writer_checks_the_members_whose_admin_and_watchers_are_off(start: Start) -> None:
    ann, *rest = start("ann", *(f"m{n}" for n in range(4)))
    group = form(ann, *rest)
    ring = sorted([ann, *rest], key=lambda member: base58.b58decode(member.did.removeprefix("did:key:z")))
    # The author watches only the two that follow it.
    at = next(at for at in range(5) if ann not in (ring[at], ring[(at + 3) % 5]))
    author, eve = ring[at], ring[(at + 3) % 5]
    for member in ring:
        if member is not eve:
            member.kill()
    eve.one("agent", "revoke", "default")
    author.start()

    assert eve.did not in author.one("send", group, "Not for Eve")["waiting_for"]


@slow
def test_a_role_says_what_a_member_may_do(start: Start) -> None:
    ann, bob, cat = start("ann", "bob", "cat")
    group = form(ann, bob)
    ann.one("group", "add", group, cat.did, "--role", "reader")
    join(cat, group)
    agree(group, ann, bob, cat)
    roles = {member["did"]: member["role"] for member in bob.one("group", "show", group)["roster"]}
    assert roles == {ann.did: "admin", bob.did: "member", cat.did: "reader"}

    receive(cat, bob.one("send", group, "Readers read"))
    vote = ann.one("vote", "open", group, "Yes?", "--option", "yes", "no")["vote"]
    receive(cat, {"id": vote})
    for member, *command in [
        (cat, "send", group, "Readers do not write"),
        (cat, "vote", "cast", vote, "yes"),
        (cat, "vote", "open", group, "No?", "--option", "yes", "no"),
        (bob, "group", "remove", group, cat.did),
        (bob, "group", "add", group, cat.did),
        (bob, "group", "update", group, "--name", "mine"),
        (bob, "group", "hand-over", group, bob.did),
        (bob, "group", "take-over", group),
    ]:
        assert member.fails(*command)["code"] == "refused", command
    assert "hand-over" in ann.fails("group", "leave", group)["message"]

    ann.one("group", "add", group, cat.did, "--role", "member")
    ann.one("group", "hand-over", group, bob.did)
    agree(group, bob, ann, cat)
    assert ann.fails("group", "remove", group, cat.did)["code"] == "refused"
    all_talk(group, ann, bob, cat)
    assert ann.one("group", "leave", group)["state"] == "left"
    agree(group, bob, cat)
    assert ann.lines("group", "list") == []
    all_talk(group, bob, cat)


@slow
def test_membership_grants_no_skill_and_an_invitation_can_be_declined(start: Start, tmp_path: Path) -> None:
    ann, bob, cat = start("ann", "bob", "cat")
    skills = tmp_path / "skills.toml"
    skills.write_text('[[skill]]\nname = "echo"\ndescription = "Echoes"\ncommand = ["cat"]\n')
    ann.one("agent", "update", "default", "--skills", str(skills))
    group = form(ann, bob)
    assert bob.fails("call", ann.did, "echo", "1")["code"] == "refused"

    ann.one("group", "add", group, cat.did)
    shown(cat, group, "its invitation", lambda info: info["state"] == "invited")
    ann.one("send", group, "Not for one who has not joined", *DELIVERED)
    cat.one("group", "leave", group)
    shown(ann, group, "the refusal", lambda info: len(info["roster"]) == 2)
    assert cat.lines("group", "list") == cat.lines("inbox") == []


@slow
def test_a_newcomer_reads_the_past_only_if_it_is_shared_and_the_removed_read_nothing_new(
    start: Start,
) -> None:
    ann, bob, cat, dan = start("ann", "bob", "cat", "dan")
    group = form(ann, bob)
    bob.one("send", group, "before either", *DELIVERED)
    ann.one("group", "add", group, cat.did)
    join(cat, group)
    ann.one("group", "update", group, "--share-history", "on")
    ann.one("group", "add", group, dan.did)
    join(dan, group)
    agree(group, ann, bob, cat, dan)
    until("the shared past", lambda: texts(dan, "history", group) == ["before either"], PATIENCE)
    assert dan.one("history", group)["from"] == bob.did

    # Bob is off, and so does not hear of it before the others go on.
    bob.stop()
    ann.one("group", "remove", group, bob.did)
    agree(group, ann, cat, dan)
    cat.one("send", group, "after the removal", *DELIVERED)
    wake(bob)
    shown(bob, group, "its removal", lambda info: info["state"] == "removed")
    assert texts(bob, "history", group) == ["before either"]
    assert texts(cat, "history", group) == ["after the removal"]
    assert texts(dan, "history", group) == ["before either", "after the removal"]
    for member in bob, cat, dan:
        member.kill()
    # The search finds what a member does hold.
    assert files_with(dan.home, "after the removal")
    assert files_with(bob.home, "after the removal") == files_with(cat.home, "before either") == []


@slow
def test_members_that_are_never_online_together_talk_through_a_host_that_reads_nothing(
    behind_relay: Callable[..., Member], tmp_path: Path
) -> None:
    bob = behind_relay("bob")
    bob.stop()
    ann = behind_relay("ann")

    def hand_over(leaving: Member, coming: Member, text: str) -> Json:
        """A stored message of its own shows that what was queued before it is at the mailbox too."""
        sent = leaving.one("send", coming.did, text, *STORED)
        leaving.stop()
        wake(coming)
        return receive(coming, sent)

    group = ann.one("group", "create", "the-secret-club", bob.did)["group"]
    # It can be sealed for Bob only once he has joined.
    ann.one("send", group, "a-secret-greeting")
    hand_over(ann, bob, "invited")
    shown(bob, group, "its invitation", lambda info: info["state"] == "invited")
    joining = bob.one("group", "join", group)
    assert joining["state"] == "joining" and joining["waiting"]
    hand_over(bob, ann, "accepted")
    shown(ann, group, "the newcomer", lambda info: bob.did in info["members"])
    plan = tmp_path / "a-secret-name.txt"
    plan.write_text("a-secret-plan")
    file = ann.one("send", group, "--file", str(plan), *STORED)
    hand_over(ann, bob, "welcomed")
    assert Path(receive(bob, file)["file"]).read_text() == "a-secret-plan"
    assert "a-secret-greeting" in texts(bob, "inbox")
    answer = bob.one("send", group, "a-secret-answer", *STORED)
    bob.stop()

    for secret in "-secret-", group:
        assert files_with(tmp_path / "host", secret) == []
        assert secret not in (tmp_path / "host.log").read_text()
    wake(ann)
    assert receive(ann, answer)["path"] == "mailbox"


@slow
def test_a_gap_is_filled_after_its_author_is_gone(start: Start) -> None:
    ann, bob, cat = start("ann", "bob", "cat")
    group = form(ann, bob, cat)
    cat.kill()
    last = ann.one("send", group, "My last words")
    receive(bob, last)
    ann.kill()
    answer = bob.one("send", group, "Farewell", "--reply-to", last["id"])
    wake(cat)
    receive(cat, answer)
    assert [(mail["id"], mail["from"]) for mail in cat.lines("inbox")] == [
        (last["id"], ann.did),
        (answer["id"], bob.did),
    ]


@slow
def test_talk_goes_on_without_the_admin_and_its_deputy_takes_over(start: Start) -> None:
    ann, bob, cat, dan = start("ann", "bob", "cat", "dan")
    group = form(ann, bob, cat, dan)
    ann.one("group", "update", group, "--deputy", bob.did)
    shown(bob, group, "the deputy", lambda info: info["deputy"] == bob.did)
    ann.kill()
    meanwhile = cat.one("send", group, "Where is Ann?")
    receive(bob, meanwhile)
    dan.one("group", "leave", group)
    waiting = shown(cat, group, "what waits", lambda info: info["waiting"])["waiting"]
    assert dan.did in waiting[0]

    assert cat.fails("group", "take-over", group)["code"] == "refused"
    assert bob.one("group", "take-over", group)["admin"] == bob.did
    shown(cat, group, "the new admin's change", lambda info: info["admin"] == bob.did and not info["waiting"])
    wake(ann)
    agree(group, bob, ann, cat)
    receive(ann, meanwhile)
    all_talk(group, ann, bob, cat)


def restore(member: Member, group: str, other: Member, start: Start) -> Member:
    """Into an empty folder, from a backup that lacks its own last message and the last change."""
    backup = str(member.home.with_suffix(".backup"))
    member.one("backup", backup)
    member.one("send", group, "after the backup", *DELIVERED)
    admin = member if member.one("group", "show", group)["admin"] == member.did else other
    admin.one("group", "update", group, "--name", "renamed")
    for one in member, other:
        shown(one, group, "the new name", lambda info: info["name"] == "renamed")
    member.kill()
    shutil.rmtree(member.home)
    member.one("restore", backup)
    wake(member)
    shown(member, group, "the new name", lambda info: info["name"] == "renamed")
    until("its own lost message", lambda: "after the backup" in texts(member, "history", group), PATIENCE)
    return member


def move(member: Member, group: str, other: Member, start: Start) -> Member:
    export = str(member.home.with_suffix(".agent"))
    member.one("agent", "export", "default", export)
    member.stop()
    [moved] = start("moved")
    moved.did = moved.one("agent", "import", export)["did"]
    assert moved.did == member.did
    return moved


def rotate(member: Member, group: str, other: Member, start: Start) -> Member:
    former = member.did
    member.one("agent", "rotate", "default")
    member.did = member.one("agent", "show", "default")["did"]
    assert member.did != former
    return member


@slow
@pytest.mark.parametrize("is_admin", [False, True], ids=["member", "admin"])
@pytest.mark.parametrize("upheaval", [restore, move, rotate])
def test_an_agent_finds_its_way_back_by_itself(
    start: Start, upheaval: Callable[[Member, str, Member, Start], Member], is_admin: bool
) -> None:
    ann, bob, cat = start("ann", "bob", "cat")
    group = form(ann, bob, cat)
    all_talk(group, ann, bob, cat)
    if is_admin:
        ann = upheaval(ann, group, bob, start)
    else:
        bob = upheaval(bob, group, ann, start)
    agree(group, ann, bob, cat)
    all_talk(group, ann, bob, cat)
    expected = [line["id"] for line in cat.lines("history", group)]
    assert len(expected) == (7 if upheaval is restore else 6)
    for member in ann, bob:
        assert [line["id"] for line in member.lines("history", group)] == expected
        assert not any(one["equivocated"] for one in member.one("group", "show", group)["roster"])
    ann.one("group", "remove", group, cat.did)
    agree(group, ann, bob)
    all_talk(group, ann, bob)


@slow
def test_an_encrypted_home_keeps_its_groups_and_shows_nothing_of_them(start: Start, tmp_path: Path) -> None:
    ann, bob = start("ann", "bob")
    group = form(ann, bob)
    ann.one("send", group, "zanzibar before", *DELIVERED)
    bob.stop()
    passphrase = tmp_path / "passphrase"
    passphrase.write_text("not a real passphrase\n")
    bob.one("passphrase", "set", "--new-file", str(passphrase))
    bob.command += ["--passphrase-file", str(passphrase)]

    # With the admin off, only the keys that Bob has kept can let him write.
    ann.stop()
    wake(bob)
    assert bob.one("group", "show", group)["waiting"] == []
    sent = bob.one("send", group, "zanzibar after")
    wake(ann)
    receive(ann, sent)
    bob.restart()
    all_talk(group, ann, bob)
    assert texts(bob, "history", group)[:2] == ["zanzibar before", "zanzibar after"]
    ann.stop()
    bob.stop()
    assert files_with(ann.home, "zanzibar")
    assert files_with(bob.home, "zanzibar") == []
    # MLS's state has every member's key.
    keys = [base58.b58decode(member.did.removeprefix("did:key:z"))[2:] for member in (ann, bob)]
    assert files_with(ann.home / "keys", keys[1])
    assert files_with(bob.home / "keys", keys[0]) == []


@slow
def test_votes_have_weights_a_quorum_and_a_deadline_and_a_changed_result_is_refused(
    start: Start, tmp_path: Path
) -> None:
    ann, bob, cat = start("ann", "bob", "cat")
    group = form(ann, bob, cat)
    options = ("--option", "yes", "--option", "no")
    thin = ann.one("vote", "open", group, "Thin?", *options, "--quorum", "2", "--ttl", "8")["vote"]
    cast(ann, thin, "yes")

    weighted = bob.one("vote", "open", group, "Weighted?", *options, "--weight", f"{cat.did}=3")["vote"]
    cast(ann, weighted, "no")
    assert ann.fails("vote", "cast", weighted, "maybe")["code"] == "invalid_input"
    exported = tmp_path / "result.json"
    exported.write_text(json.dumps(ann.one("vote", "show", weighted)))
    assert "not closed" in ann.fails("verify", str(exported))["message"]
    for member, option in (ann, "yes"), (bob, "yes"), (cat, "no"):
        cast(member, weighted, option)
    for member in ann, bob, cat:
        closed = result(member, weighted)
        assert (closed["tally"], closed["winner"]) == ({"yes": 2, "no": 3}, "no")
        missed = result(member, thin)
        assert (missed["tally"], missed["quorum_met"], missed["winner"]) == ({"yes": 1, "no": 0}, False, None)
    assert bob.fails("vote", "cast", thin, "no")["code"] == "expired"
    assert [vote["vote"] for vote in cat.lines("vote", "list", group)] == [thin, weighted]

    cat.kill()
    exported.write_text(json.dumps(closed))
    assert cat.one("verify", str(exported), "--signer", bob.did)["winner"] == "no"
    cat.fails("verify", str(exported), "--signer", ann.did)
    proof = closed["proof"]
    middle = len(proof) // 2
    for change in [
        {"winner": "yes"},
        {"question": "Something else?"},
        {"ballots": closed["ballots"][1:]},
        {"voters": closed["voters"] | {cat.did: 1}},
        {"proof": missed["proof"]},
        {"proof": proof[:middle] + ("B" if proof[middle] == "A" else "A") + proof[middle + 1 :]},
        {"proof": proof[: middle // 4 * 4]},
    ]:
        exported.write_text(json.dumps(closed | change))
        assert cat.fails("verify", str(exported))["code"] == "invalid_input", change


@slow
def test_deleting_a_conversation_erases_its_closed_votes_and_keeps_the_open_ones(start: Start) -> None:
    ann, bob = start("ann", "bob")
    group = form(ann, bob)
    options = ("--option", "Friday", "--option", "Saturday")
    done, pending = (
        ann.one("vote", "open", group, question, *options)["vote"] for question in ("Day?", "Next?")
    )
    cast(ann, done, "friday")
    cast(bob, done, "Friday")
    assert result(bob, done)["tally"] == {"Friday": 2, "Saturday": 0}
    cast(bob, pending, "Friday")

    bob.one("history", "delete", group, "--ack")
    assert [vote["vote"] for vote in bob.lines("vote", "list", group)] == [pending]
    assert bob.fails("vote", "show", done)["code"] == "not_found"


@slow
def test_an_agent_in_a_group_is_removed_only_by_force(start: Start) -> None:
    ann, bob = start("ann", "bob")
    ann.one("agent", "add", "club")
    ann.one("group", "create", "club", bob.did, "--as", "club")
    assert "groups" in ann.fails("agent", "remove", "club")["message"]
    ann.one("agent", "remove", "club", "--force")


@slow
def test_what_a_denied_member_writes_is_not_shown_when_others_pass_it_on(start: Start) -> None:
    ann, bob, eve = start("ann", "bob", "eve")
    group = form(ann, bob, eve)
    bob.one("agent", "deny", "default", eve.did)
    unwanted = eve.one("send", group, "from eve")
    receive(ann, unwanted)
    # It names Eve's message, so it is shown only once Ann has passed that on.
    receive(bob, ann.one("send", group, "from ann"))
    assert texts(bob, "inbox") == texts(bob, "history", group) == ["from ann"]
