"""Direct messages to and from ANP agents, in the clear and in ANP's end-to-end encryption."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from anp.direct_e2ee import parse_get_prekey_bundle_result_v2, verify_prekey_bundle_v2
from anp_service import Correspondent, Json, accepted, resolve
from harness import cache, end, until
from network import HERE, PATIENCE, Member
from web import Site

slow = pytest.mark.skipif("KERYX_SLOW" not in os.environ, reason="it is slow; set KERYX_SLOW to run it")
INIT, CIPHER = (f"application/anp-direct-{kind}+json" for kind in ("init", "cipher"))
DELIVERED = ("--wait", "delivered", "--timeout", str(PATIENCE))


@pytest.fixture
def correspondent(pytestconfig: Any, site: Site, tmp_path: Path) -> Iterator[Callable[..., Correspondent]]:
    with ExitStack() as stack:
        yield partial(Correspondent, stack, pytestconfig.authority, site, tmp_path)


@pytest.fixture
def ours(organization: Callable[..., Member]) -> Member:
    return named(organization("ours"))


def named(member: Member, *flags: str) -> Member:
    """Its commands then act as a new agent that allows nobody. `default` would hear strangers."""
    member.key = member.one("agent", "add", "desk")["did"]
    member.web_did = member.one("agent", "domain", "desk", member.domain, *flags)["web_did"]
    member.command += ["--as", "desk"]
    return member


def settled(member: Member, message: Json) -> Json:
    def outcome() -> Json | None:
        found = member.one("outbox", message["id"])
        return found if found["state"] != "queued" else None

    return until("the message to settle", outcome, PATIENCE)


def test_messages_reach_an_anp_agent_once_and_in_order_and_replies_go_both_ways(
    ours: Member, correspondent: Callable[..., Correspondent]
) -> None:
    clerk = correspondent("clerk", did_profile="k1")
    clerk.is_down = True
    first, second, third = (ours.one("send", clerk.did, text) for text in ("één", "two", "three"))
    assert first["to_name"] == clerk.did
    until("the reason", lambda: "503" in (ours.one("outbox", first["id"])["reason"] or ""), PATIENCE)
    assert ours.one("outbox", "cancel", second["id"])["state"] == "cancelled"
    ours.kill()
    clerk.mishaps = ["hang up", {"code": 1012, "message": "busy"}]
    clerk.is_down = False
    ours.start()
    assert [settled(ours, third)[field] for field in ("state", "path")] == ["delivered", "https"]
    assert clerk.taken == [{"text": "één"}, {"text": "three"}]
    assert [params["meta"]["operation_id"] for params in clerk.tries] == [first["id"]] * 3 + [third["id"]]

    # The agent allows nobody, so it takes only answers to its own messages, from their recipients.
    other = correspondent("other")
    assert clerk.send(ours.web_did, "a", text="unasked")["error"]["code"] == 2001
    assert (
        other.send(ours.web_did, "a", text="posing", reply_to_message_id=first["id"])["error"]["code"] == 2001
    )
    assert clerk.send(ours.web_did, "b", text="yes?", reply_to_message_id=first["id"], conversation_id="c")[
        "result"
    ]
    [answer] = ours.lines("inbox", "--ack")
    assert (answer["from_name"], answer["reply_to"], answer["thread"]) == (
        clerk.did,
        first["id"],
        first["id"],
    )
    ours.one(
        "send",
        answer["from"],
        '{"n": 1}',
        "--content-type",
        "application/json",
        "--reply-to",
        answer["id"],
        *DELIVERED,
    )
    assert clerk.taken[-1] == {"payload": {"n": 1}, "reply_to_message_id": "b", "conversation_id": "c"}

    # Its key only stands in for its name.
    assert ours.one("send", answer["from"], "no reply", *DELIVERED)["to_name"] == clerk.did

    # Nobody's document leads to another port of a host that the operator trusts.
    lure = correspondent("lure", endpoint=other.url)
    lured = ours.one("send", lure.did, "hi")
    until(
        "the reason", lambda: "host and port" in (ours.one("outbox", lured["id"])["reason"] or ""), PATIENCE
    )
    assert not other.tries

    clerk.mishaps = [{"code": 2001, "message": "go away"}]
    assert "go away" in ours.fails("send", clerk.did, "hi", *DELIVERED)["message"]


def test_nodes_of_two_networks_write_to_each_other_encrypted(
    ours: Member, organization: Callable[..., Member], correspondent: Callable[..., Correspondent]
) -> None:
    theirs = named(organization("theirs", "--network", "other"), "--web")
    theirs.one("agent", "allow", "desk", ours.web_did)
    asked = ours.one("send", theirs.web_did, "question", *DELIVERED)
    [question] = theirs.lines("inbox", "--ack")
    assert (question["text"], question["from"], question["from_name"]) == ("question", ours.key, ours.web_did)
    ours.kill()
    ours.start()
    theirs.one("send", question["from"], "answer", "--reply-to", question["id"], *DELIVERED)
    [answer] = ours.lines("inbox", "--ack")
    assert (answer["text"], answer["reply_to"]) == ("answer", asked["id"])

    document = resolve(ours.web_did)
    meta = {
        "profile": "anp.direct.e2ee.v2",
        "security_profile": "transport-protected",
        "target": {"kind": "service"},
    }
    body = {
        "target_did": ours.web_did,
        "target_device_id": document["deviceManifest"]["devices"][0]["device_id"],
    }
    request = {"method": "direct.e2ee.get_prekey_bundle", "params": {"meta": meta, "body": body}}
    offered = parse_get_prekey_bundle_result_v2(correspondent("clerk").post(ours.web_did, request)["result"])
    verify_prekey_bundle_v2(offered.prekey_bundle, document, datetime.now(UTC))

    # To deny any key that can call in a DID's name stops its encrypted messages too.
    methods = resolve(theirs.web_did)["verificationMethod"]
    [signing] = [method for method in methods if method["id"].endswith("#device-signing")]
    ours.one("agent", "deny", "desk", f"did:key:{signing['publicKeyMultibase']}")
    again = ("send", question["from"], "again", "--reply-to", question["id"], *DELIVERED)
    assert "2001" in theirs.fails(*again)["message"]


@slow
def test_what_anp_cannot_carry_or_promise_is_said(
    ours: Member, correspondent: Callable[..., Correspondent], tmp_path: Path
) -> None:
    clerk = correspondent("clerk")
    (tmp_path / "file").write_text("text")
    as_json = ("--content-type", "application/json", *DELIVERED)
    for arguments, cause in [
        (("send", clerk.did, "--file", str(tmp_path / "file")), "without a file"),
        (("call", clerk.did, "add", "{}", "--durable"), "durable"),
        (("send", clerk.url, "hi"), "not to a URL"),
        (("send", clerk.did, "[1]", *as_json), "object"),
        (("send", clerk.did, '{"n": 9007199254740993}', *as_json), "digits"),
        (("send", clerk.did, "hi", "--wait", "processed"), "never says"),
    ]:
        assert cause in ours.fails(*arguments)["message"]

    clerk.mishaps = ["hang up"] * 100
    doubtful = ours.one("send", clerk.did, "doubtful")
    until("a try", lambda: {"text": "doubtful"} in clerk.taken, PATIENCE)
    assert ours.fails("outbox", "cancel", doubtful["id"])["code"] == "outcome_unknown"
    assert "may have arrived" in settled(ours, doubtful)["reason"]

    clerk.is_down = True
    assert settled(ours, ours.one("send", clerk.did, "late", "--ttl", "1"))["state"] == "expired"
    ours.one("agent", "domain", "desk", "--deactivate")
    assert "agent domain" in ours.fails("send", clerk.did, "hi")["message"]


class Device:
    """One device of a correspondent, on the `anp` crate."""

    def __init__(self, process: subprocess.Popen[str], owner: Correspondent, name: str) -> None:
        self.process = process
        self.owner = owner
        self.read: list[Json] = []
        path = owner.identity.path
        joined = self.order(
            document=json.loads(path.read_text()), device=name, key=owner.identity.key.read_text()
        )
        path.write_text(json.dumps(joined["result"]))

    def order(self, **order: Any) -> Json:
        assert self.process.stdout
        print(json.dumps(order), file=self.process.stdin, flush=True)
        return dict(json.loads(self.process.stdout.readline()))

    def answer(self, request: Json, sender: Json) -> Json:
        if request["method"] != "direct.send":
            return self.order(do="give_bundle", request=request)
        opened = self.order(do="open", peer=sender, request=request)
        if "error" in opened:
            return opened
        self.read.append(opened["result"])
        return accepted(request["params"]["meta"])

    def seal(self, to: str, text: str, first: bool = False, **more: str) -> Json:
        peer = resolve(to)
        bundle = (
            self.owner.post(to, self.order(do="ask_bundle", peer=peer)["result"])["result"] if first else None
        )
        plaintext = {"application_content_type": "text/plain", "text": text} | more
        return dict(self.order(do="seal", peer=peer, bundle=bundle, id=text, plaintext=plaintext)["result"])

    def post(self, request: Json) -> Json | int:
        """The result, or the error's number."""
        response = self.owner.post(request["params"]["meta"]["target"]["did"], request)
        if "error" in response:
            return int(response["error"]["code"])
        return dict(self.order(do="check_result", result=response["result"])["result"])


