"""Gives a pydantic-ai agent another agent's skills. Usage: pydantic_ai_tools.py MODEL DID REQUEST"""

import sys

import keryx
from pydantic_ai import Agent

model, did, request = sys.argv[1:]
with keryx.BlockingAgent() as me:
    assistant = Agent(model, tools=me.tools(did))
    print(assistant.run_sync(request).output)
