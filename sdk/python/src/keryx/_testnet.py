"""A testnet that this program drives."""

import json
import math
import os
import subprocess
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, Unpack

from ._agent import Agent
from ._blocking import BlockingAgent
from ._codec import encode
from ._errors import InvalidInput, NodeNotRunning, from_json
from ._node import program
from ._settings import Settings

# As `keryx testnet up` has it.
NODES_FOR_EACH_HOST = 50
LAYOUT = """version = 1
mode = {mode}
[[group]]
name = "hosts"
nodes = {hosts}
serve = ["relay", "mailbox"]
agents = {{ echo = 1 }}
[[group]]
name = "peers"
nodes = {peers}
[params]
{params}
"""


@dataclass(frozen=True)
class TestnetNode:
    """A node of a testnet. The `keryx` command reaches it with `--home`."""

    __test__ = False

    number: int
    group: str
    home: Path
    agents: tuple[str, ...]
    """The DIDs of the agents that it starts with, the default one first."""


# One node, a group's name, or several of them.
Nodes = int | str | TestnetNode | Iterable[int | str | TestnetNode]


class Testnet:
    """Real nodes on this machine, which end with `close` or with this program. Its methods block.

    Without a `scenario`, it has so many `nodes`. The first in fifty are the group `hosts`, with a relay, a
    mailbox and an `echo` agent, and the others are `peers`. With one, it has that file's groups, model and
    limits, and takes its steps first.
    """

    # The name would have pytest collect it.
    __test__ = False

    def __init__(
        self,
        nodes: int | None = None,
        *,
        mode: Literal["memory", "loopback", "processes"] | None = None,
        scenario: str | os.PathLike[str] | None = None,
        params: Mapping[str, str | int | float | bool] | None = None,
        seed: int | None = None,
        model_url: str | None = None,
        model: str | None = None,
        out: str | os.PathLike[str] | None = None,
    ) -> None:
        if scenario is not None and (nodes is not None or mode is not None):
            raise InvalidInput("a scenario sets its own nodes and mode; change them with `params`")
        path = Path("testnet" if scenario is None else scenario)
        self.out = Path(out or Path("results", path.stem)).absolute()
        """The folder of its report."""
        text = None if scenario else _layout(10 if nodes is None else nodes, mode or "memory", params or {})
        self._start = {
            "scenario": str(path),
            "text": text,
            "settings": []
            if text
            else [f"{name}={_setting(value)}" for name, value in (params or {}).items()],
            "out": str(self.out),
            "seed": seed,
            "model_url": model_url,
            "model": model,
        }
        self.nodes: list[TestnetNode] = []
        """Its nodes by number, once it has started."""
        self._child: subprocess.Popen[bytes] | None = None
        self._agents: list[BlockingAgent] = []
        self._turn = threading.Lock()
        # Requests whose answers have not been read, as after a KeyboardInterrupt.
        self._unanswered = 0

    def start(self) -> Self:
        """Returns once every node has joined the network."""
        if self._child:
            return self
        # It ends when its standard input closes, and so even if this process is killed.
        self._child = subprocess.Popen(
            [program(), "testnet", "drive"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
        )
        self._unanswered = 0
        try:
            described = self._ask(self._start)
        except BaseException:
            self.close()
            raise
        self.nodes = [
            TestnetNode(node["number"], node["group"], Path(node["home"]), tuple(node["agents"]))
            for node in described
        ]
        return self

    def close(self) -> None:
        """Closes its blocking agents, stops the nodes, and deletes what they stored."""
        while self._agents:
            self._agents.pop().close()
        child, self._child = self._child, None
        if child:
            # Closing its input would not do, as a forked process may hold that open.
            child.terminate()
            child.communicate()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def agent(self, node: int, name: str = "default", **settings: Unpack[Settings]) -> Agent:
        """An agent on one of its nodes. Close it before the testnet."""
        agent = Agent(name, **self._on(node, settings))
        agent._link.is_on_testnet = True
        return agent

    def blocking_agent(self, node: int, name: str = "default", **settings: Unpack[Settings]) -> BlockingAgent:
        """The same, for code that is not async. It is closed with the testnet."""
        agent = BlockingAgent(name, **self._on(node, settings))
        agent._inner._link.is_on_testnet = True
        self._agents.append(agent)
        return agent

    def crash(self, nodes: Nodes) -> None:
        """Stops nodes without warning."""
        self.step("crash", of=nodes)

    def restart(self, nodes: Nodes | None = None) -> None:
        """Starts these nodes again, or all that are down. Their agents then serve again by themselves."""
        self.step("restart", of=nodes)

    def partition(self, nodes: Nodes) -> None:
        """Cuts these nodes off from all others, in place of any earlier partition."""
        self.step("partition", of=nodes)

    def heal(self) -> None:
        """Ends the partition."""
        self.step("heal")

    def step(self, do: str, **keys: Any) -> dict[str, float]:
        """Takes any step of a scenario, and returns its figures. Write its key `from` as `from_`."""
        step = {key.removesuffix("_"): value for key, value in keys.items() if value is not None}
        for key in step.keys() & {"from", "to", "of"}:
            step[key] = _names(key, step[key])
        for key in step.keys() & {"file", "task", "agents"}:
            step[key] = os.fspath(step[key]) if isinstance(step[key], os.PathLike) else step[key]
        return dict(self._ask({"step": {"do": do, **step}}))

    def record(self, name: str, value: float) -> None:
        """Notes a measurement of your own. The report plots those of each name, with the faults between them."""
        if not math.isfinite(value):
            raise InvalidInput(f"the measurement {name} is {value}, and not a finite number")
        self._ask({"record": {"name": name, "value": float(value)}})

    def figures(self) -> dict[str, float]:
        """All figures so far, as `lookup.p50_ms` or `run.tokens`. The last measurement of a name is `own.NAME`."""
        return dict(self._ask("figures"))

    def report(self) -> dict[str, Any]:
        """Writes `report.html`, `events.csv` and `summary.json` into `out`, and returns that summary."""
        return dict(self._ask("report"))

    def _on(self, node: int, settings: Settings) -> Settings:
        self._running()
        if node not in range(len(self.nodes)):
            raise InvalidInput(f"there is no node {node!r}; they are numbered 0 to {len(self.nodes) - 1}")
        if taken := settings.keys() - {"allow", "description"}:
            raise InvalidInput(
                f"an agent on a testnet takes `allow` and `description`, and not `{min(taken)}`"
            )
        return {**settings, "home": self.nodes[node].home, "start": False}

    def _running(self) -> subprocess.Popen[bytes]:
        if not self._child:
            raise InvalidInput("the testnet is not running; use `with`, or `start()`")
        return self._child

    def _ask(self, request: object) -> Any:
        line = encode(request) + b"\n"
        with self._turn:
            child = self._running()
            while self._unanswered:
                self._read(child)
            self._unanswered += 1
            with suppress(BrokenPipeError):
                if child.stdin:
                    child.stdin.write(line)
                    child.stdin.flush()
            answer = self._read(child)
        if "error" in answer:
            raise from_json(answer["error"])
        return answer["result"]

    def _read(self, child: subprocess.Popen[bytes]) -> Any:
        line = child.stdout and child.stdout.readline()
        self._unanswered -= 1
        if not line:
            raise NodeNotRunning("the testnet's process has ended; `keryx` must be of this package's release")
        return json.loads(line)


def _layout(nodes: int, mode: str, params: Mapping[str, object]) -> str:
    if not isinstance(nodes, int) or nodes < 2:
        raise InvalidInput(f"`nodes` is a whole number from 2 up, not {nodes!r}; give a file as `scenario`")
    hosts = math.ceil(nodes / NODES_FOR_EACH_HOST)
    own = "".join(
        f"{json.dumps(name)} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in params.items()
    )
    return LAYOUT.format(mode=json.dumps(mode), hosts=hosts, peers=nodes - hosts, params=own)


def _setting(value: str | float | bool) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _names(key: str, nodes: Nodes) -> list[str]:
    chosen = nodes if isinstance(nodes, Iterable) and not isinstance(nodes, str) else [nodes]
    names = [str(node.number if isinstance(node, TestnetNode) else node) for node in chosen]
    # To a step, an empty list would mean every node.
    if not names:
        raise InvalidInput(f"`{key}` names no node")
    return names
