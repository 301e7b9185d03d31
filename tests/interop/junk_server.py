"""An MCP, A2A, ANP and Agora server that greets properly, and then answers with junk or not at all."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

JUNK = {
    "html": (502, "text/html", "<h1>Bad gateway</h1>"),
    "cut": (200, "application/json", '{"jsonrpc": "2.0", "res'),
    "shape": (200, "application/json", '{"jsonrpc": "2.0", "id": ID, "result": {"content": 5, "task": 5}}'),
    "events": (200, "text/event-stream", "data: [[[\n\n"),
    "huge": (200, "text/event-stream", "data: " + "x" * (9 << 20)),
}


seen, released = set(), threading.Event()


def odd(text):
    """Answers that are A2A, but that a bridge must be careful with."""
    first = text not in seen
    seen.add(text)
    if text == "starting" and first:
        return 503, "text/html", "<h1>Starting</h1>"
    if text == "release":
        released.set()
    if text == "late":
        released.wait()
    task = {"id": text, "contextId": text, "status": {"state": "TASK_STATE_COMPLETED"}}
    result = {"task": task, **task}
    if text in ("starting", "release", "late", "same"):
        return 200, "application/json", json.dumps({"jsonrpc": "2.0", "id": 1, "result": result})
    return None


class Junk(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/ad.json":
            content = {"methods": [{"name": "say"}], "servers": [{"url": "/say"}]}
            description = {"name": "junk", "interfaces": [{"protocol": "openrpc", "content": content}]}
            return self.answer(200, "application/json", json.dumps(description))
        interface = {"url": "/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        card = {"name": "junk", "supportedInterfaces": [interface], "capabilities": {"streaming": True}}
        return self.answer(200 if ".well-known" in self.path else 405, "application/json", json.dumps(card))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        params = request.get("params") or {}
        if self.path == "/say":
            return self.answer(200, "application/json", json.dumps({"id": request["id"]} | params))
        if self.path == "/stall":
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n{")
            threading.Event().wait()
        info = {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "junk", "version": "1"},
        }
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in [*JUNK, "silence"]]
        proper = {"initialize": {"result": info}, "tools/list": {"result": {"tools": tools}}}
        proper["server/discover"] = {"error": {"code": -32601, "message": "Method not found"}}
        if "id" not in request:
            return self.answer(202, "text/plain", "")
        if reply := proper.get(request["method"]):
            return self.answer(
                200, "application/json", json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply})
            )
        if request["method"] == "GetExtendedAgentCard":
            return self.answer(401, "text/plain", "Log in first")
        wanted = params.get("name") or params.get("id") or params["message"]["parts"][0]["text"]
        status, kind, body = odd(wanted) or JUNK.get(wanted) or threading.Event().wait()
        return self.answer(status, kind, body.replace("ID", json.dumps(request["id"])))

    def answer(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Junk)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
