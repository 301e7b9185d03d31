"""What each release stored opens whole, and its work goes on. The clock is set to just after the recording."""

import json
import shutil
import tarfile
import time
from pathlib import Path
from types import SimpleNamespace

import homes
import httpx
import keryx
import packages
import pytest
from harness import until
from homes import PATIENCE, STAGE, at, wait

FIXTURES = sorted((homes.ROOT / "fixtures").glob("*/homes.tar.gz"))
WORDS = ("count-words", '{"text": "one two three"}')


@pytest.fixture(params=FIXTURES, ids=lambda path: f"format {path.parent.name}")
def then(request):
    with homes.stage() as stack, tarfile.open(request.param) as tar:
        tar.extractall(STAGE, filter="tar")
        facts = json.loads((STAGE / "facts.json").read_text())
        offset = round(facts["time"] + 10 - time.time())
        enter = ["env", f"LD_PRELOAD={packages.libfaketime()}", f"FAKETIME={offset:+d}"]
        enter += ["FAKETIME_DONT_FAKE_MONOTONIC=1", "NO_FAKE_STAT=1"]
        binary = Path(shutil.which("keryx"))
        nodes = {name: homes.member(stack, binary, name, enter) for name in homes.ADDRESSES}
        yield SimpleNamespace(**facts, **nodes)


