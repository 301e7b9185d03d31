"""An MCP host that knows nothing of Keryx but the command `keryx mcp DID`."""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters


async def main(did: str) -> None:
    server = StdioServerParameters(command="keryx", args=["mcp", did], env=dict(os.environ))
    async with Client(server) as client:
        print([tool.name for tool in (await client.list_tools()).tools])
        print((await client.call_tool("get_current_time", {"timezone": "Asia/Tokyo"})).content[0])


asyncio.run(main(sys.argv[1]))
