"""with_mcp.py MCP_PROXY: a tool call to a stdio server, directly, through mcp-proxy, and through two nodes."""

import os
import shlex
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import rates
from mcp import Client, StdioServerParameters
from mcp.server.mcpserver import MCPServer
from mcp.types import TextContent

SERVER = [sys.executable, str(Path(__file__).resolve()), "server"]


async def server() -> None:
    tools = MCPServer("echo", log_level="ERROR")

    @tools.tool(structured_output=False)
    async def echo(text: str) -> str:
        return text

    await tools.run_stdio_async()


def command(program: str, *arguments: str) -> StdioServerParameters:
    return StdioServerParameters(command=program, args=list(arguments))


async def caller(stack: AsyncExitStack, way: StdioServerParameters | str) -> rates.Operation:
    client = await stack.enter_async_context(Client(way))

    async def call(_: int) -> bool:
        text = rates.text()
        [part] = (await client.call_tool("echo", {"text": text})).content
        return isinstance(part, TextContent) and part.text == text

    return call


async def main(proxy: str) -> None:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        near, far = folder / "near", folder / "far"
        address = stack.enter_context(rates.node(far))
        stack.enter_context(rates.node(near, "--join", address))
        [agent] = rates.keryx(far, "agent", "add", "echo", "--allow", "anyone", "--mcp", shlex.join(SERVER))
        [connected] = rates.keryx(near, "connect", agent["did"], "--mcp")

        port = rates.free_port()
        stack.enter_context(rates.process(proxy, "--log-level", "ERROR", "--port", port, "--", *SERVER))
        await rates.listening(port)
        url = f"http://127.0.0.1:{port}/mcp"

        ways = {
            "mcp": command(*SERVER),
            "mcp by nodes": command(os.environ["KERYX_BIN"], "--home", str(near), "mcp", agent["did"]),
            "mcp by proxies": command(proxy, "--log-level", "ERROR", "--transport", "streamablehttp", url),
            "mcp url by nodes": connected["url"],
            "mcp url by proxy": url,
        }
        callers = {name: await caller(stack, way) for name, way in ways.items()}
        for in_flight in 32, 1:
            await rates.measure(in_flight, **callers)


rates.start(main, server)
