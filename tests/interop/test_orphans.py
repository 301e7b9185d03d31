"""An MCP server that is a command ends with its node, however that ends."""

import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

import pytest
from harness import until
from network import PATIENCE, Member

slow = pytest.mark.skipif(
    "KERYX_SLOW" not in os.environ, reason="it waits for timers; set KERYX_SLOW to run it"
)

# Like a server with a timer running, it outlasts its input. It also has a child, and both ignore SIGTERM.
SERVER = """
import json, os, signal, subprocess, sys

signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "300"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "pids", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [], "structuredContent": {"pids": [os.getpid(), child.pid]}},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = RESULTS.get(request["method"])
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
child.wait()
"""


@slow
@pytest.mark.parametrize("end", [Member.kill, Member.stop])
def test_a_server_and_its_child_end_with_the_node(
    node: Callable[..., Member], tmp_path: Path, end: Callable[[Member], None]
) -> None:
    lone = node("lone", "--listen", "none")
    (tmp_path / "server.py").write_text(SERVER)
    command = shlex.join([sys.executable, str(tmp_path / "server.py")])
    did = lone.one("agent", "add", "shop", "--allow", "anyone", "--mcp", command)["did"]
    folders = [Path(f"/proc/{pid}/cwd") for pid in lone.one("call", did, "pids", "{}")["result"]["pids"]]
    assert [folder.exists() for folder in folders] == [True, True]
    end(lone)
    until("them to end", lambda: not any(folder.exists() for folder in folders), PATIENCE, 0.1)
