"""uAgents: signed messages over plain HTTP, between two agents that know each other's address."""

import asyncio
import os
import socket
import sys
import tempfile
from typing import Any

import rates
import uagents
from uagents.registration import AgentRegistrationPolicy
from uagents.resolver import RulesBasedResolver
from uagents_core.identity import Identity

# The namespace is this program's own, so they are free.
PORTS = {"client": 8001, "server": 8002}


class Text(uagents.Model):
    text: str


async def nothing(*_: object, **__: object) -> None:
    return None


class Unregistered(AgentRegistrationPolicy):
    register = nothing


def address(name: str) -> str:
    return str(Identity.from_seed(name, 0).address)


def agent(name: str) -> Any:
    if [interface for _, interface in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("uAgents would contact outside services; run it in a network namespace")
    uagents.agent.get_almanac_contract = lambda *_, **__: None
    uagents.agent.update_agent_status = nothing
    uagents.asgi.HOST = "127.0.0.1"
    endpoints = {address(one): f"http://127.0.0.1:{port}/submit" for one, port in PORTS.items()}
    off = dict.fromkeys(
        ["enable_agent_inspector", "publish_agent_details", "report_events", "mark_inactive_on_shutdown"],
        False,
    )
    return uagents.Agent(
        name,
        seed=name,
        port=PORTS[name],
        endpoint=endpoints[address(name)],
        agentverse=f"http://127.0.0.1:{PORTS[name]}",
        resolve=RulesBasedResolver(endpoints),
        registration_policy=Unregistered(),
        handle_messages_concurrently=True,
        log_level="ERROR",
        loop=asyncio.get_running_loop(),
        **off,
    )


async def server() -> None:
    async def echo(context: uagents.Context, sender: str, message: Text) -> None:
        await context.send(sender, message)

    own = agent("server")
    own.on_message(Text)(echo)
    running = asyncio.create_task(own.run_async())
    await rates.listening(PORTS["server"])
    await rates.ready()
    running.cancel()


async def main() -> None:
    # A new context has a session of its own, by which the reply finds its request.
    async def call(_: int) -> bool:
        text = rates.text()
        reply, _status = await own._build_context().send_and_receive(to, Text(text=text), Text)
        return bool(reply and reply.text == text)

    sys.argv[0] = os.path.abspath(sys.argv[0])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        own, to = agent("client"), address("server")
        running = asyncio.create_task(own.run_async())
        with rates.role("server"):
            await rates.listening(PORTS["client"])
            for in_flight in 32, 1:
                await rates.measure(in_flight, uagents=call)
        running.cancel()


rates.start(main, server)
