"""Gives a LangGraph agent another agent's skills. Usage: langgraph_tools.py MODEL DID REQUEST"""

import asyncio
import sys

import keryx
from langchain.agents import create_agent


async def main(model: str, did: str, request: str) -> None:
    async with keryx.Agent() as me:
        graph = create_agent(model, tools=await me.tools(did))
        state = await graph.ainvoke({"messages": [request]})
        print(state["messages"][-1].text)


asyncio.run(main(*sys.argv[1:]))
