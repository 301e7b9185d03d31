"""homes.py KERYX_BINARY: records the home folders of three nodes at work, as fixtures/FORMAT/homes.tar.gz."""

import fcntl
import json
import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import end, require, until
from nodes import Json, Node

ROOT = Path(__file__).resolve().parents[2]
# A home names its skills files by their paths, and its peers by their addresses, so both are fixed.
STAGE = Path("/tmp/keryx-fixtures")
ADDRESSES = {"host": "127.0.9.1:25379", "alice": "127.0.9.2:25379", "bob": "127.0.9.3:25379"}
MODEL_PORT = "25378"
PATIENCE = 60
FILE = bytes(range(256)) * 8
TASK = STAGE / "trip/tasks/weather.json"
POLICY = """version = 1

[[rule]]
allow = "role:buyer@OWNER"
quota = 3
"""
PRICED = """[[skill]]
name = "quote"
price = "0.25 EUR"
command = ["cat"]
"""
# What each home must go on saying, without any peer. AGENT is each of its agents.
VIEWS = [
    "agent list",
    "nickname list",
    "protocol list",
    "inbox --all",
    "outbox --as AGENT",
    "token list --as AGENT",
    "routine list --as AGENT",
    "contact list --as AGENT",
    "group list --as AGENT",
    "history --as AGENT",
    "topics --as AGENT",
    "receipt list --as AGENT",
]


@contextmanager
def stage() -> Iterator[ExitStack]:
    """An empty folder that no other run has, and a stack for the nodes in it."""
    with STAGE.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(STAGE, ignore_errors=True)
        STAGE.mkdir(mode=0o700)
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, STAGE)
            yield stack


def member(stack: ExitStack, binary: Path, name: str, enter: Sequence[str] = ()) -> Node:
    """Not yet started. Alice's keys are encrypted."""
    locked = ["env", f"KERYX_PASSPHRASE_FILE={STAGE / 'passphrase'}"] if name == "alice" else []
    node = Node(binary, STAGE / name, ["--listen", ADDRESSES[name]], [*enter, *locked])
    stack.callback(node.kill)
    return node


def views(node: Node) -> dict[str, list[Json]]:
    names = [agent["name"] for agent in node.lines("agent", "list") if agent["name"] != "mover"]
    commands = {view.replace("AGENT", name) for view in VIEWS for name in names}
    seen = {command: node.lines(*command.split()) for command in sorted(commands)}
    # These tell how the network stands at the moment.
    passing = ("published", "reason", "path", "progress")
    return {
        command: [{key: value for key, value in line.items() if key not in passing} for line in lines]
        for command, lines in seen.items()
    }


def at(name: str) -> str:
    return str(STAGE / name)


def wait(state: str) -> list[str]:
    return ["--wait", state, "--timeout", str(PATIENCE)]


def federate(alice: Node, bob: Node) -> Json:
    """An owner, a policy with a quota of which one call is spent, a revocation, a rotation and an invitation."""
    owner = alice.one("owner", "new", at("owner.key"), "--encrypt")["did"]
    spy, old = (alice.one("agent", "add", name)["did"] for name in ("spy", "rotated"))
    for name, did in (("default", alice.did), ("spy", spy)):
        credential = alice.one("owner", "issue", at("owner.key"), did, "--role", "buyer")["credential"]
        (STAGE / f"{name}.jwt").write_text(credential)
        alice.one("agent", "update", name, "--credential", at(f"{name}.jwt"))
    (STAGE / "policy.toml").write_text(POLICY.replace("OWNER", owner))
    shop = ["--skills", at("counter/skills.toml"), "--policy", at("policy.toml"), "--audit", "bodies"]
    did = bob.one("agent", "add", "shop", *shop)["did"]
    bob.await_published(PATIENCE)
    alice.one("nickname", "add", "shop", did)
    proof = alice.one("call", "shop", "count-words", '{"text": "one two"}', "--signed")
    (STAGE / "reply.json").write_text(json.dumps(proof))
    alice.one("call", "shop", "count-words", '{"text": "one"}', "--as", "spy")
    alice.one("owner", "revoke", at("owner.key"), spy)
    until("the revocation", lambda: not bob.one("agent", "explain", "shop", spy)["allowed"], PATIENCE)
    bob.one("agent", "allow", "shop", old)
    alice.one("agent", "rotate", "rotated")
    audit = bob.lines("audit", "export", "--as", "shop")
    (STAGE / "audit.jsonl").write_text("".join(json.dumps(line) + "\n" for line in audit))
    return {
        "shop": did,
        "spy": spy,
        "audit": audit,
        "token": bob.one("token", "add", "nightly", "--as", "shop")["token"],
        "invitation": bob.one("invite")["invitation"],
    }


