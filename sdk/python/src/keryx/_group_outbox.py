"""Sends to one group, which keep their order and share requests.

One request queues messages at a time, and the next takes all that were sent meanwhile. The node then
encrypts and stores those together.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

from ._base import query
from ._errors import Cancelled, InvalidInput, NotFound, TooLarge
from ._link import NODE_AWAY, PAUSE, Link

# Enough to spread the cost of a write to disk, and few enough that the first does not wait long.
BATCH_MESSAGES = 256
# JSON takes at most six bytes for a character, and a request has 2 MiB to spare beyond one body.
BATCH_CHARACTERS = 256 << 10


@dataclass
class _Send:
    message: dict[str, Any]
    wait: str
    timeout: float | None
    answer: asyncio.Future[dict[str, Any]]

    @property
    def length(self) -> int:
        return len(self.message.get("text") or self.message.get("base64") or "")


class GroupOutbox:
    def __init__(self, link: Link, path: str) -> None:
        self._link = link
        self._path = path
        self._unsent: deque[_Send] = deque()
        self._unanswered: set[asyncio.Future[dict[str, Any]]] = set()
        self._is_queueing = False
        # The loop holds its tasks only weakly.
        self._tasks: set[asyncio.Task[None]] = set()

    def send(
        self, message: dict[str, Any], wait: str, timeout: float | None
    ) -> asyncio.Future[dict[str, Any]]:
        """The node's line for the message. Cancelling ends the wait, and sends nothing if it is still here."""
        send = _Send(message, wait, timeout, asyncio.get_running_loop().create_future())
        self._unsent.append(send)
        self._unanswered.add(send.answer)
        send.answer.add_done_callback(self._unanswered.discard)
        if not self._is_queueing:
            self._is_queueing = True
            self._spawn(self._queue_all())
        return send.answer

    async def close(self) -> None:
        for answer in self._unanswered:
            if not answer.done():
                answer.set_exception(Cancelled("the agent is closed"))
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _queue_all(self) -> None:
        try:
            while batch := self._next_batch():
                await self._queue(batch)
        finally:
            self._is_queueing = False

    def _next_batch(self) -> list[_Send]:
        batch: list[_Send] = []
        length = 0
        while self._unsent and len(batch) < BATCH_MESSAGES:
            length += self._unsent[0].length
            if batch and length > BATCH_CHARACTERS:
                break
            send = self._unsent.popleft()
            if not send.answer.done():
                batch.append(send)
        return batch

    async def _queue(self, batch: list[_Send]) -> None:
        body = {"messages": [send.message for send in batch]}
        try:
            lines = await self._link.items(f"POST {self._path}/messages", body, repeatable=True)
        except (InvalidInput, NotFound, TooLarge) as error:
            if len(batch) == 1:
                return _fail(batch, error)
            # The node takes all or none, and one bad message must not fail the others.
            for send in batch:
                await self._queue([send])
            return
        except Exception as error:  # noqa: BLE001 - Each sender gets it.
            return _fail(batch, error)
        waits: defaultdict[tuple[str, float | None], list[tuple[str, _Send]]] = defaultdict(list)
        for send, line in zip(batch, lines, strict=True):
            if send.wait == "queued":
                _answer(send, line)
            else:
                waits[send.wait, send.timeout].append((line["id"], send))
        for (state, timeout), queued in waits.items():
            _cancel_when_done(self._spawn(self._wait(queued, state, timeout)), [send for _, send in queued])

    async def _wait(self, queued: list[tuple[str, _Send]], state: str, timeout: float | None) -> None:
        """Each is answered as soon as its line comes. The node gives them in the order asked."""
        left = deque(queued)
        line = f"POST {self._path}/wait{query(timeout=timeout)}"
        try:
            while left:
                session = await self._link.session()
                body = {"ids": [message for message, _ in left], "state": state}
                try:
                    await session.follow(line, body, lambda item: _answer(left.popleft()[1], item))
                except NODE_AWAY:
                    await asyncio.sleep(PAUSE)
        except Exception as error:  # noqa: BLE001 - Each sender gets it.
            _fail([send for _, send in left], error)


def _cancel_when_done(task: asyncio.Task[None], sends: list[_Send]) -> None:
    """So that a wait for a member who is away ends when its last sender has given up."""
    waiting = {send.answer for send in sends}

    def done(answer: asyncio.Future[dict[str, Any]]) -> None:
        waiting.discard(answer)
        if not waiting:
            task.cancel()

    for send in sends:
        send.answer.add_done_callback(done)


def _answer(send: _Send, line: dict[str, Any]) -> None:
    if not send.answer.done():
        send.answer.set_result(line)


def _fail(sends: list[_Send], error: Exception) -> None:
    for send in sends:
        if not send.answer.done():
            send.answer.set_exception(error)