@pytest.fixture
def devices() -> Iterator[Callable[..., list[Device]]]:
    target = cache() / "anp-peer"
    manifest = HERE / "anp_peer/Cargo.toml"
    subprocess.run(
        ["cargo", "build", "-q", "--locked", "--manifest-path", manifest, "--target-dir", target], check=True
    )
    with ExitStack() as stack:

        def start(owner: Correspondent, *names: str) -> list[Device]:
            by_name = {}
            for name in names:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                process = stack.enter_context(subprocess.Popen(target / "debug/anp-peer", text=True, **pipes))
                stack.callback(end, process)
                by_name[name] = Device(process, owner, name)

            def answer(request: Json, sender: Json) -> Json:
                params = request["params"]
                name = params["meta"].get("recipient_device_id") or params["body"]["target_device_id"]
                return by_name[name].answer(request, sender)

            owner.answer = answer
            return list(by_name.values())

        yield start


@slow
@pytest.mark.timeout(900)
def test_the_crate_begins_a_session_that_outlasts_a_restart(
    devices: Callable[..., list[Device]], ours: Member, correspondent: Callable[..., Correspondent]
) -> None:
    clerk = correspondent("clerk")
    [phone] = devices(clerk, "phone")
    assert phone.post(phone.seal(ours.web_did, "unasked", first=True)) == 2001
    ours.one("agent", "allow", "desk", clerk.did)
    hello = phone.seal(ours.web_did, "hello", first=True, conversation_id="c")
    result = phone.post(hello)
    assert isinstance(result, dict) and phone.post(hello) == result
    [message] = ours.lines("inbox", "--ack")
    assert (message["text"], message["from_name"]) == ("hello", clerk.did)

    ours.kill()
    ours.start()
    ours.one("send", message["from"], "héllo back", "--reply-to", message["id"], *DELIVERED)
    assert [phone.read[0][field] for field in ("text", "reply_to_message_id", "conversation_id")] == [
        "héllo back",
        "hello",
        "c",
    ]
    one, two, three = (phone.seal(ours.web_did, text) for text in ("one", "two", "three"))
    forged = json.loads(json.dumps(one))
    forged["params"]["body"]["ciphertext_b64u"] = two["params"]["body"]["ciphertext_b64u"]
    assert phone.post(forged) == 4009
    phone.post(three)
    ours.kill()
    ours.start()
    for request in one, two, one:
        assert isinstance(phone.post(request), dict)
    assert [message["text"] for message in ours.lines("inbox", "--ack")] == ["three", "one", "two"]
    for text in "four", "five":
        ours.one("send", clerk.did, text, *DELIVERED)
    assert [plaintext["text"] for plaintext in phone.read[1:]] == ["four", "five"]
    assert [params["meta"]["content_type"] for params in clerk.tries] == [CIPHER] * 3


