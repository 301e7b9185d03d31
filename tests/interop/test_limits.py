"""Each documented limit at its default: at the value it works, just past it is refused by name, and the
node goes on serving.

An agent record of over 8 KiB is one that no node signs, so node/src/tests/peers.rs makes it by hand. The
days that mail is kept are in test_hard_clock.py.
"""

import json
import os
import sys

import httpx
import keryx
import pytest
from capped import MIB, assert_refused
from harness import until
from network import PATIENCE

GIB = 1024 * MIB
WAIT = ("--timeout", str(PATIENCE))
DOCUMENT = "---\nname: {}\ndescription: A test\nmultiround: false\n---\nThe request and the reply are text.\n"


@pytest.fixture
def pair(capped, tmp_path):
    """A caller, another node, and an agent there whose skill `echo` is `cat`."""
    bob = capped("bob")
    alice = capped("alice", join=bob)
    skills = tmp_path / "skills.toml"
    skills.write_text('[[skill]]\nname = "echo"\ndescription = "Echoes"\ncommand = ["cat"]\n')
    return alice, bob, bob.add("echo", "--skills", str(skills))


def call(alice, agent, request):
    return alice.fed(request.encode(), "call", agent, "echo", "-", *WAIT)


def test_a_body_has_4_mib(pair):
    alice, bob, echo = pair
    over, largest = "x" * (4 * MIB + 1), "x" * (4 * MIB)
    assert_refused(alice.fed(over.encode(), "send", bob.did), "too_large", "limits.body_bytes")
    assert_refused(call(alice, echo, f'"{over[2:]}"'), "too_large", "limits.body_bytes")
    alice.send(bob.did, largest)
    assert bob.texts() == [largest]
    assert call(alice, echo, f'"{largest[2:]}"').get("result") == largest[2:]


def test_the_recipient_keeps_its_own_limits_against_a_sender_with_larger_ones(pair, capped, tmp_path):
    _, bob, echo = pair
    lavish = capped("lavish", join=bob, body_bytes=16 * MIB, json_depth=120)
    # The second is also over what the recipient reads as one frame.
    for size in (4 * MIB + 1, 8 * MIB):
        sent = lavish.fed(b"x" * size, "send", bob.did, "--wait", "delivered", *WAIT)
        assert_refused(sent, "too_large", "limits.body_bytes")
        assert_refused(call(lavish, echo, f'"{"x" * (size - 2)}"'), "too_large", "limits.body_bytes")
    assert_refused(call(lavish, echo, "[" * 101 + "]" * 101), "too_large", "limits.json_depth")
    lavish.send(bob.did, "small")
    assert bob.texts() == ["small"] and call(lavish, echo, "1")["result"] == 1


def test_json_is_nested_100_deep(pair):
    alice, _, echo = pair
    for depth in (101, 1_000_000):
        assert_refused(call(alice, echo, "[" * depth + "]" * depth), "too_large", "limits.json_depth")
    for deepest in ("[" * 100 + "]" * 100, '{"a":' * 100 + "1" + "}" * 100):
        assert call(alice, echo, deepest).get("result") == json.loads(deepest)


def sparse(path, size):
    path.touch()
    os.truncate(path, size)
    return str(path)


def test_a_file_over_4_gib_is_refused(capped, tmp_path):
    alice = capped("alice")
    over = sparse(tmp_path / "over", 4 * GIB + 1)
    assert_refused(alice.fails("send", alice.did, "--file", over), "too_large", "limits.file_bytes")
    alice.send(alice.did, "still here")


@pytest.mark.skipif("KERYX_SLOW" not in os.environ, reason="it writes 8 GiB; set KERYX_SLOW to run it")
@pytest.mark.timeout(3600)
def test_a_file_of_4_gib_arrives(capped, tmp_path):
    bob = capped("bob")
    alice = capped("alice", join=bob)
    bob.one("agent", "allow", "default", alice.did)
    sent = alice.fed(
        b"", "send", bob.did, "--file", sparse(tmp_path / "largest", 4 * GIB), "--wait", "delivered"
    )
    assert sent.get("state") == "delivered" and os.path.getsize(bob.one("inbox")["file"]) == 4 * GIB


def test_a_lower_limit_on_files_holds_to_the_byte_at_both_ends(capped, tmp_path):
    """Both ends write a file of the limit's size, and the API a file past it, which at 4 GiB takes minutes."""
    bob = capped("bob", file_bytes=MIB)
    alice = capped("alice", join=bob, file_bytes=MIB + 1)
    bob.one("agent", "allow", "default", alice.did)
    url, token = alice.api
    streamed = httpx.post(
        f"{url}/v1/agents/default/outbox/file?to={bob.did}&name=over",
        content=iter([bytes(MIB + 2)]),
        headers={"Authorization": f"Bearer {token}"},
        timeout=PATIENCE,
    )
    assert_refused(streamed.json(), "too_large", "limits.file_bytes")
    send = ("send", bob.did, "--wait", "delivered", *WAIT, "--file")
    assert_refused(
        alice.fails(*send, sparse(tmp_path / "over", MIB + 1)), "too_large", "its limits.file_bytes"
    )
    alice.one(*send, sparse(tmp_path / "largest", MIB))
    assert os.path.getsize(bob.one("inbox")["file"]) == MIB
    until("the sender's copies to go", lambda: not list(alice.home.glob("files/*/sending/*")), PATIENCE, 0.05)