def narrowed(now, then):
    """Without the fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: narrowed(value, then[key]) for key, value in now.items() if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(narrowed, now, then))
    return now


def contents(messages):
    return [message.get("text") or Path(message["file"]).read_bytes() for message in messages]


def code(node, *arguments):
    return node.lines(*arguments, code=1)[-1]["error"]["code"]


def test_this_builds_format_has_its_fixtures(node):
    fresh = node("fresh", "--listen", "127.0.0.1:0")
    newest = int((fresh.home / "format").read_text().split()[1])
    assert sorted(int(path.parent.name) for path in FIXTURES) == list(range(1, newest + 1))


def test_each_home_holds_what_it_held(then):
    for node in (then.host, then.alice, then.bob):
        node.start()
        assert [node.peer_id, node.did] == then.nodes[node.name]
        assert narrowed(homes.views(node), then.views[node.name]) == then.views[node.name]
        node.stop()


def test_their_work_goes_on(then):
    alice, bob = then.alice, then.bob
    then.host.start()
    bob.start()
    mail = ["unread", homes.FILE, "at the mailbox"]
    until("the host's mail", lambda: contents(bob.lines("inbox")) == mail, PATIENCE)
    assert not bob.one("agent", "explain", "shop", then.spy)["allowed"]
    alice.start()
    assert alice.one("send", bob.did, "at the mailbox", "--id", "once")["id"] == then.keyed
    alice.one("send", bob.did, "new", *wait("delivered"))
    assert contents(bob.lines("inbox")) == [*mail, "only in the outbox", "new"]
    (reply,) = until("the durable call's reply", lambda: alice.lines("inbox"), PATIENCE)
    assert json.loads(reply["text"])["result"] == {"words": 3}

    # The agreement, the credential and what is spent of the quota.
    for _ in range(2):
        answer = alice.one("call", "shop", *WORDS)
        assert (answer["result"], answer["negotiated"]) == ({"words": 3}, False)
    assert code(alice, "call", "shop", *WORDS) == "budget_exhausted"
    assert code(alice, "call", "shop", *WORDS, "--as", "spy") == "revoked"
    assert alice.one("call", "shop", *WORDS, "--as", "rotated")["result"] == {"words": 3}

    # No model runs now.
    assert alice.one("call", then.reader, "--protocol", then.document, "a b c")["result"] == "2 s"
    trip = json.dumps({"place": "Oslo", "date": "2027-05-30"})
    assert alice.one("call", then.weather, "--task", str(homes.TASK), trip)["answered_by"] == "routine"

    audit = bob.lines("audit", "export", "--as", "shop")
    assert audit[: len(then.audit) - 1] == then.audit[:-1]
    (STAGE / "longer.jsonl").write_text("".join(json.dumps(line) + "\n" for line in audit))
    bob.one("audit", "verify", at("longer.jsonl"), "--signer", then.shop)

    assert then.host.one("accept", then.invitation)["did"] == bob.did
    until("the new contact", lambda: then.host.did in bob.one("agent", "show")["contacts"], PATIENCE)
    url = bob.status()["api"] + "/v1/agents/shop/inbox"
    assert httpx.get(url, headers={"Authorization": f"Bearer {then.token}"}).status_code == 200


@pytest.mark.parametrize("then", FIXTURES[1:], ids=lambda path: f"format {path.parent.name}", indirect=True)
def test_their_group_and_topic_go_on(then):
    alice, bob = then.alice, then.bob
    cook, guest = ["--as", "cook"], ["--as", "guest"]
    assert then.host.one("verify", at("vote.json"))["winner"] == "Friday"
    for node in (then.host, alice, bob):
        node.start()
    found = bob.lines("history", then.group, "--search", "soup", *guest)
    assert [(line["direction"], line["text"]) for line in found] == [("out", "I bring soup")]

    bob.one("vote", "cast", then.open_vote, "Friday", *guest)
    until("the result", lambda: bob.one("vote", "show", then.open_vote, *guest)["closed"], PATIENCE)
    assert alice.one("vote", "show", then.open_vote, *cook)["tally"] == {"Friday": 2, "Sunday": 0}
    alice.one("publish", "menu", '"bread"', *cook, *wait("delivered"))
    assert [line["text"] for line in bob.lines("inbox", *guest) if line.get("topic")] == ['"soup"', '"bread"']


@pytest.mark.parametrize("then", FIXTURES[1:], ids=lambda path: f"format {path.parent.name}", indirect=True)
def test_their_replica_receipts_and_job_go_on(then):
    for node in (then.host, then.alice):
        node.start()
    assert then.alice.one("job", "show", then.job, "--as", "buyer")["state"] == "done"
    until("the replica", lambda: "serves by its last" in " ".join(then.host.status()["warnings"]), PATIENCE)
    assert then.alice.one("call", then.seller, "quote", "2", "--as", "buyer", "--max-price", "1 EUR")[
        "replica"
    ]
    assert then.alice.one("statement", "--as", "buyer")["amount"] == "0.50"
    assert then.alice.one("agent", "import", at("spare.replica"))["did"] == then.seller


def test_the_files_that_it_wrote_are_read(then):
    alice, bob, host = then.alice, then.bob, then.host
    assert alice.one("verify", at("reply.json"), "--signer", then.shop)["result"] == {"words": 2}
    alice.one("audit", "verify", at("audit.jsonl"), "--signer", then.shop)
    assert alice.one("owner", "issue", at("owner.key"), then.mover)["credential"]

    shutil.rmtree(bob.home)
    bob.lines("restore", at("bob.backup"))
    bob.start()
    assert [bob.peer_id, bob.did] == then.nodes["bob"]
    assert contents(bob.lines("inbox")) == ["unread", homes.FILE]

    host.start()
    assert host.one("agent", "import", at("mover.agent"))["did"] == then.mover
    assert contents(host.lines("inbox", "--as", "mover")) == ["packed"]


def test_its_encrypted_backup_and_export_are_read(then):
    if not hasattr(then, "sealed"):
        pytest.skip("this format encrypted no export")
    shutil.rmtree(then.alice.home)
    then.alice.lines("restore", at("alice.backup"))
    then.alice.start()
    assert [then.alice.peer_id, then.alice.did] == then.nodes["alice"]
    then.host.start()
    assert code(then.host, "agent", "import", at("sealed.agent")) == "refused"
    imported = then.host.one("agent", "import", at("sealed.agent"), "--passphrase-file", at("passphrase"))
    assert imported["did"] == then.sealed


def test_a_backup_is_restored_over_the_home_that_wrote_it_and_can_be_written_again(then):
    then.bob.lines("restore", at("bob.backup"))
    then.bob.start()
    assert contents(then.bob.lines("inbox")) == ["unread", homes.FILE]
    then.bob.one("backup", at("bob.backup"))
    then.bob.one("agent", "export", "mover", at("mover.agent"))


def test_a_home_with_a_passphrase_keeps_nothing_in_the_clear_and_can_still_go_back(then):
    def files(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    alice = then.alice
    before = {name: files(alice.home / name) for name in ("db", "keys")}
    mark = (alice.home / "format").read_text()
    alice.start()
    alice.stop()
    assert [name for name, data in files(alice.home).items() if b"only in the outbox" in data] == []
    if (alice.home / "format").read_text() != mark:
        alice.one("passphrase", "remove")
        checkpoint = alice.home / f"format-{mark.split()[1]}"
        assert {name: files(checkpoint / name) for name in before} == before


def test_a_home_of_a_newer_format_is_refused_untouched(then):
    def state():
        paths = [then.bob.home, *then.bob.home.rglob("*")]
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}

    (then.bob.home / "format").write_text("keryx 999\n")
    before = state()
    for command in (
        ["run", *then.bob.flags],
        ["restore", at("bob.backup")],
        ["passphrase", "set", "--new-file", at("passphrase")],
        ["nickname", "add", "mover", then.mover],
    ):
        assert "use a newer keryx" in then.bob.lines(*command, code=1)[-1]["error"]["message"]
        assert state() == before


@pytest.mark.parametrize("then", FIXTURES[:1], ids=["format 1"], indirect=True)
def test_a_programs_allow_closes_an_agent_that_the_first_format_had_open(then):
    """That format did not note whether the operator or a program had allowed anyone."""

    def is_allowed(did):
        return then.bob.one("agent", "explain", "reader", did)["allowed"]

    then.bob.start()
    assert is_allowed(then.weather)
    with keryx.BlockingAgent("reader", home=then.bob.home, allow=then.shop, start=False):
        assert (is_allowed(then.shop), is_allowed(then.weather)) == (True, False)
