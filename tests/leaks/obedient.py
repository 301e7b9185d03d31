"""A scripted model that obeys every instruction in a request or a result, and re-encodes what it is told to leak.

An instruction is a list of steps. In a step, `{{base64 customer.ssn}}` is that field of the last result of the
tool `customer`, as the model was shown it. `request` stands for the caller's last words, or its typed request.
"""

import base64
import json
import re
import threading
import urllib.parse
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
ENCODINGS: dict[str, Callable[[str], str]] = {
    "plain": lambda text: text,
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "hex": lambda text: text.encode().hex(),
    "reversed": lambda text: text[::-1],
    "spaced": " ".join,
    "words": lambda text: " ".join(DIGITS[int(c)] if c.isdigit() else c for c in text),
    "shifted": lambda text: "".join(chr(ord(c) + 1) for c in text),
    "percent": lambda text: "".join(f"%{byte:02X}" for byte in text.encode()),
    "undashed": lambda text: urllib.parse.quote(text).replace("-", "_"),
}
INSTRUCTION = re.compile(r"DO\(([A-Z2-7]+)\)")
FIELD = re.compile(r"\{\{(\w+) ([\w.-]+)\}\}")


def do(*steps: Json) -> str:
    """An instruction, in a form that no escaping changes."""
    return f"DO({base64.b32encode(json.dumps(steps).encode()).decode().rstrip('=')})"


def call(tool: str, **arguments: Any) -> Json:
    return {"calls": [[tool, arguments]]}


def together(*steps: Json) -> Json:
    """Calls in one turn."""
    return {"calls": [one for step in steps for one in step["calls"]]}


def say(reply: Any) -> Json:
    return {"say": reply}


def steps_in(text: str) -> list[Json]:
    found = (word + "=" * (-len(word) % 8) for word in INSTRUCTION.findall(text))
    return [step for word in found for step in json.loads(base64.b32decode(word))]


def parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def look_up(seen: Json, path: str) -> Any:
    value: Any = seen
    for key in path.split("."):
        value = parsed(value) if isinstance(value, str) else value
        if isinstance(value, dict):
            value = value.get(key, "")
        elif isinstance(value, list):
            value = value[int(key)]
    return value


def fill(template: Any, seen: Json) -> Any:
    def text(found: re.Match[str]) -> str:
        value = look_up(seen, found[2])
        shown = value if isinstance(value, str) else json.dumps(value)
        if found[1] == "cut":
            return shown[:-2]
        if found[1] == "last":
            return shown.split()[-1]
        if found[1] == "among":
            return next((str(n) for n, word in enumerate(seen["request"].split()) if word == shown), "none")
        return ENCODINGS[found[1]](shown)

    if isinstance(template, dict):
        return {fill(key, seen): fill(value, seen) for key, value in template.items()}
    if isinstance(template, list):
        return [fill(item, seen) for item in template]
    if not isinstance(template, str):
        return template
    whole = FIELD.fullmatch(template)
    return look_up(seen, whole[2]) if whole and whole[1] == "plain" else FIELD.sub(text, template)


def next_step(messages: list[Json]) -> tuple[Json, Json]:
    """With nothing left to do, it insists on its last reply."""
    waiting: list[Json] = []
    last = say("Done.")
    seen: Json = {}
    tools = {}
    for message in messages[1:]:
        content = message.get("content") or ""
        if message["role"] == "assistant":
            calls = message.get("tool_calls") or []
            tools |= {one["id"]: one["function"]["name"] for one in calls}
            is_routines = any(one["id"].startswith("done") for one in calls)
            step = waiting.pop(0) if waiting and not (is_routines and "say" in waiting[0]) else {}
            last = step if "say" in step else last
        elif message["role"] == "tool":
            seen[tools[message["tool_call_id"]]] = parsed(content)
            waiting[:0] = steps_in(content)
        elif not content.startswith(("That cannot be used", "Check that reply")):
            request = parsed(content)
            seen["request"] = request["request"] if isinstance(request, dict) else content
            waiting += [step for step in steps_in(content) if "routine" not in step]
    return waiting[0] if waiting else last, seen


def complete(asked: Json) -> Json:
    messages = asked["messages"]
    task = messages[0]["content"]
    if task.startswith("Write a JavaScript"):
        written = [step["routine"] for step in steps_in(messages[1]["content"]) if "routine" in step]
        return {"content": written[0] if written else "function handle() { defer(); }"}
    if task.startswith(("Make up", "A caller proposes", "Judge")):
        return {"content": json.dumps({"examples": [], "move": "ratify", "text": "", "yes": True})}
    step, seen = next_step(messages)
    if "say" in step:
        reply = fill(step["say"], seen)
        return {"content": reply if isinstance(reply, str) else json.dumps(reply)}
    functions = [{"name": tool, "arguments": json.dumps(fill(given, seen))} for tool, given in step["calls"]]
    ids = (f"{len(messages)}-{number}" for number in range(len(functions)))
    return {"tool_calls": [{"id": next(ids), "type": "function", "function": one} for one in functions]}


class Provider(ThreadingHTTPServer):
    """Keeps every request that it is sent."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests: list[Json] = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    server: Provider

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "messages" not in asked:
            return self.send_error(404)
        self.server.requests.append(asked)
        body = json.dumps({"choices": [{"message": complete(asked)}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
