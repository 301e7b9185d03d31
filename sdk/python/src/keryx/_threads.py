"""Threads for skills that are not async.

The loop's own pool has only a few, which skills that wait for each other would use up, and a program
cannot exit while one of them works.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any

_room = threading.BoundedSemaphore(256)


async def on_thread(work: Callable[[], Any]) -> Any:
    outcome: Future[tuple[Any, BaseException | None]] = Future()

    def run() -> None:
        try:
            outcome.set_result((work(), None))
        except BaseException as error:  # noqa: BLE001 - It is raised again below.
            outcome.set_result((None, error))
        finally:
            _room.release()

    while not _room.acquire(blocking=False):
        await asyncio.sleep(0.01)
    outcome.set_running_or_notify_cancel()
    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    result, error = await asyncio.wrap_future(outcome)
    if error:
        raise error
    return result
