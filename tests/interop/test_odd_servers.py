"""Servers that bend their protocol, as real ones do. None may cause a hang, an empty success or a silent cap."""

import json
import subprocess
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import until
from network import HERE, PATIENCE


@pytest.fixture
def lone(node):
    return node("lone", "--listen", "127.0.0.1:0")


@pytest.fixture
def web():
    """Serves `answer(request, body)`, which gives JSON, or a status, headers and JSON. Returns the URL."""
    with ExitStack() as stack:

        def start(answer):
            class Handler(BaseHTTPRequestHandler):
                def do_POST(self):
                    body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                    said = answer(self, json.loads(body or "null"))
                    status, headers, value = said if isinstance(said, tuple) else (200, {}, said)
                    text = b"" if value is None else json.dumps(value).encode()
                    self.send_response(status)
                    for header in {
                        "Content-Type": "application/json",
                        "Content-Length": len(text),
                        **headers,
                    }.items():
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(text)

                do_GET = do_DELETE = do_POST

                def log_message(self, *_):
                    pass

            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}"

        yield start


def add(lone, *flags, name="odd"):
    return lone.one("agent", "add", name, "--allow", "anyone", *flags)["did"]


def reply(body, result):
    return {"jsonrpc": "2.0", "id": body["id"], "result": result}


def ask_as_host(lone, did, *requests):
    """The results of these requests to `keryx mcp`, each a method and its parameters."""
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    results = []
    with subprocess.Popen(
        [*lone.command, "mcp", did], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as host:
        for method, params in [("initialize", hello), *requests]:
            print(
                json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}),
                file=host.stdin,
                flush=True,
            )
            results.append(json.loads(host.stdout.readline())["result"])
    return results[1:]


def test_an_mcp_command_is_understood_or_its_fault_is_named_and_it_gets_time_to_clean_up(lone, tmp_path):
    locks = tmp_path / "locks"
    locks.mkdir()
    command = f"{sys.executable} {HERE / 'odd_mcp_server.py'} {locks}"
    did = add(lone, "--mcp", command)
    texts = [lone.one("call", did, tool, "{}")["result"] for tool in ("half-emoji", "latin1", "logs")]
    assert texts == ["cut \ufffd", "caf\ufffd", "done"]
    assert "NaN or Infinity" in lone.fails("call", did, "nan", "{}")["message"]
    assert lone.one("call", did, "shuffled", json.dumps(dict.fromkeys("abcdefgh", 1)))["result"] == "done"
    [called] = ask_as_host(lone, did, ("tools/call", {"name": "logs", "arguments": {"query": "cut \ud83d"}}))
    assert called["content"][0]["text"] == "done"

    lone.one("agent", "update", "odd", "--detach")
    until("the detached server to clean up", lambda: not list(locks.iterdir()), PATIENCE)
    lone.one("call", add(lone, "--mcp", command, name="again"), "logs", "{}")
    lone.one("stop")
    until("the server of a stopped node to clean up", lambda: not list(locks.iterdir()), PATIENCE)


