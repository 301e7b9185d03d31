"""An agent's way to its node, across that node's restarts."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from ._errors import NodeNotRunning
from ._node import Home
from ._session import Disconnected, Session

# How long a request waits for a node that is restarting.
PATIENCE = 15
PAUSE = 0.1
NODE_AWAY = (Disconnected, NodeNotRunning)


class Link:
    def __init__(self, place: Home | tuple[str, str], flags: Sequence[str] | None) -> None:
        self._place = place
        self._flags = flags
        self._session: Session | None = None
        self._connecting = asyncio.Lock()
        self._entered = False
        # On a testnet, a node is down because the program has crashed it, so nothing waits for it or warns.
        self.is_on_testnet = False

    async def session(self) -> Session:
        if self._session and self._session.is_open:
            return self._session
        deadline = time.monotonic() + PATIENCE
        async with self._connecting:
            while not (self._session and self._session.is_open):
                try:
                    self._session = await self._connect()
                except NODE_AWAY:
                    if self.is_on_testnet:
                        raise NodeNotRunning("the agent's node is down; restart it") from None
                    if not self._session or time.monotonic() > deadline:
                        raise
                if not (self._session and self._session.is_open):
                    if time.monotonic() > deadline:
                        raise NodeNotRunning(f"the node has not come back within {PATIENCE} seconds")
                    await asyncio.sleep(PAUSE)
            return self._session

    async def stream(self, line: str, body: Any = None) -> AsyncGenerator[Any]:
        async with aclosing((await self.session()).batches(line, body, 1)) as batches:
            async for [item] in batches:
                yield item

    async def items(self, line: str, body: Any = None, *, repeatable: bool = False) -> list[Any]:
        """A `repeatable` request is made again if the node restarts before it has answered."""
        while True:
            session = await self.session()
            try:
                return await session.items(line, body)
            except NODE_AWAY:
                if not repeatable:
                    raise
                await asyncio.sleep(PAUSE)

    async def one(self, line: str, body: Any = None, *, repeatable: bool = False) -> Any:
        return (await self.items(line, body, repeatable=repeatable))[0]

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()
        if isinstance(self._place, Home) and self._entered:
            self._entered = False
            await asyncio.to_thread(self._place.leave)

    async def _connect(self) -> Session | None:
        if not isinstance(self._place, Home):
            return await Session.connect(*self._place)
        if not self._entered:
            self._entered = True
            await asyncio.to_thread(self._place.enter)
        endpoint = await asyncio.to_thread(self._place.endpoint, self._flags)
        return await Session.connect(*endpoint) if endpoint else self._session