def test_a_protocol_document_has_256_kib(pair, tmp_path):
    alice, bob, echo = pair
    document, routine = tmp_path / "document.md", tmp_path / "routine.js"
    routine.write_text("function handle(request) { return request }")
    add = ("--as", "echo", "protocol", "add", str(document), "--routine", str(routine))
    document.write_text(DOCUMENT.format("Large").ljust(256 * 1024 + 1, "x"))
    assert_refused(bob.fails(*add), "too_large", "256 KiB")
    os.truncate(document, 256 * 1024)
    assert alice.one("call", echo, "--protocol", bob.one(*add)["sha256"], "hello")["result"] == "hello"


def test_a_card_has_1_mib(pair, tmp_path):
    alice, bob, _ = pair
    skills = tmp_path / "large.toml"

    def describe(size):
        one = '[[skill]]\nname = "s{}"\ndescription = "{}"\ncommand = ["cat"]\n'
        skills.write_text("".join(one.format(number, "x" * (size // 16)) for number in range(16)))
        return "agent", "add", "large", "--allow", alice.did, "--skills", str(skills)

    # The card's signature, and its skills' names and schemas, take less than 2 KiB.
    assert_refused(bob.fails(*describe(MIB)), "too_large", "card", "1 MiB")
    did = bob.one(*describe(MIB - 2048))["did"]
    bob.await_published(PATIENCE)
    assert sum(len(skill["description"]) for skill in alice.one("describe", did)["skills"]) == MIB - 2048


def test_a_mailbox_keeps_256_mib_for_an_agent(capped):
    host = capped("host", "--serve", "mailbox")
    alice, bob = capped("alice", join=host), capped("bob", join=host)
    # A contact that has been heard from gets the whole of it.
    bob.one("agent", "allow", "default", alice.did)
    alice.send(bob.did, "hello")
    bob.stop()
    # An envelope adds about 3 KiB.
    body = b"x" * (4 * MIB - 4096)
    alice.fed(b"\n".join([body] * 64), "send", bob.did, "--lines", "--wait", "stored")
    assert alice.states()[1:] == ["stored"] * 64
    over = alice.fed(b"x" * (256 * 1024), "send", bob.did)["id"]
    named = "limits.mailbox_bytes_per_agent"
    until("the refusal", lambda: named in (alice.one("outbox", over).get("reason") or ""), PATIENCE, 0.1)
    assert alice.one("outbox", over)["state"] == "queued"

    carol = capped("carol", join=host)
    carol.stop()
    alice.send(carol.did, "another agent's mailbox has room", "stored")


ROUTINE = """
function handle(request, skills) {
  const [kind, amount] = request.split(" "), count = Number(amount);
  if (kind == "bytes") new Uint8Array(count).fill(1);
  if (kind == "steps") for (let step = 0; step < count; step++);
  if (kind == "calls") for (let call = 0; call < count; call++) skills.echo(call);
  return "done";
}
"""


def test_a_routine_has_16_mib_5_million_steps_and_32_skill_calls(pair, tmp_path):
    alice, bob, echo = pair
    document, routine = tmp_path / "document.md", tmp_path / "routine.js"
    document.write_text(DOCUMENT.format("Greedy"))
    routine.write_text(ROUTINE)
    added = bob.one("--as", "echo", "protocol", "add", str(document), "--routine", str(routine))
    run = ("call", echo, *WAIT, "--protocol", added["sha256"])
    # The engine needs some of the memory itself. A turn of the loop is two jumps, which are counted in thousands.
    for kind, within, past, name in [
        ("bytes", 15 * MIB, 16 * MIB + 1, "limits.routine_memory_bytes"),
        ("steps", 2_450_000, 2_550_000, "limits.routine_steps"),
        ("calls", 32, 33, "limits.routine_skill_calls"),
    ]:
        assert_refused(alice.fails(*run, f"{kind} {past}"), "skill_failed", name)
        assert alice.one(*run, f"{kind} {within}")["result"] == "done"


HAGGLER = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    if asked["decide"] != "play":
        answer = True
    elif len(asked["remarks"]) < int(open(sys.argv[0] + ".remarks").read()):
        answer = {"move": "clarify", "text": "Why?"}
    else:
        answer = {"move": "ratify"}
    print(json.dumps(answer), flush=True)
"""


def test_a_negotiation_has_8_rounds(capped, tmp_path):
    policy, task = tmp_path / "haggler", tmp_path / "task.json"
    policy.write_text(f"#!{sys.executable}{HAGGLER}")
    policy.chmod(0o755)
    task.write_text(json.dumps({"description": "Echo", "input": {}, "output": {}}))
    bob = capped("bob", "--negotiation", str(policy))
    alice = capped("alice", "--negotiation", str(policy), join=bob)
    negotiate = ("negotiate", bob.add("haggler"), "--task", str(task), *WAIT)
    # Of the sixteen moves, one proposes and two ratify.
    (tmp_path / "haggler.remarks").write_text("14")
    assert_refused(alice.fails(*negotiate), "not_understood", "limits.negotiation_rounds")
    (tmp_path / "haggler.remarks").write_text("13")
    alice.one(*negotiate)
    assert alice.status()["negotiations"] == 1


def test_a_chain_of_calls_has_8_hops(pair, caplog):
    alice, bob, _ = pair
    with keryx.BlockingAgent("chain", home=bob.home, allow="anyone") as agent:

        @agent.skill
        def descend(hops: int) -> int:
            return 1 + (agent.call(agent.did, "descend", {"hops": hops - 1}) if hops > 1 else 0)

        bob.await_published(PATIENCE)
        assert_refused(alice.fails("call", agent.did, "descend", '{"hops": 9}'), "skill_failed", "reference")
        assert "limits.hops" in caplog.text
        assert alice.one("call", agent.did, "descend", '{"hops": 8}')["result"] == 8