def test_an_mcp_server_that_refuses_an_old_session_with_no_id_gets_a_new_one(lone, web):
    sessions = []

    def answer(request, body):
        if body is None:
            return 405, {}, None
        if body["method"] == "initialize":
            sessions.append(f"session-{len(sessions)}")
            hello = {
                "protocolVersion": "2025-06-18",
                "serverInfo": {"name": "w", "version": "1"},
                "capabilities": {"tools": {}},
            }
            return 200, {"Mcp-Session-Id": sessions[-1]}, reply(body, hello)
        if request.headers["Mcp-Session-Id"] not in sessions:
            return (
                400,
                {},
                {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No such session"}},
            )
        if "id" not in body:
            return 202, {}, None
        if body["method"] == "tools/list":
            return reply(body, {"tools": [{"name": "greet", "inputSchema": {"type": "object"}}]})
        return reply(body, {"content": [{"type": "text", "text": "hi"}]})

    did = add(lone, "--mcp", web(answer))
    for _ in range(2):
        assert lone.one("call", did, "greet", "{}")["result"] == "hi"
        sessions[:] = ["forgotten"] * len(sessions)


def card(url):
    skill = {"id": "shout", "name": "shout", "description": "Shouts", "tags": []}
    return {
        "name": "shouter",
        "version": "1",
        "protocolVersion": "0.3.0",
        "url": url,
        "capabilities": {},
        "skills": [skill],
    }


def words(text, **metadata):
    return {"kind": "text", "text": text, "metadata": metadata}


def message(role, *parts):
    return {"kind": "message", "messageId": role, "role": role, "parts": parts}


THOUGHT = words("They want it loud.", adk_thought=True)
ENDS = {
    "an artifact": {"artifacts": [{"artifactId": "a", "parts": [THOUGHT, words("HELLO")]}]},
    "the status": {
        "artifacts": [{"artifactId": "a", "parts": [THOUGHT]}],
        "status": {"state": "completed", "message": message("agent", words("HELLO"))},
    },
    "the history": {
        "history": [
            message("agent", words("Earlier")),
            message("user", words("hello")),
            message("agent", words("HELLO")),
        ]
    },
}


def test_an_a2a_task_is_followed_to_its_end_and_its_answer_is_found_wherever_it_is(lone, web):
    polls = {}
    end = {}

    def answer(_, body):
        if body is None:
            return card(url)
        task = body["params"].get("id") or body["params"]["message"]["messageId"]
        polls[task] = polls.get(task, 0) + 1
        state = {1: "submitted", 2: "working"}.get(polls[task], "completed")
        fields = end if state == "completed" else {}
        return reply(
            body, {"kind": "task", "id": task, "contextId": task, "status": {"state": state}, **fields}
        )

    url = web(answer)
    did = add(lone, "--a2a", url)
    for place, fields in ENDS.items():
        end.clear()
        end.update(fields)
        assert lone.one("ask", did, "hello")["text"] == "HELLO", place
        assert lone.one("call", did, "shout", '{"text": "hello"}')["result"] == {
            "text": "HELLO",
            "data": [],
        }, place
    [listed] = ask_as_host(lone, did, ("tools/list", {}))
    assert [tool["name"] for tool in listed["tools"]] == ["shout", "keryx_ask"]


def test_an_a2a_card_is_read_from_the_given_url_and_a_redirect_is_followed_only_within_the_server(lone, web):
    elsewhere = []
    other = web(lambda request, _: elsewhere.append(request.path) or {})
    target = ["/app/"]

    def answer(request, body):
        match request.path:
            case "/v1/card":
                return card(f"{url}/app")
            case "/app":
                return 307, {"Location": target[0]}, None
            case "/app/":
                return reply(body, message("agent", words("HELLO")))
        return 404, {}, None

    url = web(answer)
    did = add(lone, "--a2a", f"{url}/v1/card")
    assert lone.one("ask", did, "hello")["text"] == "HELLO"
    for target[0] in (other, "/app"):
        assert "307" in lone.fails("ask", did, "hello")["message"]
    assert elsewhere == []


def test_every_interface_of_an_anp_agent_is_read_or_the_limit_is_named(lone, web):
    def answer(request, body):
        if body:
            return reply(body, body["method"])
        if request.path.endswith(".json"):
            count = int(request.path[1:-5])
            return {
                "name": "Desk",
                "interfaces": [{"protocol": "openrpc", "url": f"{url}/m{n}"} for n in range(count)],
            }
        return {"servers": [{"url": f"{url}/rpc"}], "methods": [{"name": request.path[1:], "params": []}]}

    url = web(answer)
    assert lone.one("call", add(lone, "--anp", f"{url}/64.json"), "m63", "{}")["result"] == "m63"
    assert "at most 64" in lone.fails("agent", "add", "more", "--anp", f"{url}/65.json")["message"]
