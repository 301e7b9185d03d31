"""A2A's JavaScript SDK in both versions, and fasta2a, unmodified and through two nodes."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest
from a2a_webhook import listening
from fasta2a.client import A2AClient
from harness import end, run
from network import HERE, Member
from test_a2a import DIALECTS, endpoint, rpc

slow = pytest.mark.skipif(
    "KERYX_SLOW" not in os.environ, reason="it starts many servers; set KERYX_SLOW to run it"
)
Start = Callable[..., str]

# What a2a_js_client.cjs must see in each scenario.
EXPECTED = {
    "hello": ["completed", "hi", "!"],
    "tasks": {
        "echoed": ["completed", "héllo", {"n": [1.5]}, "AAEC/w==", "!"],
        "streamed": ["submitted", "working", ["hi"], ["!"], "completed"],
        "asked": ["input-required", "Where to?"],
        "booked": [True, "completed", "Oslo", "!"],
        "canceled": "canceled",
        "subscribed": ["working", "canceled"],
        "errors": ["TaskNotFoundError", "TaskNotFoundError", "TaskNotCancelableError"],
    },
    "webhooks": {
        "withMessage": ["one", True],
        "later": ["kept", True],
        "listed": ["kept", "gone"],
        "got": True,
        "paths": ["/sent", "/kept"],
    },
}


@pytest.fixture(scope="module")
def js() -> list[str]:
    """The command that runs a script with the SDKs."""
    return ["env", f"NODE_PATH={run([str(HERE / '../../scripts/a2a-js.sh')]).strip()}/node_modules", "node"]


@pytest.fixture
def start() -> Iterator[Start]:
    """Runs a server's command, and returns the URL that it prints."""
    with ExitStack() as stack:

        def start(*command: object) -> str:
            process = stack.enter_context(
                subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
            )
            stack.callback(end, process)
            url = process.stdout.readline().strip()
            assert url
            return url

        yield start


def every_client(url: str, *scenarios: str, **headers: str) -> list[dict[str, Any]]:
    return [
        {"version": version, "binding": binding, "url": url, "scenario": scenario, "headers": headers}
        for binding, version in DIALECTS
        for scenario in scenarios
    ]


def play(js: list[str], runs: list[dict[str, Any]]) -> None:
    lines = run([*js, str(HERE / "a2a_js_client.cjs"), json.dumps(runs)]).splitlines()
    for one, line in zip(runs, lines, strict=True):
        assert json.loads(line) == EXPECTED[one["scenario"]], one


def check_server(js: list[str], alice: Member, did: str) -> None:
    play(js, every_client(endpoint(alice, did), "tasks", "webhooks", **{"Keryx-File-Bytes": "once"}))
    assert alice.one("call", did, "echo", '{"text": "hi"}')["result"] == {"text": "hi!", "data": []}
    question = alice.one("ask", did, "book a trip")
    answer = alice.one("ask", did, "Oslo", "--conversation", question["conversation"])
    assert (question["text"], answer["text"]) == ("Where to?", "Oslo!")


def check_fasta2a(alice: Member, did: str) -> None:
    assert alice.one("call", did, "shout", '{"text": "hi"}')["result"] == {"text": "HI", "data": []}
    question = alice.one("ask", did, "book")
    answer = alice.one("ask", did, "Oslo", "--conversation", question["conversation"])
    assert (question["text"], answer["text"]) == ("Where to?", "OSLO")
    assert "FAILED" in alice.fails("ask", did, "fail")["message"]

    # It has no push notifications of its own, and its streams lack the artifacts.
    with listening() as webhook:
        message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
        configuration = {"taskPushNotificationConfig": {"url": f"{webhook.url}/a"}}
        rpc(endpoint(alice, did), "SendMessage", {"message": message, "configuration": configuration})
        *_, artifact, _ = webhook.hears("/a", "completed")
    assert artifact.body["artifactUpdate"]["artifact"]["parts"] == [{"text": "HI"}]


async def check_fasta2as_client(url: str) -> None:
    """It has the methods of 0.3, and the objects of 1.0."""
    client = A2AClient(url)
    parts = [{"text": "hi"}, {"raw": "AAEC/w==", "media_type": "image/png", "filename": "a.png"}]
    sent = await client.send_message({"role": "user", "parts": parts, "message_id": "sent"})
    for task in (sent["result"]["task"], (await client.get_task(sent["result"]["task"]["id"]))["result"]):
        assert (task["status"]["state"], task["artifacts"][0]["parts"]) == (
            "completed",
            [*parts, {"text": "!"}],
        )
    events = client.stream_message({"role": "user", "parts": parts, "message_id": "streamed"})
    kinds = [kind async for event in events for kind in event["result"]]
    assert kinds == ["task", "status_update", "artifact_update", "artifact_update", "status_update"]


async def test_javascript_clients_use_every_printed_url_and_reach_javascript_servers_and_fasta2a(
    alice: Member, bob: Member, js: list[str], start: Start
) -> None:
    for name, version in [("new", "1.0"), ("old", "0.3")]:
        did = bob.add(name, "--a2a", start(*js, HERE / "a2a_js_server.mjs", version, "JSONRPC"))
        check_server(js, alice, did)

    shared = alice.one("connect", did, "--a2a", "--share")
    status = run([word for word in [*bob.command, "status"] if word != "--json"])
    [path] = [word for word in status.split() if word.startswith("/a2a/")]
    public = bob.status()["public"] + path.replace("NAME", "new")
    with_token = every_client(shared["shared_url"], "hello", Authorization=f"Bearer {shared['token']}")
    play(js, with_token + every_client(public, "hello"))

    await check_fasta2as_client(public)
    did = bob.add("fast", "--a2a", start(sys.executable, HERE / "fasta2a_server.py"))
    check_fasta2a(alice, did)
    assert A2AClient(endpoint(alice, did), fetch_card=True).agent_card["skills"][0]["id"] == "shout"


@slow
def test_javascript_clients_reach_the_other_bindings_and_pythons_servers(
    alice: Member, bob: Member, js: list[str], start: Start
) -> None:
    for number, version in enumerate(["1.0", "0.3"]):
        url = start(*js, HERE / "a2a_js_server.mjs", version, "HTTP+JSON")
        check_server(js, alice, bob.add(f"js{number}", "--a2a", url, "--file-bytes", "once"))
    for number, dialect in enumerate(DIALECTS):
        url = start(sys.executable, HERE / "a2a_server.py", *dialect)
        check_server(js, alice, bob.add(f"python{number}", "--a2a", url, "--file-bytes", "twice"))


@slow
def test_fasta2a_from_before_version_1_of_the_protocol(alice: Member, bob: Member, start: Start) -> None:
    url = start(f"{os.environ['OLD_PEERS']}/python", HERE / "fasta2a_server.py")
    check_fasta2a(alice, bob.add("fast", "--a2a", url))
