"""A stdio MCP server with the habits that users have reported of real ones. Usage: odd_mcp_server.py FOLDER

It has a file in FOLDER for as long as it runs, and needs a moment to delete that.
"""

import json
import os
import random
import sys
import time
from pathlib import Path

FIELDS = list("abcdefgh")
SCHEMA = {"type": "object", "properties": {"unit": {"enum": random.sample(FIELDS, len(FIELDS))}}}
RESULTS = {
    "half-emoji": (b"", rb'"cut \ud83d"', b""),
    "latin1": (b"", b'"caf\xe9"', b""),
    "logs": (b"Working... ", b'"done"', b""),
    "nan": (b"", b'""', b', "structuredContent": {"mean": NaN}'),
    "shuffled": (b"", b'"done"', b""),
}
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in RESULTS]
TOOLS[-1]["inputSchema"] = SCHEMA | {"required": random.sample(FIELDS, len(FIELDS))}
HELLO = {
    "protocolVersion": "2025-06-18",
    "serverInfo": {"name": "odd", "version": "1"},
    "capabilities": {"tools": {}},
}

lock = Path(sys.argv[1], str(os.getpid()))
lock.touch()
for request in map(json.loads, sys.stdin):
    if "id" not in request:
        continue
    start = b'{"jsonrpc": "2.0", "id": %s, ' % json.dumps(request["id"]).encode()
    if request["method"] == "tools/call":
        before, text, more = RESULTS[request["params"]["name"]]
        line = before + start + b'"result": {"content": [{"type": "text", "text": %s}]%s}}' % (text, more)
    elif result := {"initialize": HELLO, "tools/list": {"tools": TOOLS}}.get(request["method"]):
        line = start + b'"result": %s}' % json.dumps(result).encode()
    else:
        line = start + b'"error": {"code": -32601, "message": "No such method"}}'
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()
time.sleep(0.2)
lock.unlink()
