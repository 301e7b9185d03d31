"""A group of ten in Keryx and in SLIM with MLS. In each, one Python program writes and nine read.

`held` ends when the sender has every member's receipt for every message, and the programs read afterwards.
`read` has them read meanwhile, and ends when all nine have. Either way, each checks that it got what was sent.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import keryx
import rates
import slim_bindings as slim
import slim_peer
from slim_peer import LONG, node

READERS = 9
# For each second of a round's nominal length. The readers must know the count beforehand.
MESSAGES = 1000
# Each side is judged by the one that suits it best.
IN_FLIGHT = (32, 256)
# SLIM's fastest settings here: a thread for each of its eleven processes, and no check of headers.
SLIM_THREADS = 1
SLIM_HEADERS_CHECKED_PERCENT = 0


@dataclass
class Side:
    send: Callable[[str], Awaitable[object]]
    """Returns once all the other members have the message."""
    readers: list[subprocess.Popen[str]]

    async def run(self, is_read_meanwhile: bool, in_flight: int, seconds: float) -> float:
        texts = [rates.text() for _ in range(int(MESSAGES * seconds))]
        left = iter(texts)

        async def work() -> None:
            for text in left:
                await self.send(text)

        started = time.perf_counter()
        reading = [self.read(texts)] if is_read_meanwhile else []
        await asyncio.gather(*reading, *(work() for _ in range(in_flight)))
        rate = len(texts) / (time.perf_counter() - started)
        if not is_read_meanwhile:
            await self.read(texts)
        return rate

    async def read(self, texts: list[str]) -> None:
        for reader in self.readers:
            print(len(texts), file=reader.stdin, flush=True)
        sums = await asyncio.to_thread(lambda: {int(rates.heard(reader, "read")) for reader in self.readers})
        if sums != {checksum(text.encode() for text in texts)}:
            raise SystemExit("a member did not get what was sent")


def checksum(messages: Iterable[bytes]) -> int:
    return sum(map(zlib.crc32, messages))


async def slim_reader(port: str, application: str) -> None:
    app, _ = await slim_peer.join(application, port, SLIM_THREADS)
    print("ready", flush=True)
    # Its blocking calls are faster than its async ones.
    session = app.listen_for_session(LONG)
    for count in sys.stdin:
        print("read", checksum(session.get_message(LONG).payload for _ in range(int(count))), flush=True)


async def keryx_reader(home: str) -> None:
    async with keryx.Agent(home=home, start=False) as agent:
        batches = agent.inbox_batches(max(IN_FLIGHT))
        print("ready", flush=True)
        while count := await asyncio.to_thread(sys.stdin.readline):
            texts: list[str] = []
            while len(texts) < int(count):
                texts += [message.text or "" for message in await anext(batches)]
            print("read", checksum(text.encode() for text in texts), flush=True)


def start_readers(stack: ExitStack, roles: list[tuple[object, ...]]) -> list[subprocess.Popen[str]]:
    readers = [stack.enter_context(rates.again(*role)) for role in roles]
    for reader in readers:
        rates.heard(reader, "ready")
    return readers


async def slim_side(stack: ExitStack) -> Side:
    port = stack.enter_context(rates.role("node", SLIM_THREADS))
    names = [f"reader-{number}" for number in range(READERS)]
    readers = start_readers(stack, [("slim_reader", port, name) for name in names])
    app, connection = await slim_peer.join("writer", port, SLIM_THREADS)
    # Once the application is collected, its session still sends but hears no receipts.
    stack.callback(app.id)
    # Or it would report the end of its node among the figures.
    stack.callback(slim.get_global_service().disconnect, connection)
    terms = slim_peer.terms(slim.SessionType.GROUP, SLIM_HEADERS_CHECKED_PERCENT)
    session = await app.create_session_and_wait_async(terms, slim_peer.name("group"))
    for name in map(slim_peer.name, names):
        await app.set_route_async(name, connection)
        await session.invite_and_wait_async(name)
    return Side(lambda text: session.publish(text.encode(), None, None).wait_async(), readers)


async def keryx_side(stack: ExitStack, folder: Path) -> Side:
    def start(home: Path, *flags: str) -> tuple[str, str]:
        """With default settings, but for staying on loopback. Gives its address and its DID."""
        run = [os.environ["KERYX_BIN"], "run", "--json", "--home", home, "--listen", "127.0.0.1:0", *flags]
        status = json.loads("{" + rates.heard(stack.enter_context(rates.process(*run)), "{"))
        return status["addresses"][0], status["agents"][0]["did"]

    async def until(holds: Callable[[], object]) -> None:
        async with asyncio.timeout(rates.PATIENCE):
            while not holds():
                await asyncio.sleep(0.1)

    def is_published(home: Path) -> bool:
        return bool(rates.keryx(home, "status")[0]["agents"][0]["published"])

    def is_whole(home: Path) -> bool:
        return len(rates.keryx(home, "group", "show", "bench")[0]["members"]) == 1 + READERS

    writer = folder / "writer"
    homes = [folder / f"reader-{number}" for number in range(READERS)]
    address, _ = start(writer)
    dids = [start(home, "--join", address)[1] for home in homes]
    for home in homes:
        await until(partial(is_published, home))
    rates.keryx(writer, "group", "create", "bench")
    rates.keryx(writer, "group", "add", "bench", *dids)
    for home in homes:
        await until(partial(rates.keryx, home, "group", "list"))
        rates.keryx(home, "group", "join", "bench")
    for home in [writer, *homes]:
        await until(partial(is_whole, home))
    readers = start_readers(stack, [("keryx_reader", home) for home in homes])
    agent = keryx.Agent(home=writer, start=False)
    await agent.open()
    group = await agent.group("bench")
    return Side(partial(group.send, wait="delivered"), readers)


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        sides = {"keryx": await keryx_side(stack, Path(folder)), "slim": await slim_side(stack)}
        for goal in "held", "read":
            rounds = {f"{name} {goal}": partial(side.run, goal == "read") for name, side in sides.items()}
            for in_flight in IN_FLIGHT:
                await rates.compare(in_flight, **rounds)


rates.start(main, node, slim_reader, keryx_reader)
