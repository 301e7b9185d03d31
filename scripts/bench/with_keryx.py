"""The SDK, through two nodes: calls to a typed skill, and durable sends."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Literal

import keryx
import rates


async def server(home: str) -> None:
    agent = keryx.Agent("echo", home=home, allow="anyone", start=False)

    @agent.skill
    async def echo(text: str) -> str:
        return text

    async with agent:
        await rates.ready(agent.did)


async def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "host").mkdir()
        (folder / "host/keryx.toml").write_text("limits.mailbox_bytes_per_agent = 4_000_000_000")
        with (
            rates.node(folder / "host", "--serve", "mailbox") as host,
            rates.node(folder / "client", "--join", host),
        ):
            async with keryx.Agent(home=folder / "client", start=False) as client:
                await measure(client, folder / "server", host)


async def measure(client: keryx.Agent, home: Path, host: str) -> None:
    sent: list[str] = []

    async def call(_: int) -> bool:
        return bool(await client.call(to, "echo", {"text": (text := rates.text())}) == text)

    async def send(state: Literal["stored", "delivered"], _: int) -> bool:
        sent.append(text := rates.text())
        return (await client.send(to, text, wait=state)).state == state

    with rates.node(home, "--join", host), rates.role("server", home) as to:
        for in_flight in 32, 1:
            await rates.measure(in_flight, keryx=call)
        await rates.measure(256, delivered=partial(send, "delivered"))
        if sorted(line["text"] for line in rates.keryx(home, "inbox", "--all")) != sorted(sent):
            raise SystemExit("the inbox does not hold what was sent")
    await rates.measure(256, stored=partial(send, "stored"))


rates.start(main, server)
