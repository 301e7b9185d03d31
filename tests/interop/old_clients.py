"""Clients on SDKs from before MCP 2026-07-28 and A2A 1.0. Usage: old_clients.py mcp|a2a|a2a-push URL [WEBHOOK]"""

import asyncio
import sys

from a2a.client import ClientConfig, ClientFactory, create_text_message_object
from a2a.types import GetTaskPushNotificationConfigParams, PushNotificationConfig, TaskPushNotificationConfig
from mcp import ClientSession
from mcp.client.streamable_http import streamablehttp_client


async def mcp(url):
    async with streamablehttp_client(url) as (reader, writer, _), ClientSession(reader, writer) as session:
        await session.initialize()
        print((await session.call_tool("add", {"a": 2, "b": 3})).structuredContent["total"])


async def a2a(url):
    for transport in ["JSONRPC", "HTTP+JSON"]:
        for streaming in [False, True]:
            config = ClientConfig(streaming=streaming, supported_transports=[transport])
            client = await ClientFactory.connect(url, config)
            *_, (task, _) = [
                event async for event in client.send_message(create_text_message_object(content="hi"))
            ]
            print(task.status.state.value, *(part.root.text for part in task.artifacts[0].parts))


async def a2a_push(url: str, webhook: str) -> None:
    for transport in ["JSONRPC", "HTTP+JSON"]:
        sent = PushNotificationConfig(url=f"{webhook}/{transport}")
        config = ClientConfig(
            streaming=False, supported_transports=[transport], push_notification_configs=[sent]
        )
        client = await ClientFactory.connect(url, config)
        for text in ["book", "hi"]:
            [(task, _)] = [
                event async for event in client.send_message(create_text_message_object(content=text))
            ]
        later = PushNotificationConfig(id="later", url=f"{sent.url}/later")
        await client.set_task_callback(
            TaskPushNotificationConfig(task_id=task.id, push_notification_config=later)
        )
        naming = GetTaskPushNotificationConfigParams(id=task.id, push_notification_config_id="later")
        print((await client.get_task_callback(naming)).push_notification_config.url)


asyncio.run({"mcp": mcp, "a2a": a2a, "a2a-push": a2a_push}[sys.argv[1]](*sys.argv[2:]))
