"""An A2A server for the tests. Its card offers one dialect. Usage: a2a_server.py BINDING VERSION [PORT]"""

import asyncio
import socket
import sys

import uvicorn
from a2a.helpers import new_data_part, new_message, new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from a2a.utils.errors import ContentTypeNotSupportedError
from starlette.applications import Starlette

runs, contexts, webhooks = [], [], []


class Executor(AgentExecutor):
    async def execute(self, context, queue):
        word, message = context.get_user_input().split()[0], context.message
        if word == "refuse":
            raise ContentTypeNotSupportedError("only the finest")
        if word == "about":
            headers = context.call_context.state["headers"]
            about = {"caller": headers.get("keryx-caller"), "secret": headers.get("x-secret"), "runs": runs}
            return await queue.enqueue_event(
                new_message(
                    [new_data_part(about | {"contexts": contexts, "webhooks": webhooks})],
                    context_id="of-about",
                )
            )
        runs.append(message.message_id)
        contexts.append(context.context_id)
        if context.configuration and context.configuration.task_push_notification_config.url:
            webhooks.append(context.configuration.task_push_notification_config.url)
        if not context.current_task:
            await queue.enqueue_event(new_task_from_user_message(message))
        task = TaskUpdater(queue, context.task_id, (context.current_task or context).context_id)
        if word == "book":
            return await task.requires_input(task.new_agent_message([new_text_part("Where to?")]))
        await task.start_work()
        if word == "hang":
            await asyncio.Event().wait()
        await task.add_artifact(list(message.parts), "echo", "The echo", {"of": message.message_id})
        await task.add_artifact([new_text_part("!")], "echo", append=True, last_chunk=True)
        return await task.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


binding, version, port = [*sys.argv[1:], "0"][:3]
listener = socket.create_server(("127.0.0.1", int(port)))
# Cards often name an address that is not the server's.
interface = AgentInterface(
    url=f"http://localhost:1/{binding[0]}", protocol_binding=binding, protocol_version=version
)
card = AgentCard(
    name="Echo",
    description="Repeats what it hears",
    version="2.1",
    supported_interfaces=[interface],
    capabilities=AgentCapabilities(streaming=True),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[AgentSkill(id="echo", name="Echo", description="Returns a message", tags=["parrot"])],
)
handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), card)
routes = [
    *create_agent_card_routes(card),
    *create_jsonrpc_routes(handler, "/J", enable_v0_3_compat=True),
    *create_rest_routes(handler, enable_v0_3_compat=True, path_prefix="/H"),
]
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="error")).run([listener])
