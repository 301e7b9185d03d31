"""A tool call from MCP's own client to a stdio server: directly, through mcp-proxy, and through two nodes."""

import os
import shlex
import sys
import tempfile
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import Any

import rates
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.fastmcp import FastMCP

SERVER = [sys.executable, str(Path(__file__).resolve()), "server"]
PROXY = str(Path(sys.executable).with_name("mcp-proxy"))


async def server() -> None:
    tools = FastMCP("echo", log_level="ERROR")

    @tools.tool(structured_output=False)
    async def echo(text: str) -> str:
        return text

    await tools.run_stdio_async()


def command(program: str, *arguments: str) -> Any:
    return stdio_client(StdioServerParameters(command=program, args=list(arguments)))


async def caller(stack: AsyncExitStack, way: AbstractAsyncContextManager[Any]) -> rates.Operation:
    reader, writer, *_ = await stack.enter_async_context(way)
    session = await stack.enter_async_context(ClientSession(reader, writer))
    await session.initialize()

    async def call(_: int) -> bool:
        text = rates.text()
        return [part.text for part in (await session.call_tool("echo", {"text": text})).content] == [text]

    return call


async def main() -> None:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        near, far = folder / "near", folder / "far"
        address = stack.enter_context(rates.node(far))
        stack.enter_context(rates.node(near, "--join", address))
        [agent] = rates.keryx(far, "agent", "add", "echo", "--allow", "anyone", "--mcp", shlex.join(SERVER))
        [connected] = rates.keryx(near, "connect", agent["did"], "--mcp")

        port = rates.free_port()
        stack.enter_context(rates.process(PROXY, "--log-level", "ERROR", "--port", port, "--", *SERVER))
        await rates.listening(port)
        url = f"http://127.0.0.1:{port}/mcp"

        ways = {
            "mcp": command(*SERVER),
            "mcp by nodes": command(os.environ["KERYX_BIN"], "--home", str(near), "mcp", agent["did"]),
            "mcp by proxies": command(PROXY, "--log-level", "ERROR", "--transport", "streamablehttp", url),
            "mcp url by nodes": streamable_http_client(connected["url"]),
            "mcp url by proxy": streamable_http_client(url),
        }
        callers = {name: await caller(stack, way) for name, way in ways.items()}
        for in_flight in 32, 1:
            await rates.measure(in_flight, **callers)


rates.start(main, server)
