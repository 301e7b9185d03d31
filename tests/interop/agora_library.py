"""Keryx against PyPI's agora-protocol, unmodified: its Sender calls an agent, and an agent calls its Receiver.

Both sides' models are scripted. Usage: agora_library.py KERYX_BINARY
"""

import json
import logging
import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import agora
from harness import Failure, require, workspace
from nodes import Node
from werkzeug.serving import make_server

SKILLS = Path(__file__).resolve().parents[2] / "examples/counter/skills.toml"
TASK = {
    "description": "Count the words in a sentence",
    "input_schema": {
        "type": "object",
        "properties": {"sentence": {"type": "string"}},
        "required": ["sentence"],
    },
    "output_schema": {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]},
}
PROTOCOL = """---
name: WordCount
description: Counts the words in a sentence
multiround: false
---
The request is JSON with a string "sentence" (accents such as é too). The reply is JSON with an integer "count"."""
SENDER_ROUTINE = """<IMPLEMENTATION>
import json
def send_query(task):
    return json.loads(send_to_server(json.dumps(task)))
</IMPLEMENTATION>"""


class KeryxModel(BaseHTTPRequestHandler):
    """The model of the Keryx node."""

    calls = 0

    def do_POST(self):
        KeryxModel.calls += 1
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        instructions, last = messages[0]["content"], messages[-1]
        typed = "under the protocol" in instructions
        if not instructions.startswith("You answer"):
            message = {"content": "JSON with a sentence suits me."}
        elif last["role"] == "tool":
            words = json.loads(last["content"])["words"]
            message = {"content": json.dumps({"count": words}) if typed else f"It has {words} words."}
        else:
            asked = last["content"]
            text = json.loads(json.loads(asked)["request"])["sentence"] if typed else asked.split(": ")[1]
            function = {"name": "count-words", "arguments": json.dumps({"text": text})}
            message = {"tool_calls": [{"id": "1", "type": "function", "function": function}]}
        body = json.dumps({"choices": [{"message": message}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Scripted(agora.Toolformer):
    """A model of the library. `script` is given the category, the prompt, the tools and the messages."""

    def __init__(self, script):
        self.script, self.calls = script, 0

    def new_conversation(self, prompt, tools, category=None):
        model, messages = self, []
        functions = {tool.name: tool.func for tool in map(agora.Tool.from_toollike, tools)}

        class Conversation(agora.Conversation):
            def __call__(self, message, print_output=False):
                model.calls += 1
                messages.append(message)
                return model.script(category, prompt, functions, messages)

        return Conversation()


def sender_script(category, _prompt, tools, messages):
    if category == "negotiation":
        if len(messages) < 3:
            return "Shall I send JSON?"
        require(all("suits me" in reply for reply in messages[1:]), f"the negotiation went {messages}")
        return f"<FINALPROTOCOL>\n{PROTOCOL}\n</FINALPROTOCOL>"
    if category == "programming":
        return SENDER_ROUTINE
    task = json.loads(messages[0].split("JSON data of the task:")[1])
    query = json.dumps(task) if "Protocol document:" in messages[0] else f"Count these: {task['sentence']}"
    tools["deliverStructuredOutput"](count=int(re.findall(r"\d+", tools["send_query"](query))[0]))
    return "Done."


def receiver_script(category, prompt, _tools, messages):
    if category == "protocolChecking":
        return "no" if "Refuse me" in messages[0] else "yes"
    if "The protocol is the following" in prompt:
        return json.dumps({"count": len(json.loads(messages[-1])["sentence"].split())})
    return f"Round {len(messages)}: {messages[-1]}"


def their_sender(node, folder):
    node.one("agent", "add", "counter", "--skills", str(SKILLS), "--allow", "anyone")
    model = Scripted(sender_script)
    sender = agora.Sender.make_default(model, storage_path=str(folder / "sender.json"))
    url, used = f"{node.status()['public']}/agora/counter", {"sender": "", "keryx": ""}
    for count in range(1, 21):
        before = {"sender": model.calls, "keryx": KeryxModel.calls}
        reply = sender.execute_task("count", TASK, {"sentence": " ".join(["word"] * count)}, url)
        require(reply == {"count": count}, f"call {count} gave {reply}")
        for side, now in {"sender": model.calls, "keryx": KeryxModel.calls}.items():
            used[side] += "m" if now > before[side] else "r"
    # Ten calls in natural language, a negotiation, and three exchanges to derive a mapping from.
    require(
        used == {"sender": "m" * 16 + "r" * 4, "keryx": "m" * 13 + "r" * 7}, f"models were used so: {used}"
    )
    print("ok its Sender negotiates at call 11; Keryx needs no model from call 14, and the Sender from 17")


def their_receiver(node, folder):
    receiver = agora.Receiver.make_default(
        Scripted(receiver_script), storage_path=str(folder / "receiver.json")
    )
    server = make_server("127.0.0.1", 0, agora.ReceiverServer(receiver).app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    did = node.one("agent", "add", "far", "--agora", f"http://127.0.0.1:{server.port}", "--allow", "anyone")[
        "did"
    ]

    first = node.one("ask", did, "hello")
    second = node.one("ask", did, "again", "--conversation", first["conversation"])
    require(
        [first["text"], second["text"]] == ["Round 1: hello", "Round 2: again"], f"it said {first}, {second}"
    )

    task = {
        "description": TASK["description"],
        "input": TASK["input_schema"],
        "output": TASK["output_schema"],
    }
    (folder / "task.json").write_text(json.dumps(task))
    for _ in range(2):
        answer = node.one("call", did, "--task", str(folder / "task.json"), '{"sentence": "a b c"}')
        require(answer["result"] == {"count": 3}, f"the task gave {answer}")

    def under(text):
        (folder / "pd.md").write_text(text, encoding="utf-8")
        protocol = node.one("protocol", "add", str(folder / "pd.md"))["sha256"]
        return node.one("call", did, "--protocol", protocol, '{"sentence": "a b"}')["result"]

    require(under(PROTOCOL) == '{"count": 2}', "the prose protocol gave another reply")
    try:
        refusal = under(PROTOCOL + " Refuse me.")
    except Failure as failure:
        refusal = str(failure)
    require("not_understood" in refusal and "not suitable" in refusal, f"a refused protocol gave {refusal}")
    print("ok its Receiver answers natural language in rounds, a task and a prose protocol, and refuses one")


def main():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    os.environ["NO_PROXY"] = "127.0.0.1"
    model = ThreadingHTTPServer(("127.0.0.1", 0), KeryxModel)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    flags = ["--listen", "127.0.0.1:0", "--public", "127.0.0.1:0", "--model", "scripted"]
    with workspace("agora") as folder:
        url = f"http://127.0.0.1:{model.server_port}"
        node = Node(Path(sys.argv[1]).resolve(), folder / "node", [*flags, "--model-url", url])
        try:
            node.start()
            their_sender(node, folder)
            their_receiver(node, folder)
        finally:
            node.kill()


if __name__ == "__main__":
    main()
