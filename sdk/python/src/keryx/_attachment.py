"""A request on which the node hands a program work, made again whenever the node restarts."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from ._errors import KeryxError
from ._link import NODE_AWAY, PAUSE, Link
from ._session import Session

log = logging.getLogger("keryx")

# The attachment whose call or message this code is running for.
working_for: ContextVar["Attachment | None"] = ContextVar("keryx_attachment", default=None)


class Attachment:
    activity: str
    """For the log."""

    def __init__(self, link: Link, path: str, prepare: Callable[[], Awaitable[None]]) -> None:
        """`prepare` is awaited before the node is first asked for work."""
        self._prepare = prepare
        self._link = link
        self._path = path
        self._name = os.urandom(8).hex()
        self._has_asked = False
        # Set while the node gives it work.
        self._session: Session | None = None
        self._is_leaving = False
        self._ready = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._run())

    async def ready(self) -> None:
        if not self._ready.done():
            await asyncio.wait([self._ready, self.task], return_when=asyncio.FIRST_COMPLETED)
        if not self._ready.done():
            self.check()

    def check(self) -> None:
        """Raises what has ended it, if anything has."""
        if self.task.done() and not self.task.cancelled():
            self.task.result()

    def leave(self, timeout: float) -> None:
        """Has the node send no more. The task ends once its work is finished, or at the timeout."""
        if self.task.done():
            return
        timer = self.task.get_loop().call_later(timeout, self._give_up)
        self.task.add_done_callback(lambda _: timer.cancel())
        self._is_leaving = True
        if not self._has_asked:
            self.task.cancel()
        elif self._session:
            self._say_leaving(self._session)

    def is_working(self) -> bool:
        raise NotImplementedError

    async def _follow(self, session: Session, naming: dict[str, Any]) -> None:
        raise NotImplementedError

    def _cancel_work(self) -> None:
        raise NotImplementedError

    def _mark_ready(self) -> None:
        if not self._ready.done():
            self._ready.set_result(None)

    def _attached(self, session: Session) -> None:
        self._session = session
        self._mark_ready()
        if self._is_leaving:
            self._say_leaving(session)

    def _say_leaving(self, session: Session) -> None:
        session.tell(f"POST {self._path}/leave", {"program": self._name}, lambda _: self._give_up())

    def _give_up(self) -> None:
        if self.is_working():
            log.warning("stopped %s with work unfinished (`drain_timeout`)", self.activity)
        self.task.cancel()

    async def _run(self) -> None:
        while not self._is_leaving:
            try:
                await self._attach()
            except NODE_AWAY as error:
                if self._is_leaving:
                    return
                level = logging.DEBUG if self._link.is_on_testnet else logging.WARNING
                log.log(level, "waiting for the node: %s", error)
                await asyncio.sleep(PAUSE)
            except KeryxError as error:
                if self._is_leaving:
                    return
                if self._ready.done():
                    log.error("stopped %s: %s", self.activity, error)
                raise

    async def _attach(self) -> None:
        try:
            if not self._ready.done():
                await self._prepare()
            session = await self._link.session()
            self._has_asked = True
            await self._follow(session, {"program": self._name})
        finally:
            self._has_asked = False
            self._session = None
            self._cancel_work()
