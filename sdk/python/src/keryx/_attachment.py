"""A request on which the node hands a program work, made again whenever the node restarts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from ._errors import KeryxError
from ._link import NODE_AWAY, PAUSE, Link
from ._session import Session

log = logging.getLogger("keryx")


class Attachment:
    activity: str
    """For the log."""

    def __init__(self, link: Link, prepare: Callable[[], Awaitable[None]]) -> None:
        """`prepare` is awaited before the node is first asked for work."""
        self._prepare = prepare
        self._link = link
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

    async def _follow(self, session: Session) -> None:
        raise NotImplementedError

    def _cancel_work(self) -> None:
        raise NotImplementedError

    def _mark_ready(self) -> None:
        if not self._ready.done():
            self._ready.set_result(None)

    async def _run(self) -> None:
        while True:
            try:
                if not self._ready.done():
                    await self._prepare()
                await self._follow(await self._link.session())
            except NODE_AWAY as error:
                level = logging.DEBUG if self._link.is_on_testnet else logging.WARNING
                log.log(level, "waiting for the node: %s", error)
                await asyncio.sleep(PAUSE)
            except KeryxError as error:
                if self._ready.done():
                    log.error("stopped %s: %s", self.activity, error)
                raise
            finally:
                self._cancel_work()
