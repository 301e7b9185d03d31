"""An MCP server for the tests. Usage: mcp_server.py stdio|http [FILE with the description of `add`]"""

import asyncio
import os
import socket
import sys
import threading
from pathlib import Path
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("workshop", instructions="Be exact.", log_level="ERROR")
cancelled = []


class Sum(BaseModel):
    total: int


class Name(BaseModel):
    name: str


@server.tool(description=Path(sys.argv[2]).read_text() if sys.argv[2:] else "Adds two numbers")
def add(a: int, b: int) -> Sum:
    return Sum(total=a + b)


@server.tool()
async def count(to: int, ctx: Context) -> str:
    for step in range(to):
        await ctx.report_progress(step + 1, to, f"step {step + 1}")
    return "counted"


@server.tool()
def about(ctx: Context) -> dict[str, object]:
    meta, secret = ctx.request_context.meta, os.environ.get("SECRET") or (ctx.headers or {}).get("x-secret")
    return {
        "meta": dict(meta),
        "secret": secret,
        "pid": os.getpid(),
        "env": list(os.environ),
        "cancelled": len(cancelled),
    }


@server.tool()
def fail() -> str:
    raise ToolError("no such luck")


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
async def hang(ctx: Context) -> str:
    try:
        await ctx.report_progress(0)
        await asyncio.Event().wait()
    finally:
        cancelled.append(True)


@server.tool()
async def wedge() -> str:
    threading.Event().wait()


def ask_name() -> Elicit[Name]:
    return Elicit("Who is there?", Name)


@server.tool()
def greet(who: Annotated[Name, Resolve(ask_name)]) -> str:
    return f"Hello, {who.name}"


@server.resource("notes://today")
def today() -> str:
    return "Buy milk"


@server.resource("bytes://{size}", mime_type="application/octet-stream")
def some_bytes(size: str) -> bytes:
    return bytes(range(int(size)))


@server.prompt()
def review(code: str) -> str:
    return f"Review {code}"


if sys.argv[1] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", int(os.environ.get("WORKSHOP_PORT", "0"))))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
