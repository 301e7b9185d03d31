"""Serves a pydantic-ai agent to the callers named. Usage: pydantic_ai_serve.py MODEL WHO…"""

import sys

import keryx
from pydantic_ai import Agent, ModelMessagesTypeAdapter

assistant = Agent(sys.argv[1], instructions="You are a travel guide.")
guide = keryx.BlockingAgent("guide", allow=sys.argv[2:])


@guide.answer
async def answer(text: str, conversation: keryx.Conversation) -> object:
    earlier = ModelMessagesTypeAdapter.validate_json(conversation.state or "[]")
    result = await assistant.run(text, message_history=earlier)
    conversation.state = result.all_messages_json().decode()
    return result.output


print(guide.did, flush=True)
guide.serve_forever()
