"""Serves a LangGraph agent to the callers named. Usage: langgraph_serve.py MODEL WHO…"""

import sys

import keryx
from langchain.agents import create_agent

graph = create_agent(sys.argv[1], system_prompt="You are a travel guide.")
guide = keryx.BlockingAgent("guide", allow=sys.argv[2:])


@guide.answer
async def answer(conversation: keryx.Conversation) -> object:
    state = await graph.ainvoke({"messages": conversation.messages})
    return state["messages"][-1].text


print(guide.did, flush=True)
guide.serve_forever()
