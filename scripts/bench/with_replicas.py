"""An agent on three nodes, each with a Python worker, under steady load: scaling, a rolling restart, and kill -9."""

import asyncio
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import keryx
import rates

CALLS = 100_000
IN_FLIGHT = 32
# The skill that is limited by its own concurrency.
SLOTS, SLOT_TIME = 4, 0.05
# How long the load goes on before and after a kill.
AROUND_KILL = 4.0

_numbers = itertools.count()


async def worker(home: str) -> None:
    agent = keryx.Agent("shop", home=home, allow="anyone", start=False)
    runs = os.open(Path(home).with_suffix(".runs"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    @agent.skill
    async def once(number: int) -> int:
        os.write(runs, b"%d\n" % number)
        return number

    @agent.skill(idempotent=True)
    async def again(number: int) -> int:
        return number

    @agent.skill(concurrency=SLOTS)
    async def slow(number: int) -> int:
        await asyncio.sleep(SLOT_TIME)
        return number

    await agent.open()
    print("ready", agent.did, flush=True)
    await agent.serve_forever()


class Server:
    """A node at default settings, and its worker."""

    def __init__(self, stack: ExitStack, home: Path, host: str) -> None:
        self.stack, self.home, self.host = stack, home, host
        self.start_node()

    def start_node(self) -> None:
        run = ["run", "--json", "--home", self.home, "--listen", "127.0.0.1:0", "--join", self.host]
        self.node = self.stack.enter_context(rates.process(os.environ["KERYX_BIN"], *run))
        rates.heard(self.node, "{")

    def start_worker(self) -> str:
        self.worker = self.stack.enter_context(rates.again("worker", self.home))
        return rates.heard(self.worker, "ready")

    def await_ready(self) -> None:
        """What a readiness probe waits for."""
        deadline = time.monotonic() + rates.PATIENCE
        while not (
            (agent := rates.keryx(self.home, "agent", "show", "shop")[0])["published"] and agent["programs"]
        ):
            if time.monotonic() > deadline:
                raise SystemExit(f"{self.home.name} did not become ready")
            time.sleep(0.05)

    def restart_worker(self) -> None:
        stop(self.worker)
        self.start_worker()
        self.await_ready()

    def restart_node(self) -> None:
        stop(self.node)
        self.start_node()
        self.await_ready()


def stop(process: subprocess.Popen[str]) -> None:
    process.terminate()
    process.wait(rates.PATIENCE)


@dataclass
class Tally:
    """What became of the calls of one load."""

    answered: int = 0
    failed: Counter[tuple[str, str]] = field(default_factory=Counter)
    longest: float = 0

    def failures(self, skill: str) -> int:
        return sum(count for (name, _), count in self.failed.items() if name == skill)


@asynccontextmanager
async def load(client: keryx.Agent, to: str, skills: list[str]) -> AsyncIterator[Tally]:
    tally, is_over = Tally(), False

    async def work(skill: str) -> None:
        while not is_over:
            number, started = next(_numbers), time.perf_counter()
            try:
                if await client.call(to, skill, {"number": number}) != number:
                    raise SystemExit("a reply differs from its request")
                tally.answered += 1
            except keryx.KeryxError as error:
                tally.failed[skill, str(error)] += 1
            tally.longest = max(tally.longest, time.perf_counter() - started)

    working = asyncio.gather(*map(work, itertools.islice(itertools.cycle(skills), IN_FLIGHT)))
    try:
        yield tally
    finally:
        is_over = True
        await working
    for (skill, error), count in tally.failed.items():
        print(f"{count} calls of {skill} failed: {error}", file=sys.stderr)


async def until(holds: Callable[[], bool]) -> None:
    async with asyncio.timeout(10 * rates.PATIENCE):
        while not holds():
            await asyncio.sleep(0.01)


async def limited(client: keryx.Agent, to: str) -> float:
    async def call(number: int) -> bool:
        return bool(await client.call(to, "slow", {"number": number}) == number)

    # The caller learns of new replicas in the first round.
    await rates.run_round(call, IN_FLIGHT, 4)
    return await rates.run_round(call, IN_FLIGHT, 10)


async def rolling_restart(client: keryx.Agent, to: str, servers: list[Server]) -> Tally:
    steps = [step for server in servers for step in (server.restart_worker, server.restart_node)]
    async with load(client, to, ["once", "again"]) as tally:

        async def reach(count: int) -> None:
            await until(lambda: tally.answered + tally.failed.total() >= count)

        for number, step in enumerate(steps, 1):
            await reach(number * CALLS // (len(steps) + 1))
            await asyncio.to_thread(step)
        await reach(CALLS)
    return tally


async def kill(client: keryx.Agent, to: str, process: subprocess.Popen[str]) -> Tally:
    async with load(client, to, ["once", "again"]) as tally:
        await asyncio.sleep(AROUND_KILL)
        process.kill()
        await asyncio.sleep(AROUND_KILL)
    return tally


async def measure(client: keryx.Agent, stack: ExitStack, folder: Path, host: str) -> dict[str, float]:
    servers = [Server(stack, folder / name, host) for name in ("home", "second", "third")]
    to = servers[0].start_worker()
    servers[0].await_ready()
    figures = {"one": await limited(client, to)}
    for server in servers[1:]:
        file = str(server.home.with_suffix(".replica"))
        rates.keryx(servers[0].home, "agent", "replicate", "shop", file)
        rates.keryx(server.home, "agent", "import", file)
        server.start_worker()
        server.await_ready()
    figures["three"] = await limited(client, to)

    rolled = await rolling_restart(client, to, servers)
    figures |= {
        "rolling calls": rolled.answered + rolled.failed.total(),
        "rolling failed": rolled.failed.total(),
    }

    kills = []
    for server in servers[:2]:
        kills.append(await kill(client, to, server.worker))
        server.start_worker()
        kills.append(await kill(client, to, server.node))
        server.start_node()
        server.await_ready()
    runs = Counter(line for path in folder.glob("*.runs") for line in path.read_text().split())
    return figures | {
        "killed calls": sum(tally.answered + tally.failed.total() for tally in kills),
        "idempotent failed": sum(tally.failures("again") for tally in kills),
        "others failed": sum(tally.failures("once") for tally in kills),
        "ran twice": sum(count > 1 for count in runs.values()),
        "longest": max(tally.longest for tally in kills),
    }


async def main() -> None:
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        host = stack.enter_context(rates.node(folder / "host", "--serve", "mailbox"))
        caller = Server(stack, folder / "caller", host)
        async with keryx.Agent(home=caller.home, start=False) as client:
            print(json.dumps(await measure(client, stack, folder, host)), flush=True)


rates.start(main, worker)
