"""A server on fasta2a, which answers every send with an unfinished task. It prints its URL.

It runs on releases that speak A2A 1.0, and on those that speak 0.3.
"""

import socket
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

import uvicorn
from fasta2a import FastA2A, Worker
from fasta2a.broker import InMemoryBroker
from fasta2a.storage import InMemoryStorage

IS_OLD = version("fasta2a").startswith("0.")


def kind(name: str) -> dict[str, str]:
    return {"kind": name} if IS_OLD else {}


class Shouter(Worker):
    async def run_task(self, params: Any) -> None:
        text = params["message"]["parts"][0]["text"]
        await self.storage.update_task(params["id"], "working")
        if text == "fail":
            raise ValueError(text)
        if text == "book":
            parts = [{"text": "Where to?", **kind("text")}]
            question = {"role": "agent", "message_id": uuid.uuid4().hex, "parts": parts, **kind("message")}
            await self.storage.update_task(params["id"], "input-required", new_messages=[question])
        else:
            artifact = {"artifact_id": "shout", "parts": [{"text": text.upper(), **kind("text")}]}
            await self.storage.update_task(params["id"], "completed", new_artifacts=[artifact])

    async def cancel_task(self, params: Any) -> None:
        await self.storage.update_task(params["id"], "canceled")

    def build_message_history(self, history: list[Any]) -> list[Any]:
        return history

    def build_artifacts(self, result: Any) -> list[Any]:
        return [result]


@asynccontextmanager
async def lifespan(app: FastA2A) -> AsyncIterator[None]:
    async with app.task_manager, Shouter(broker, storage).run():
        yield


broker = InMemoryBroker()
storage = InMemoryStorage()
listener = socket.create_server(("127.0.0.1", 0))
skill = {
    "id": "shout",
    "name": "Shout",
    "description": "Writes a text in capitals",
    "tags": [],
    "input_modes": ["text/plain"],
    "output_modes": ["text/plain"],
}
app = FastA2A(storage=storage, broker=broker, skills=[skill], lifespan=lifespan)
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
