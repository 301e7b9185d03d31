"""Finishing the work in hand before a signal ends the process. A program's own handlers are left alone."""

import asyncio
import concurrent.futures
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Protocol
from weakref import WeakSet

# Beyond its own timeout, for a loop that a skill is blocking.
SLACK = 1.0
# Python misses a signal that comes just as the main thread goes to sleep, until that thread next wakes.
WAKE = 0.5


class Drainable(Protocol):
    _drain_timeout: float

    def _drain_from_any_thread(self) -> concurrent.futures.Future[None] | None:
        """None if it has nothing attached, or its loop is not running."""


_agents: WeakSet[Drainable] = WeakSet()
# For each signal that is handled here, the handler that it had before.
_earlier: dict[int, Any] = {}
_serving_forever = 0
# Set once the drain that a signal has begun is over.
_drained: threading.Event | None = None


def watch(agent: Drainable) -> None:
    """Has SIGTERM drain the agent first. Only the main thread can arrange that."""
    _agents.add(agent)
    _install(signal.SIGTERM)


@contextmanager
def serving_forever() -> Iterator[None]:
    """Meanwhile SIGINT drains too. At other times it is an exception, which a program may go on from."""
    global _serving_forever
    if not _is_main_thread():
        yield
        return
    _install(signal.SIGTERM)
    _install(signal.SIGINT)
    _serving_forever += 1
    try:
        yield
    finally:
        _serving_forever -= 1
        if not _serving_forever and _drained is None:
            _restore(signal.SIGINT)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _install(number: int) -> None:
    handler = signal.getsignal(number)
    is_asyncios = isinstance(getattr(getattr(handler, "func", None), "__self__", None), asyncio.Runner)
    if _is_main_thread() and (is_asyncios or handler in (signal.SIG_DFL, signal.default_int_handler)):
        _earlier[number] = signal.signal(number, _handle)


def _restore(number: int) -> None:
    if signal.getsignal(number) is _handle:
        signal.signal(number, _earlier[number])


def _handle(number: int, frame: FrameType | None) -> None:
    """It runs twice: for the signal, and again when the drain is over."""
    global _drained
    if _drained is None:
        agents = list(_agents)
        drains = [drain for agent in agents if (drain := agent._drain_from_any_thread())]
        if drains:
            _drained = threading.Event()
            timeout = max(agent._drain_timeout for agent in agents) + SLACK
            threading.Thread(target=_await, args=(drains, timeout, _drained, number), daemon=True).start()
            return
    elif not _drained.is_set():
        _die(number)
    _drained = None
    earlier: Callable[[int, FrameType | None], None] | int = _earlier[number]
    if not _serving_forever:
        _restore(signal.SIGINT)
    if callable(earlier):
        earlier(number, frame)
    elif _serving_forever:
        raise SystemExit(0)
    else:
        _die(number)


def _await(
    drains: list[concurrent.futures.Future[None]], timeout: float, drained: threading.Event, number: int
) -> None:
    concurrent.futures.wait(drains, timeout)
    drained.set()
    # To the main thread itself, which may be asleep in a system call.
    while _drained is drained:
        signal.pthread_kill(threading.main_thread().ident or 0, number)
        time.sleep(WAKE)


def _die(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    # The first process of a container is not ended by that.
    os._exit(128 + number)


def _forget() -> None:
    """A forked child has none of the parent's connections to drain."""
    global _drained, _serving_forever
    _drained = None
    _serving_forever = 0
    _agents.clear()
    for number in _earlier:
        _restore(number)


os.register_at_fork(after_in_child=_forget)
