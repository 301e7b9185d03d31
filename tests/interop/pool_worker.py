"""A worker for test_workers.py: pool_worker.py HOME AGENT FORM. A call ends once the file that it names exists."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import keryx

# A shell that runs the tests in the background has them ignore SIGINT, and their children inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

home, name, form = sys.argv[1:]
agent = (keryx.Agent if form == "async" else keryx.BlockingAgent)(
    name, home=home, start=False, allow="anyone"
)


def hold(until: str) -> int:
    if not Path(until).exists():
        os.write(1, b"started\n")
    while not Path(until).exists():
        time.sleep(0.01)
    return os.getpid()


agent.skill(name="once")(hold)
agent.skill(name="again", idempotent=True)(hold)


@agent.skill
def pid() -> int:
    return os.getpid()


@agent.skill(idempotent=True)
async def block(until: str) -> int:
    return hold(until)


@agent.skill(idempotent=True)
def crash() -> None:
    os._exit(1)


@agent.skill(idempotent=True)
def pieces(until: str) -> Iterator[int]:
    yield os.getpid()
    yield hold(until)


@agent.on_message
def handle(message: keryx.Message) -> str:
    return str(hold(message.text))


async def serve(agent: keryx.Agent) -> None:
    await agent.open()
    print("ready", flush=True)
    await agent.serve_forever()


if isinstance(agent, keryx.Agent):
    asyncio.run(serve(agent))
elif form == "own-handler":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    with agent:
        print("ready", flush=True)
        agent.serve_forever()
else:
    agent.open()
    print("ready", flush=True)
    agent.serve_forever()