def negotiate(alice: Node, bob: Node) -> Json:
    """A routine of the operator's, and one that was learned from a model."""
    open_with = ["--allow", "anyone", "--skills"]
    reader = bob.one("agent", "add", "reader", *open_with, at("counter/skills.toml"))["did"]
    weather = bob.one("agent", "add", "weather", *open_with, at("trip/weather.toml"))["did"]
    files = [at("counter/reading-time.md"), "--routine", at("counter/reading-time.js")]
    document = bob.one("protocol", "add", *files, "--as", "reader")["sha256"]
    bob.await_published(PATIENCE)
    trips = iter(range(1, 29))

    def is_learned() -> bool:
        day = next(trips)
        trip = json.dumps({"place": "Oslo" + "o" * day, "date": f"2027-05-{day:02}"})
        return bool(alice.one("call", weather, "--task", str(TASK), trip)["answered_by"] == "routine")

    until("a routine to be learned", is_learned, PATIENCE)
    return {"reader": reader, "weather": weather, "document": document}


def converse(alice: Node, bob: Node) -> Json:
    """A group with a message, a file, a closed vote and an open one; a subscription; and all of it in history."""
    cook, guest = ["--as", "cook"], ["--as", "guest"]
    cook_did = alice.one("agent", "add", "cook")["did"]
    guest_did = bob.one("agent", "add", "guest", "--allow", cook_did)["did"]
    alice.one("agent", "allow", "cook", guest_did)
    for node in (alice, bob):
        node.await_published(PATIENCE)
    group = alice.one("group", "create", "dinner", guest_did, *cook)["group"]
    until("the guest", lambda: guest_did in alice.one("group", "show", group, *cook)["members"], PATIENCE)

    def open_vote(question: str) -> str:
        options = ["--option", "Friday", "--option", "Sunday"]
        vote: str = alice.one("vote", "open", group, question, *options, *cook)["vote"]
        alice.one("vote", "cast", vote, "Friday", *cook)
        return vote

    closed, still_open = open_vote("Which day?"), open_vote("And next week?")
    alice.one("send", group, "--file", at("note.bin"), *cook, *wait("delivered"))
    until("the file", lambda: any(line.get("file") for line in bob.lines("inbox", *guest)), PATIENCE)
    bob.one("vote", "cast", closed, "Friday", *guest)
    until("the result", lambda: bob.one("vote", "show", closed, *guest)["closed"], PATIENCE)
    (STAGE / "vote.json").write_text(json.dumps(bob.one("vote", "show", closed, *guest)))
    bob.one("send", group, "I bring soup", *guest, *wait("delivered"))
    bob.one("subscribe", cook_did, "menu", *guest)
    alice.one("publish", "menu", '"soup"', *cook, *wait("delivered"))
    return {"group": group, "open_vote": still_open}


def replicate(host: Node, alice: Node, bob: Node) -> Json:
    """An agent with a price and a replica; a receipt, a job that is done, and the file of a second replica."""
    (STAGE / "priced.toml").write_text(PRICED)
    flags = ["--allow", "anyone", "--skills", at("priced.toml")]
    seller = bob.one("agent", "add", "seller", *flags)["did"]
    buyer = ["--as", "buyer", "--max-price", "1 EUR"]
    alice.one("agent", "add", "buyer")
    bob.await_published(PATIENCE)
    job = alice.one("call", seller, "quote", "1", "--durable", *buyer)["id"]
    until("the receipt", lambda: bob.one("statement", "--as", "seller")["calls"], PATIENCE)
    for name in ("host.replica", "spare.replica"):
        bob.one("agent", "replicate", "seller", at(name))
    host.one("agent", "import", at("host.replica"))
    host.await_published(PATIENCE)
    return {"seller": seller, "job": job}


