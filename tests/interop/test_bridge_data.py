"""Numbers and files cross every bridge unchanged, or are refused by name."""

import base64
import json
import shlex
import subprocess
import sys
import uuid

import httpx
import pytest
from exact_server import dumps, loads
from network import HERE
from test_a2a import endpoint, rpc

DIGITS = [
    "12345678901234567.89",
    str(2**53 + 1),
    str(2**64 + 1),
    str(-(2**63) - 1),
    str(2**128 + 1),
    str(10**42),
    "0.0000001",
    "3.0000000000000000001",
    "10.50",
]
NUMBERS = {"n": [f"#{number}#" for number in DIGITS]}
# It is base64 of "dGVzdA==", which is base64 of "test".
AMBIGUOUS = "ZEdWemRBPT0="


@pytest.fixture
def lone(node):
    return node("lone", "--listen", "none", "--public", "127.0.0.1:0", "--fetch-from", "127.0.0.1")


@pytest.fixture
def exact(server):
    return server("exact_server.py").url


def add(node, name, *flags):
    return node.one("agent", "add", name, "--allow", "anyone", *flags)["did"]


def printed(node, *arguments):
    return loads(subprocess.run([*node.command, *arguments], capture_output=True, check=True).stdout)


def post(url, body, **headers):
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"} | headers
    text = httpx.post(url, content=dumps(body), headers=headers, timeout=60).text
    return loads(text.rpartition("data: ")[2])


def request(method, params):
    return {"jsonrpc": "2.0", "id": "1", "method": method, "params": params}


def message(part, **fields):
    return {"message": {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [part]} | fields}


