"""Sending a skill's reports of its progress to the node."""

import asyncio
from contextlib import suppress
from typing import Any

from ._errors import KeryxError
from ._json import dumps, loads
from ._session import Session

# A skill may report in a tight loop, and only its latest report matters.
PAUSE = 0.2


class Reporter:
    """Made on the event loop. `report` may be called from any thread."""

    def __init__(self, session: Session, line: str) -> None:
        self._session = session
        self._line = line
        self._loop = asyncio.get_running_loop()
        self._latest: str | None = None
        self._is_due = False

    def report(self, progress: Any) -> None:
        # Written now, so that what is not JSON fails in the skill, and later changes to it are not sent.
        self._latest = dumps({"progress": progress})
        if not self._is_due:
            self._is_due = True
            # A thread can outlive the loop.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._loop.call_later, PAUSE, self._send)

    async def finish(self) -> None:
        """Returns once the node has the last report, which the reply could otherwise overtake."""
        if latest := self._latest:
            self._latest = None
            with suppress(KeryxError):
                await self._session.items(f"{self._line}/progress", loads(latest.encode()))

    def _send(self) -> None:
        self._is_due = False
        if latest := self._latest:
            with suppress(KeryxError):
                self._session.tell(f"{self._line}/progress", loads(latest.encode()), lambda _: None)
