"""The part of an agent that reads its inbox."""

import asyncio
import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

from ._base import Base, query, segment
from ._errors import InvalidInput, NotFound
from ._files import download
from ._link import NODE_AWAY, PAUSE
from ._messages import Mail, Message

# A batch is held in memory, and a larger one saves no more time.
LARGEST_BATCH = 1000


class Inbox(Base):
    async def inbox(self, *, follow: bool = True) -> AsyncGenerator[Message]:
        """Each message, which is acknowledged when the loop goes on to the next.

        One whose handling raises comes again. So does one at which the loop is left: `acknowledge` it first.
        """
        async with aclosing(self.inbox_batches(1, follow=follow)) as batches:
            async for [message] in batches:
                yield message

    async def inbox_batches(self, most: int = 100, *, follow: bool = True) -> AsyncGenerator[list[Message]]:
        """The same in lists of as many as have come, up to `most`. Each list takes one write to acknowledge."""
        if most not in range(1, LARGEST_BATCH + 1):
            raise InvalidInput(f"a batch has 1 to {LARGEST_BATCH} messages, not {most!r}")
        await self.open()
        line = f"GET {self._path}/inbox{query(follow=follow)}"
        while self._did:
            try:
                async with aclosing((await self._link.session()).batches(line, None, most)) as batches:
                    async for batch in batches:
                        yield [Message.model_validate(item) for item in batch]
                        if not self._did:
                            return
                        await self._acknowledge([item["id"] for item in batch])
                return
            except NODE_AWAY:
                await asyncio.sleep(PAUSE)

    async def save_file(self, message: Mail, path: str | os.PathLike[str]) -> Path:
        """Copies a received file to `path`, whole or not at all. Without history, do so before acknowledging."""
        await self.open()
        await download(self._link, self._file_route(message), Path(path))
        return Path(path)

    async def acknowledge(self, message: Message, *, delete_file: bool = False) -> None:
        """Takes a message out of the inbox, and tells its sender that it was processed.

        The node's copy of a file stays, unless `delete_file` is set.
        """
        await self.open()
        if delete_file and message.file:
            await self._link.one(f"DELETE {self._file_route(message)}")
            return
        await self._acknowledge([message.id])

    async def _acknowledge(self, ids: list[str]) -> None:
        try:
            await self._one("POST", "/inbox/ack", {"ids": ids}, repeatable=True)
        except NotFound:
            # The node takes all or none, and the program may have acknowledged some itself.
            if len(ids) > 1:
                await asyncio.gather(*(self._acknowledge([one]) for one in ids))

    def _file_route(self, message: Mail) -> str:
        return f"{self._path}/inbox/{segment(message.id)}/file"