def echoed_over_mcp(node, did):
    call = request("tools/call", {"name": "echo", "arguments": NUMBERS})
    by_url = post(node.one("connect", did, "--mcp")["url"], call)
    greeting = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    lines = [request("initialize", greeting), {"jsonrpc": "2.0", "method": "notifications/initialized"}, call]
    with subprocess.Popen(
        [*node.command, "mcp", did], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as host:
        print(*map(dumps, lines), sep="\n", file=host.stdin, flush=True)
        _, by_stdio = loads(host.stdout.readline()), loads(host.stdout.readline())
    return [answer.get("result", {}).get("structuredContent", answer) for answer in (by_url, by_stdio)]


def echoed_over_a2a(url):
    new = post(url, request("SendMessage", message({"data": NUMBERS})))["result"]["task"]
    old = post(url, request("message/send", message({"kind": "data", "data": NUMBERS})))["result"]
    rest = post(f"{url}/message:send", message({"data": NUMBERS}))["task"]
    old_rest = post(f"{url}/v1/message:send", message({"data": {"data": NUMBERS}}))["task"]
    *plain, wrapped = [task["artifacts"][0]["parts"][0]["data"] for task in (new, old, rest, old_rest)]
    return [*plain, wrapped["data"]]


def test_a_client_of_any_protocol_gets_a_skills_numbers_digit_for_digit(lone, organization, tmp_path):
    (tmp_path / "skills.toml").write_text(
        '[[skill]]\nname = "echo"\ncommand = ["cat"]\ninput = {type = "object"}\n'
    )
    did = add(lone, "echo", "--skills", str(tmp_path / "skills.toml"))
    assert echoed_over_mcp(lone, did) == [NUMBERS] * 2
    assert echoed_over_a2a(endpoint(lone, did)) == [NUMBERS] * 4
    agora = f"{lone.status()['public']}/agora/echo"
    [protocol] = httpx.get(f"{agora}/wellknown").json()
    assert post(agora, {"protocolHash": protocol, "body": NUMBERS})["body"] == NUMBERS
    assert loads(post(agora, {"protocolHash": protocol, "body": dumps(NUMBERS)})["body"]) == NUMBERS

    shop = organization("shop")
    add(shop, "echo", "--skills", str(tmp_path / "skills.toml"))
    shop.one("agent", "domain", "default", shop.domain)
    assert (
        printed(shop, "call", f"https://{shop.domain}/anp/echo/ad.json", "echo", dumps(NUMBERS))["result"]
        == NUMBERS
    )


def test_a_server_of_any_protocol_gets_and_gives_numbers_digit_for_digit(lone, exact, tmp_path):
    command = shlex.join([sys.executable, str(HERE / "exact_server.py"), "stdio", str(tmp_path)])
    for did in (add(lone, "stdio", "--mcp", command), add(lone, "http", "--mcp", f"{exact}/mcp")):
        assert printed(lone, "call", did, "echo", dumps(NUMBERS))["result"] == NUMBERS
        assert echoed_over_mcp(lone, did) == [NUMBERS] * 2
    for did in (add(lone, "new", "--a2a", exact), add(lone, "old", "--a2a", f"{exact}/old")):
        assert printed(lone, "call", did, "echo", dumps({"data": NUMBERS}))["result"]["data"] == [NUMBERS]
        assert echoed_over_a2a(endpoint(lone, did)) == [NUMBERS] * 4
    did = add(lone, "anp", "--anp", f"{exact}/ad.json")
    assert printed(lone, "call", did, "echo", dumps(NUMBERS))["result"] == NUMBERS
    did = add(lone, "agora", "--agora", f"{exact}/agora")
    (tmp_path / "task.json").write_text('{"description": "Echo", "input": {}, "output": {}}')
    assert (
        printed(lone, "call", did, "--task", str(tmp_path / "task.json"), dumps(NUMBERS))["result"] == NUMBERS
    )


def test_numbers_that_round_alike_are_neither_one_message_nor_under_one_signature(lone, exact):
    url = endpoint(lone, add(lone, "far", "--a2a", exact))
    first, repeat, other = (
        rpc(url, "SendMessage", message({"data": {"pay": amount}}, messageId="m"))
        for amount in (2**53 + 1, 2**53 + 1, 2**53)
    )
    assert (repeat, "another message" in other["error"]["message"]) == (first, True)

    add(lone, "wide", "--a2a", f"{exact}/wide")
    plain, wide = (httpx.get(f"{lone.status()['public']}/a2a/{name}").json() for name in ("far", "wide"))
    assert wide["capabilities"]["extensions"][0]["params"] == {"most": 2**53 + 1}
    assert ("signatures" in plain, "signatures" in wide) == (True, False)


def test_an_old_http_client_says_how_it_encodes_files_or_is_refused(lone, exact):
    url = endpoint(lone, add(lone, "far", "--a2a", exact))

    def send(encoded, **headers):
        return post(f"{url}/v1/message:send", message({"file": {"fileWithBytes": encoded}}), **headers)

    for said, meant in [("once", AMBIGUOUS), ("twice", "dGVzdA==")]:
        task = send(AMBIGUOUS, **{"Keryx-File-Bytes": said})["task"]
        assert json.loads(task["metadata"]["got"]) == [{"raw": meant}]
        assert task["artifacts"][0]["parts"] == [{"file": {"fileWithBytes": AMBIGUOUS}}]
    for refusal in [
        send(AMBIGUOUS),
        send("AAEC/w==", **{"Keryx-File-Bytes": "twice"}),
        send(AMBIGUOUS, **{"Keryx-File-Bytes": "thrice"}),
        httpx.get(f"{url}/v1/tasks/{task['id']}").json(),
    ]:
        assert "Keryx-File-Bytes" in refusal["message"]


def test_the_operator_says_how_an_old_http_server_encodes_files_or_they_are_refused(lone, exact):
    url = endpoint(lone, add(lone, "far", "--a2a", f"{exact}/old"))
    for part in ({"raw": "dGVzdA=="}, {"text": "file"}):
        assert "--file-bytes" in rpc(url, "SendMessage", message(part, messageId="m"))["error"]["message"]
    for said, meant in [("once", b"dGVzdA=="), ("twice", b"test")]:
        lone.one("agent", "update", "far", "--file-bytes", said)
        raw = base64.b64encode(meant).decode()
        # The task whose file was withheld has not been lost.
        assert rpc(url, "GetTask", {"id": "m"})["result"]["artifacts"][0]["parts"] == [{"raw": raw}]
        task = rpc(url, "SendMessage", message({"raw": raw}))["result"]["task"]
        assert json.loads(task["metadata"]["got"]) == [{"file": {"fileWithBytes": AMBIGUOUS}}]
