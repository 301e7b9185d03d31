"""a2a-sdk's client and server over plain HTTP, and the same two through two nodes."""

import asyncio
import os
import tempfile
from pathlib import Path

# Its tracing is on unless it is told otherwise before it is imported.
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"

import httpx
import rates
import uvicorn
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from starlette.applications import Starlette

WORKERS = 32


class Echo(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        await event_queue.enqueue_event(new_text_message(context.get_user_input()))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise NotImplementedError


async def server() -> None:
    port = rates.free_port()
    url = f"http://127.0.0.1:{port}/"
    card = types.AgentCard(name="echo", description="Returns its request", version="1")
    card.supported_interfaces.add(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
    card.skills.add(id="echo", name="echo", description=card.description, tags=["echo"])
    card.capabilities.streaming = False
    card.default_input_modes.append("text/plain")
    card.default_output_modes.append("text/plain")
    handler = DefaultRequestHandler(Echo(), InMemoryTaskStore(), card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
    settings = uvicorn.Config(app, port=port, log_level="error", timeout_keep_alive=rates.PATIENCE)
    serving = asyncio.create_task(uvicorn.Server(settings).serve())
    await rates.listening(port)
    await rates.ready(url)
    serving.cancel()


async def caller(url: str) -> rates.Operation:
    # A client for each worker: one pool with 32 connections is slower.
    tls = httpx.create_ssl_context()
    ways = [httpx.AsyncClient(verify=tls, trust_env=False, timeout=rates.PATIENCE) for _ in range(WORKERS)]
    clients = [await create_client(url, ClientConfig(streaming=False, httpx_client=way)) for way in ways]

    async def call(worker: int) -> bool:
        text = rates.text()
        request = types.SendMessageRequest(message=new_text_message(text, role=types.Role.ROLE_USER))
        return [one.message.parts[0].text async for one in clients[worker].send_message(request)] == [text]

    return call


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder, rates.role("server") as url:
        near, far = Path(folder, "near"), Path(folder, "far")
        with rates.node(far) as address, rates.node(near, "--join", address):
            did = rates.keryx(far, "agent", "add", "echo", "--allow", "anyone", "--a2a", url)[0]["did"]
            direct, bridged = (
                await caller(url),
                await caller(rates.keryx(near, "connect", did, "--a2a")[0]["url"]),
            )
            for in_flight in WORKERS, 1:
                await rates.measure(in_flight, a2a=direct, bridged=bridged)


rates.start(main, server)
