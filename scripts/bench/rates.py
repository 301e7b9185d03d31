"""What the programs here share: one closed loop, one event loop, and processes that end with them."""

import asyncio
import itertools
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import uvloop

_numbers = itertools.count()
ROUNDS = 3
ROUND = 1.0
PATIENCE = 60

Operation = Callable[[int], Awaitable[bool]]
"""It is given its worker's number, and says whether the reply was right."""
Round = Callable[[int, float], Awaitable[float]]
"""It is given the number in flight and the seconds, and gives the rate."""


def text() -> str:
    """1 KiB that no other request has."""
    return f"{next(_numbers):k>1024}"


async def measure(in_flight: int, **operations: Operation) -> None:
    """Prints the median rate of each. Several take their rounds in turn."""
    await compare(in_flight, **{name: partial(run_round, each) for name, each in operations.items()})


async def compare(in_flight: int, **rounds: Round) -> None:
    """The same, for rounds that may run in another process."""
    rates: dict[str, list[float]] = {name: [] for name in rounds}
    # The first, short round only warms up.
    for seconds in [ROUND / 4] + ROUNDS * [ROUND]:
        for name, run in rounds.items():
            rates[name].append(await asyncio.wait_for(run(in_flight, seconds), PATIENCE))
    print(
        json.dumps({f"{name} {in_flight}": statistics.median(each[1:]) for name, each in rates.items()}),
        flush=True,
    )


async def run_round(operation: Operation, in_flight: int, seconds: float) -> float:
    started = time.perf_counter()

    async def work(worker: int) -> int:
        count = 0
        while time.perf_counter() < started + seconds:
            if not await operation(worker):
                raise SystemExit("a reply differs from its request")
            count += 1
        return count

    return sum(await asyncio.gather(*map(work, range(in_flight)))) / (time.perf_counter() - started)


@contextmanager
def process(*command: object) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        [*map(str, command)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def again(*arguments: object) -> AbstractContextManager[subprocess.Popen[str]]:
    """This program again, in another role."""
    return process(sys.executable, Path(sys.argv[0]).resolve(), *arguments)


def heard(child: subprocess.Popen[str], word: str) -> str:
    """The rest of its next line that starts with this word."""
    said = next((line for line in child.stdout or () if line.startswith(word)), None)
    if said is None:
        raise SystemExit(f"{child.args!r} ended before it said {word!r}")
    return said.removeprefix(word).strip()


@contextmanager
def role(*arguments: object) -> Iterator[str]:
    """Runs a role, and gives what that says once it is ready."""
    with again(*arguments) as child:
        yield heard(child, "ready")


async def ready(word: str = "") -> None:
    """Says so, and waits to be ended. If the benchmark is killed, it ends by itself in a few minutes."""
    print("ready", word, flush=True)
    await asyncio.sleep(5 * PATIENCE)


@contextmanager
def node(home: Path, *flags: str) -> Iterator[str]:
    """Runs a node on TCP, as the peers are, and gives its address."""
    listen = "/ip4/127.0.0.1/tcp/0"
    run = [os.environ["KERYX_BIN"], "run", "--json", "--home", home, "--listen", listen, *flags]
    with process(*run) as child:
        yield json.loads(next(child.stdout or iter(["{}"])))["addresses"][0]


def keryx(home: Path, *arguments: str) -> list[Any]:
    output = subprocess.check_output([os.environ["KERYX_BIN"], "--json", "--home", home, *arguments])
    return [json.loads(line) for line in output.splitlines()]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


async def listening(port: int) -> None:
    async with asyncio.timeout(PATIENCE):
        while True:
            try:
                (await asyncio.open_connection("127.0.0.1", port))[1].close()
                return
            except OSError:
                await asyncio.sleep(0.05)


def start(
    main: Callable[..., Coroutine[Any, Any, None]], *roles: Callable[..., Coroutine[Any, Any, None]]
) -> None:
    """Runs the role that the first argument names, or else `main`."""
    arguments = sys.argv[1:]
    chosen = next((one for one in roles if [one.__name__] == arguments[:1]), None)
    loop = uvloop.new_event_loop()
    loop.run_until_complete(chosen(*arguments[1:]) if chosen else main(*arguments))
    # Some peers leave threads that never end.
    os._exit(0)
