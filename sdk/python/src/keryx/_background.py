"""The loop on which the blocking forms run, and the wrappers that wait for it."""

import asyncio
import atexit
import concurrent.futures
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from functools import cache
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar
from weakref import WeakSet

from ._agent import Agent

P = ParamSpec("P")
T = TypeVar("T")
A = TypeVar("A")

_starting = threading.Lock()
agents: WeakSet[Agent] = WeakSet()


class Blocking(Generic[A]):
    """The blocking form of an `A`."""

    _inner: A


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="keryx", daemon=True).start()
    atexit.register(lambda: run(_stop_serving()))
    return loop


async def _stop_serving() -> None:
    """The interpreter would otherwise tear these tasks down while they run."""
    await asyncio.gather(*(agent._drain() for agent in list(agents)))


def run(work: Coroutine[Any, Any, T], *, wake: float | None = None) -> T:
    """With `wake`, this thread wakes at that interval while it waits."""
    if threading.current_thread().name == "keryx":
        work.close()
        raise RuntimeError("an async skill cannot wait for a BlockingAgent; make the skill a plain function")
    with _starting:
        loop = _loop()
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        while wake and not future.done():
            concurrent.futures.wait([future], wake)
        return future.result()
    finally:
        future.cancel()


async def _awaited(work: Awaitable[T]) -> T:
    return await work


def blocking(
    method: Callable[Concatenate[A, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Blocking[A], P], T]:
    def wrapper(self: Blocking[A], /, *arguments: P.args, **options: P.kwargs) -> T:
        return run(method(self._inner, *arguments, **options))

    wrapper.__doc__ = method.__doc__
    return wrapper


def iterating(
    method: Callable[Concatenate[A, P], AsyncGenerator[T]],
) -> Callable[Concatenate[Blocking[A], P], Iterator[T]]:
    def wrapper(self: Blocking[A], /, *arguments: P.args, **options: P.kwargs) -> Iterator[T]:
        items = method(self._inner, *arguments, **options)
        try:
            while True:
                yield run(_awaited(anext(items)))
        except StopAsyncIteration:
            return
        except GeneratorExit:
            # Not waited for: this may be the interpreter's exit, when the loop's thread no longer runs.
            asyncio.run_coroutine_threadsafe(_awaited(items.aclose()), _loop())
            raise

    wrapper.__doc__ = method.__doc__
    return wrapper
