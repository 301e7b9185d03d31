"""An agent that behaves as A2A's conformance suite asks. Usage: conformant_agent.py full|rest|bare

The start of a message's id picks the behaviour. `full` streams, pushes and has an extended card, over JSON-RPC and
HTTP+JSON. `rest` offers HTTP+JSON alone, and declares an extended card that it does not have. `bare` has
neither streams nor that card, takes any media type, and requires an extension.
"""

import asyncio
import socket
import sys

import httpx
import uvicorn
from a2a.helpers import (
    new_data_part,
    new_message,
    new_raw_part,
    new_task_from_user_message,
    new_text_part,
    new_url_part,
)
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCapabilities, AgentCard, AgentExtension, AgentInterface, AgentSkill
from a2a.utils.errors import ExtensionSupportRequiredError
from starlette.applications import Starlette

EXTENSION = "urn:a2a:tck:required-extension"
# The first that fits is taken.
ARTIFACTS = {
    "artifact-text": new_text_part("Generated text content"),
    "artifact-file-url": new_url_part("https://files.example/output.txt", "text/plain", "output.txt"),
    "artifact-file": new_raw_part(b"bytes", "text/plain", "output.txt"),
    "artifact-data": new_data_part({"key": "value", "count": 42}),
    "stream": new_text_part("Streamed"),
}


class Executor(AgentExecutor):
    async def execute(self, context, queue):
        asks = context.message.message_id.removeprefix("tck-").startswith
        if profile == "bare" and EXTENSION not in context.requested_extensions:
            raise ExtensionSupportRequiredError
        if asks("message-response"):
            reply = new_message([new_text_part("Direct message response")], context_id=context.context_id)
            return await queue.enqueue_event(reply)
        if not context.current_task:
            await queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(queue, context.task_id, (context.current_task or context).context_id)
        if asks("input-required"):
            return await task.requires_input()
        if asks("auth-required"):
            return await task.requires_auth()
        await task.start_work()
        if asks("delayed-complete"):
            # A caller that does not wait must find the task unfinished, however slow the machine is.
            await asyncio.sleep(600 if context.configuration.return_immediately else 0.1)
        if part := next((part for name, part in ARTIFACTS.items() if asks(name)), None):
            await task.add_artifact([part])
        return await task.complete(task.new_agent_message([new_text_part("Done")]))

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


profile = sys.argv[1]
listener = socket.create_server(("127.0.0.1", 0))
# Or each answer on a kept connection waits for a delayed ACK.
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
url = f"http://127.0.0.1:{listener.getsockname()[1]}"
interfaces = [
    AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0"),
    AgentInterface(url=f"{url}/rest", protocol_binding="HTTP+JSON", protocol_version="1.0"),
]
card = AgentCard(
    name="Conformant",
    description="Does what a message's id asks",
    version="1.0",
    supported_interfaces=interfaces[1:] if profile == "rest" else interfaces,
    capabilities=AgentCapabilities(extensions=[AgentExtension(uri=EXTENSION, required=True)])
    if profile == "bare"
    else AgentCapabilities(streaming=True, extended_agent_card=True, push_notifications=profile == "full"),
    default_input_modes=["*/*" if profile == "bare" else "text/plain"],
    default_output_modes=["text/plain"],
    skills=[AgentSkill(id="obey", name="Obey", description="Plays a scenario", tags=["conformance"])],
)
webhooks = InMemoryPushNotificationConfigStore()
handler = DefaultRequestHandler(
    Executor(),
    InMemoryTaskStore(),
    card,
    push_config_store=webhooks,
    push_sender=BasePushNotificationSender(httpx.AsyncClient(), webhooks),
    extended_agent_card=card if profile == "full" else None,
    validate_input_modes=profile != "bare",
)
routes = [
    *create_agent_card_routes(card, cache_control="max-age=60"),
    *([] if profile == "rest" else create_jsonrpc_routes(handler, "/")),
    *create_rest_routes(handler, path_prefix="/rest"),
]
print(url, flush=True)
uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="error")).run([listener])