def record(binary: Path, stack: ExitStack) -> Json:
    for name in ("counter", "trip"):
        shutil.copytree(ROOT / "examples" / name, STAGE / name, ignore=shutil.ignore_patterns("__pycache__"))
    (STAGE / "passphrase").write_text("not a secret\n")
    (STAGE / "note.bin").write_bytes(FILE)
    script = Path(__file__).with_name("trip_model.py")
    model = subprocess.Popen([sys.executable, script, MODEL_PORT], stdout=subprocess.PIPE)
    stack.callback(end, model)
    require(model.stdout and model.stdout.readline(), "the model did not start")

    host, alice, bob = (member(stack, binary, name) for name in ADDRESSES)
    host.home.mkdir()
    (host.home / "keryx.toml").write_text('serve = ["relay", "mailbox"]\n')
    host.start()
    address = host.status()["addresses"][0]
    bob.flags += ["--model-url", f"http://127.0.0.1:{MODEL_PORT}/v1", "--model", "scripted"]
    for node in (alice, bob):
        node.home.mkdir()
        (node.home / "keryx.toml").write_text(f'mailbox = ["{address}"]\n')
        node.start()
        node.await_published(PATIENCE)

    facts = federate(alice, bob) | negotiate(alice, bob) | converse(alice, bob) | replicate(host, alice, bob)
    # A restart puts those rows into the database's tables.
    bob.stop()
    del bob.flags[-4:]
    bob.start()
    bob.one("agent", "allow", "default", alice.did)
    bob.one("inbox", "ack", alice.one("send", bob.did, "read", *wait("delivered"))["id"])
    alice.one("send", bob.did, "unread", *wait("delivered"))
    alice.one("send", bob.did, "--file", at("note.bin"), *wait("delivered"))
    mover = bob.one("agent", "add", "mover", "--allow", alice.did)["did"]
    bob.await_published(PATIENCE)
    alice.one("send", mover, "packed", *wait("delivered"))
    bob.one("agent", "export", "mover", at("mover.agent"))
    bob.one("backup", at("bob.backup"))
    alice.one("backup", at("alice.backup"))
    sealed = alice.one("agent", "add", "mover")["did"]
    alice.one("agent", "export", "mover", at("sealed.agent"))
    seen = {"bob": views(bob), "host": views(host)}

    # Bob is killed, so that his last writes are only in the database's log.
    bob.kill()
    keyed = alice.one("send", bob.did, "at the mailbox", "--id", "once", *wait("stored"))["id"]
    alice.one("call", facts["reader"], "count-words", '{"text": "a b c"}', "--durable", *wait("stored"))
    host.stop()
    alice.one("send", bob.did, "only in the outbox")
    seen["alice"] = views(alice)
    alice.stop()
    names = {node.name: [node.peer_id, node.did] for node in (host, alice, bob)}
    facts |= {"keyed": keyed, "mover": mover, "sealed": sealed}
    return facts | {"time": time.time(), "nodes": names, "views": seen}


def _kept(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    name = Path(entry.name).name
    is_log = name.startswith("LOG") or name in [node + end for node in ADDRESSES for end in (".log", ".out")]
    return (
        None
        if is_log or "__pycache__" in entry.name
        else entry.replace(uid=0, gid=0, uname="", gname="", deep=False)
    )


if __name__ == "__main__":
    with stage() as nodes:
        (STAGE / "facts.json").write_text(json.dumps(record(Path(sys.argv[1]).resolve(), nodes), indent=1))
        target = ROOT / "fixtures" / (STAGE / "host/format").read_text().split()[1] / "homes.tar.gz"
        require(not target.exists(), f"{target} exists, and a format's fixtures never change")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(target, "w:gz") as tar:
            tar.add(STAGE, ".", filter=_kept)
