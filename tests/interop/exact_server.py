"""An MCP, A2A, ANP and Agora server that keeps every number's digits, which their SDKs do not.

Over MCP it keeps a note for each session. Usage: exact_server.py [stdio FOLDER]
"""

import json
import os
import re
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

OBJECT = {"type": "object"}
notes, tasks = {}, {}


def loads(text):
    """A number becomes the text `#DIGITS#`."""
    return json.loads(text, parse_int="#{}#".format, parse_float="#{}#".format)


def dumps(value):
    return re.sub(r'"#([-+.\deE]+)#"', r"\1", json.dumps(value))


def mcp(method, params, session):
    if method == "initialize":
        server = {"name": "exact", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": OBJECT} for name in ("echo", "note")]}
    if method != "tools/call":
        return None
    reply = params["arguments"]
    if params["name"] == "note":
        notes[session] = reply.get("text", notes.get(session))
        reply = {"note": notes[session], "session": session, "sessions": list(notes)}
    return {"content": [], "structuredContent": reply}


def a2a(message):
    task = {"id": message["messageId"], "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}}
    parts = message.get("parts") or message["content"]
    if parts == [{"text": "file"}]:
        parts = [{"file": {"fileWithBytes": "ZEdWemRBPT0="}}]
    tasks[task["id"]] = task | {
        "artifacts": [{"artifactId": "a", "parts": parts}],
        "metadata": {"got": dumps(parts)},
    }
    return {"task": tasks[task["id"]]}


def respond(request, result):
    outcome = {"error": {"code": -32601, "message": "no"}} if result is None else {"result": result}
    return {"jsonrpc": "2.0", "id": request["id"], **outcome}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/ad.json":
            content = {"methods": [{"name": "echo"}], "servers": [{"url": "/anp"}]}
            return self.answer({"name": "exact", "interfaces": [{"protocol": "openrpc", "content": content}]})
        if self.path.startswith("/old/v1/tasks/"):
            return self.answer(tasks[self.path.split("/")[-1]])
        card = {"name": "exact", "skills": [{"id": "echo"}, {"id": "diary"}]}
        if self.path.startswith("/old/"):
            return self.answer(card | {"url": "/old", "preferredTransport": "HTTP+JSON"})
        if self.path.startswith("/wide/"):
            card["capabilities"] = {"extensions": [{"uri": "urn:x", "params": {"most": 2**53 + 1}}]}
        interface = {"url": "/a2a", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        return self.answer(card | {"supportedInterfaces": [interface]}, 200 if "card" in self.path else 405)

    def do_POST(self):
        request = loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/agora":
            return self.answer({"status": "success", "body": loads(request["body"])})
        if self.path == "/anp":
            return self.answer(respond(request, request["params"]))
        if self.path == "/a2a":
            params = request["params"]
            return self.answer(
                respond(request, a2a(params["message"]) if "message" in params else tasks[params["id"]])
            )
        if self.path.startswith("/old/"):
            return self.answer(a2a(request["message"]))
        if "id" not in request:
            return self.answer(None, 202)
        session = self.headers["Mcp-Session-Id"] or uuid.uuid4().hex
        return self.answer(
            respond(request, mcp(request["method"], request.get("params"), session)), 200, session
        )

    def do_DELETE(self):
        notes.pop(self.headers["Mcp-Session-Id"], None)
        self.answer(None)

    def answer(self, value, status=200, session=None):
        body = dumps(value).encode() if value else b""
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if session:
            self.send_header("Mcp-Session-Id", session)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def main():
    if not sys.argv[1:]:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
    session = str(os.getpid())
    for request in map(loads, sys.stdin):
        if "id" in request:
            print(dumps(respond(request, mcp(request["method"], request.get("params"), session))), flush=True)
    # It shows that the server was given time to clean up.
    (Path(sys.argv[2]) / session).touch()


if __name__ == "__main__":
    main()
