"""The same agent, for code that is not async."""

import asyncio
import atexit
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from functools import cache, partial
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack
from weakref import WeakSet

from ._agent import Agent
from ._answerer import Answerer
from ._offer import Decorators
from ._settings import Settings
from ._skill import Skill
from ._tools import tools_of

P = ParamSpec("P")
T = TypeVar("T")

_starting = threading.Lock()
_agents: WeakSet[Agent] = WeakSet()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="keryx", daemon=True).start()
    atexit.register(lambda: _run(_stop_serving()))
    return loop


async def _stop_serving() -> None:
    """The interpreter would otherwise tear these tasks down while they run."""
    for agent in list(_agents):
        if agent._serving:
            agent._serving.task.cancel()
            await asyncio.wait([agent._serving.task])


def _run(work: Coroutine[Any, Any, T]) -> T:
    if threading.current_thread().name == "keryx":
        work.close()
        raise RuntimeError("an async skill cannot wait for a BlockingAgent; make the skill a plain function")
    with _starting:
        loop = _loop()
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    finally:
        future.cancel()


async def _awaited(work: Awaitable[T]) -> T:
    return await work


def _blocking(
    method: Callable[Concatenate[Agent, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingAgent", P], T]:
    def blocking(self: "BlockingAgent", /, *arguments: P.args, **options: P.kwargs) -> T:
        return _run(method(self._agent, *arguments, **options))

    blocking.__doc__ = method.__doc__
    return blocking


def _iterating(
    method: Callable[Concatenate[Agent, P], AsyncGenerator[T]],
) -> Callable[Concatenate["BlockingAgent", P], Iterator[T]]:
    def iterating(self: "BlockingAgent", /, *arguments: P.args, **options: P.kwargs) -> Iterator[T]:
        items = method(self._agent, *arguments, **options)
        try:
            while True:
                yield _run(_awaited(anext(items)))
        except StopAsyncIteration:
            return
        except GeneratorExit:
            # Not waited for: this may be the interpreter's exit, when the loop's thread no longer runs.
            asyncio.run_coroutine_threadsafe(_awaited(items.aclose()), _loop())
            raise

    iterating.__doc__ = method.__doc__
    return iterating


class BlockingAgent(Decorators):
    """An `Agent` whose methods block. Its skills are served on other threads from when it is open."""

    def __init__(self, name: str = "default", **settings: Unpack[Settings]) -> None:
        self.name = name
        self._agent = Agent(name, **settings)
        _agents.add(self._agent)

    @property
    def did(self) -> str:
        """Its address."""
        return self._agent._did or self.open()._agent.did

    def open(self) -> Self:
        """Returns once the node has the agent and its skills."""
        _run(self._agent.__aenter__())
        return self

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()

    def tools(self, to: str, *skills: str, timeout: float | None = None) -> list[Callable[..., Any]]:
        """Another agent's skills, or those named, as functions with signatures, type hints and docstrings."""
        tools = tools_of(self.describe(to), skills)
        return [tool.as_blocking(partial(self.call, to, tool.skill, timeout=timeout)) for tool in tools]

    close = _blocking(Agent.close)
    serve_forever = _blocking(Agent.serve_forever)
    call = _blocking(Agent.call)
    stream = _iterating(Agent.stream)
    ask = _blocking(Agent.ask)
    task = _blocking(Agent.task)
    send = _blocking(Agent.send)
    send_file = _blocking(Agent.send_file)
    send_call = _blocking(Agent.send_call)
    inbox = _iterating(Agent.inbox)
    save_file = _blocking(Agent.save_file)
    acknowledge = _blocking(Agent.acknowledge)
    find = _blocking(Agent.find)
    describe = _blocking(Agent.describe)
    invite = _blocking(Agent.invite)
    accept = _blocking(Agent.accept)
    contacts = _blocking(Agent.contacts)
    remove_contact = _blocking(Agent.remove_contact)
    grant = _blocking(Agent.grant)
    request = _blocking(Agent.request)

    def _add(self, served: Skill | Answerer) -> None:
        async def add() -> None:
            self._agent._add(served)
            if self._agent._did:
                await self._agent.open()

        _run(add())
