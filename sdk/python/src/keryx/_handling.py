"""Giving a handler its agent's messages. The node keeps their order, retries, and guards against loops."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from ._attachment import Attachment, log, working_for
from ._base import segment
from ._errors import KeryxError, Overloaded
from ._handler import Handler
from ._link import NODE_AWAY, PAUSE, Link
from ._outgoing import automatic
from ._session import Session

# An earlier node refuses a second handler. One that has just ended may hold its place for a moment, which is
# not worth a warning.
QUIET_TRIES = 10


class Handling(Attachment):
    activity = "handling messages"

    def __init__(
        self, link: Link, path: str, handler: Handler, prepare: Callable[[], Awaitable[None]]
    ) -> None:
        self._handler = handler
        self._work: asyncio.Task[None] | None = None
        super().__init__(link, path, prepare)

    def is_working(self) -> bool:
        return self._work is not None and not self._work.done()

    async def _follow(self, session: Session, naming: dict[str, Any]) -> None:
        body = {"timeout": self._handler.timeout} | naming
        for tries in count(1):
            try:
                return await session.follow(f"POST {self._path}", body, partial(self._take, session))
            except Overloaded as error:
                if tries == QUIET_TRIES:
                    log.warning("waiting to handle messages: %s", error)
                    self._mark_ready()
            await asyncio.sleep(PAUSE)

    def _cancel_work(self) -> None:
        if self._work:
            self._work.cancel()

    def _take(self, session: Session, line: dict[str, Any]) -> None:
        if line.get("ready"):
            self._attached(session)
        elif woken := line.get("message"):
            self._cancel_work()
            self._work = asyncio.create_task(self._handle(session, woken))

    async def _handle(self, session: Session, woken: dict[str, Any]) -> None:
        name = self._handler.name
        working_for.set(self)
        automatic.set(woken.get("automatic", 0) + 1)
        try:
            async with asyncio.timeout(self._handler.timeout):
                outcome = await self._handler.outcome(woken)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            log.error("the handler %s failed for the message %s", name, woken["id"], exc_info=error)
            # An exception's text can hold anything, such as a password, so only the log gets it.
            outcome = {"error": f"{name} raised {type(error).__name__}; its program's log has the cause"}
        line = f"POST {self._path}/{segment(woken['id'])}"
        try:
            with suppress(*NODE_AWAY):
                await session.items(line, outcome)
        except KeryxError as error:
            if "error" in outcome:
                return
            log.error("the node did not take what %s made of the message %s: %s", name, woken["id"], error)
            # A reply that never reached the node would otherwise hold up all mail until the timeout.
            with suppress(KeryxError):
                await session.items(line, {"error": f"the reply of {name} was refused: {error}"})