@slow
@pytest.mark.timeout(900)
def test_we_begin_a_session_with_each_device_of_the_crate_and_again_once_one_is_lost(
    devices: Callable[..., list[Device]], ours: Member, correspondent: Callable[..., Correspondent]
) -> None:
    def kinds(text: str) -> list[str]:
        """Of the tries at one message to the phone."""
        clerk.tries.clear()
        ours.one("send", clerk.did, text, *DELIVERED)
        metas = [params["meta"] for params in clerk.tries]
        return [meta["content_type"] for meta in metas if meta["recipient_device_id"] == "phone"]

    clerk = correspondent("clerk")
    phone, laptop = devices(clerk, "phone", "laptop")
    clerk.mishaps = ["hang up"]
    assert kinds("secret one") == [INIT, INIT]
    assert clerk.tries[0] == clerk.tries[-1] and "secret" not in json.dumps(clerk.tries)
    assert kinds("two") == [INIT]
    asked = phone.read[-1]["logical_message_id"]
    assert isinstance(phone.post(phone.seal(ours.web_did, "reply", reply_to_message_id=asked)), dict)
    assert [(message["text"], message["reply_to"]) for message in ours.lines("inbox")] == [("reply", asked)]
    assert kinds("three") == [CIPHER]
    phone.order(do="forget")
    assert kinds("four") == [CIPHER, INIT]
    for device in phone, laptop:
        assert [plaintext["text"] for plaintext in device.read] == ["secret one", "two", "three", "four"]

    # A device that stays away holds nothing up.
    answer = clerk.answer
    away = {"error": {"code": 1012, "message": "away"}}
    clerk.answer = lambda request, sender: away if "laptop" in str(request) else answer(request, sender)
    ours.one("send", clerk.did, "phone only", *DELIVERED)
    assert [device.read[-1]["text"] for device in (phone, laptop)] == ["phone only", "four"]

    # Without a bundle nothing is sent, rather than something in the clear.
    clerk.answer = lambda *_: {"error": {"code": 4000, "message": "no bundle"}}
    clerk.tries.clear()
    assert "no bundle" in ours.fails("send", clerk.did, "five", *DELIVERED)["message"]
    assert clerk.tries == []
