"""with_keryx.py TYPESCRIPT_SDK: both SDKs through two nodes. Calls to a typed skill, and durable sends."""

import asyncio
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Literal

import keryx
import rates

# Node compiles a function fully only after some thousands of calls. Both SDKs get these seconds first.
WARM_UP = 3.0


async def server(home: str) -> None:
    agent = keryx.Agent("echo", home=home, allow="anyone", start=False)

    @agent.skill
    async def echo(text: str) -> str:
        return text

    async with agent:
        await rates.ready(agent.did)


@contextmanager
def typescript(sdk: str, *arguments: str | Path) -> Iterator[subprocess.Popen[str]]:
    """It ends when its standard input closes."""
    command = ["node", Path(sdk, "build/bench/calls.js"), *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        yield child


def said(child: subprocess.Popen[str]) -> str:
    if not (line := child.stdout and child.stdout.readline()):
        raise SystemExit("a TypeScript program has ended")
    return line.strip()


async def round_of(caller: subprocess.Popen[str], in_flight: int, seconds: float) -> float:
    print(in_flight, seconds, file=caller.stdin, flush=True)
    return float(await asyncio.to_thread(said, caller))


async def main(sdk: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "host").mkdir()
        (folder / "host/keryx.toml").write_text("limits.mailbox_bytes_per_agent = 4_000_000_000")
        with (
            rates.node(folder / "host", "--serve", "mailbox") as host,
            rates.node(folder / "client", "--join", host),
        ):
            async with keryx.Agent(home=folder / "client", start=False) as client:
                await measure(client, folder, host, sdk)


async def measure(client: keryx.Agent, folder: Path, host: str, sdk: str) -> None:
    home = folder / "server"
    sent: list[str] = []

    async def call(_: int) -> bool:
        return bool(await client.call(to, "echo", {"text": (text := rates.text())}) == text)

    async def send(state: Literal["stored", "delivered"], _: int) -> bool:
        sent.append(text := rates.text())
        return (await client.send(to, text, wait=state)).state == state

    with rates.node(home, "--join", host), rates.role("server", home) as to:
        with (
            typescript(sdk, "server", home) as callee,
            typescript(sdk, "caller", folder / "client", said(callee)) as caller,
        ):
            rounds = {"keryx": partial(rates.run_round, call), "typescript": partial(round_of, caller)}
            for run in rounds.values():
                await run(32, WARM_UP)
            for in_flight in 32, 1:
                await rates.compare(in_flight, **rounds)
        await rates.measure(256, delivered=partial(send, "delivered"))
        if sorted(line["text"] for line in rates.keryx(home, "inbox", "--all")) != sorted(sent):
            raise SystemExit("the inbox does not hold what was sent")
    await rates.measure(256, stored=partial(send, "stored"))


rates.start(main, server)
