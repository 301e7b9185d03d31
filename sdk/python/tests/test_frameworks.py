"""examples/frameworks, with the real frameworks and a scripted model on loopback."""

import json
import os
import subprocess
import threading
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Annotated

import keryx
import pytest
from harness import end
from pydantic import BaseModel, Field

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples/frameworks"
MODELS = {"pydantic_ai": "openai-chat:scripted", "langgraph": "openai:scripted"}
BOOKING = {"from_": "2027-01-02", "guest": {"name": "Zoë", "age": 30}, "config_": "quiet"}

slow = pytest.mark.skipif(
    "KERYX_SLOW" not in os.environ, reason="it installs two frameworks; set KERYX_SLOW to run it"
)


class Guest(BaseModel):
    name: str
    age: int = Field(ge=0)


class Model(BaseHTTPRequestHandler):
    """Given tools, it calls them and repeats their results. Otherwise it repeats the conversation."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append(asked)
        said = [one for one in asked["messages"] if one["role"] not in ("system", "developer")]
        message = {"role": "assistant", "content": None}
        if not asked.get("tools"):
            message["content"] = "+".join(f"{one['role']}:{one['content']}" for one in said)
        elif results := [one["content"] for one in said if one["role"] == "tool"]:
            message["content"] = " / ".join(results)
        else:
            message["tool_calls"] = [
                {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
                for name, given in [("book_room", BOOKING), ("motto", {})]
            ]
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": "stop" if message["content"] else "tool_calls",
        }
        reply = {
            "id": "1",
            "object": "chat.completion",
            "created": 1,
            "model": "scripted",
            "choices": [choice],
        }
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def example(model, alice):
    """Starts one on alice's node."""
    packages = (EXAMPLES / "requirements.txt").read_text().split()
    programs = subprocess.check_output([ROOT / "scripts/venv.sh", "frameworks", *packages], text=True).strip()
    env = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(ROOT / "sdk/python/src"),
        "PYTHONDONTWRITEBYTECODE": "1",
        "KERYX_HOME": str(alice.home),
        "OPENAI_BASE_URL": f"http://127.0.0.1:{model.server_port}/v1",
        "OPENAI_API_KEY": "scripted",
    }
    started = []

    def start(framework, way, *arguments):
        command = [f"{programs}/python", EXAMPLES / f"{framework}_{way}.py", MODELS[framework], *arguments]
        started.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        end(process)


def test_each_example_is_under_twenty_lines():
    lengths = [
        len([line for line in path.read_text().splitlines() if line]) for path in EXAMPLES.glob("*.py")
    ]
    assert len(lengths) == 4 and max(lengths) < 20


@slow
@pytest.mark.parametrize("framework", MODELS)
def test_a_frameworks_agent_is_served_with_a_conversation_for_each_caller(framework, example, bob):
    with keryx.BlockingAgent("ann", home=bob.home) as ann, keryx.BlockingAgent("ben", home=bob.home) as ben:
        did = example(framework, "serve", ann.did, ben.did).stdout.readline().strip()
        first = ann.ask(did, "Oslo")
        assert (first.result, ben.ask(did, "Rome").result) == ("user:Oslo", "user:Rome")
        assert bob.fails("ask", did, "Tunis")["code"] == "refused"
        again = ann.ask(did, "When?", conversation=first.conversation)
        assert again.result == "user:Oslo+assistant:user:Oslo+user:When?"


@slow
@pytest.mark.parametrize("framework", MODELS)
def test_a_frameworks_agent_calls_skills_as_its_tools(framework, example, model, alice, bob):
    hotel = keryx.BlockingAgent("hotel", home=bob.home, allow=alice.did)

    @hotel.skill(name="book-room")
    def book(
        start: Annotated[date, Field(alias="from", description="The first night")],
        guest: Guest,
        config: str,
        nights: Annotated[int, Field(le=30)] = 1,
        notes: list[str] = Field(default_factory=list),  # noqa: B008
    ) -> str:
        """Books a room."""
        return f"{guest.name} {start:%d.%m.} {config} {nights} {notes}"

    hotel.skill(name="motto")(lambda: "Sleep well")
    with hotel:
        process = example(framework, "tools", hotel.did, "Book a room")
        assert (process.stdout.read(), process.wait()) == ("Zoë 02.01. quiet 1 [] / Sleep well\n", 0)
    tool = model.asked[0]["tools"][0]["function"]
    fields = tool["parameters"]["properties"]
    assert (tool["name"], tool["description"]) == ("book_room", "Books a room.")
    assert sorted(tool["parameters"]["required"]) == ["config_", "from_", "guest"]
    assert (fields["from_"]["description"], fields["from_"]["format"]) == ("The first night", "date")
    assert fields["nights"]["maximum"] == 30
    assert '"age": {"minimum": 0' in json.dumps(tool["parameters"], sort_keys=True)
