"""One connection to a node's local API, on which any number of requests run at once."""

import asyncio
import itertools
from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable
from typing import Any, Self, cast

from . import _address, _errors, _json
from ._codec import encode
from ._errors import InvalidInput, NodeNotRunning, OutcomeUnknown, RateLimited, Refused, TooLarge

# Items of one stream that may wait for their reader.
WINDOW = 16
GREETING = 10
# Frames are written together, but so many keep the node busy while the rest are made.
FRAMES_AT_ONCE = 16
# The failure of a quiet request is heard if it comes before so many later ones are made.
QUIET = 1024

Frame = dict[str, Any]


class Disconnected(OutcomeUnknown):
    """The connection to this agent's own node broke."""


class Session(asyncio.Protocol):
    def __init__(self, address: _address.Address, token: str) -> None:
        self.address = address
        self.token = token
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count(1)
        # Each request's reader, which gets None if the connection breaks.
        self._open: dict[int, Callable[[Frame | None], None]] = {}
        self._quiet: OrderedDict[int, Callable[[Frame], None]] = OrderedDict()
        # The requests in whose answers every fraction is a `Decimal`.
        self._with_decimals: set[int] = set()
        self._longest = 2**31
        self._status: asyncio.Future[bytes] = self._loop.create_future()
        self._unread: list[bytes] = []
        self._unwritten: list[bytes] = []
        # The last read had at most an item and its end, so the next frame will likely have none to wait for.
        self._is_quiet = True
        self._writable = asyncio.Event()
        self._writable.set()
        self._closed = asyncio.Event()

    @classmethod
    async def connect(cls, url: str, token: str) -> Self:
        address = _address.parse(url)
        token = token.strip()
        if not token.isprintable():
            raise InvalidInput("the node's token is malformed")
        head = f"Host: {address.authority}\r\nAuthorization: Bearer {token}\r\nConnection: upgrade"
        try:
            async with asyncio.timeout(GREETING):
                loop = asyncio.get_running_loop()
                way, session = await loop.create_connection(
                    lambda: cls(address, token), address.host, address.port, ssl=address.tls
                )
                line = f"GET {address.prefix}/v1/session HTTP/1.1"
                way.write(f"{line}\r\n{head}\r\nUpgrade: keryx-session\r\n\r\n".encode())
                status = await session._status
        except OSError as error:
            cause = str(error) or type(error).__name__
            raise NodeNotRunning(f"no node answers at {url.strip()}: {cause}") from error
        if b" 101 " not in status:
            way.abort()
            raise _failure(status.decode(errors="replace"))
        [limits] = await session.items("GET /v1/limits")
        # As the node reckons it. A longer frame would end every request on the connection.
        session._longest = 6 * limits["body_bytes"] + (2 << 20)
        return session

    @property
    def is_open(self) -> bool:
        return not self._way.is_closing()

    async def items(self, line: str, body: Any = None) -> list[Any]:
        """The whole answer."""
        items: list[Any] = []
        await self.follow(line, body, items.append)
        return items

    async def batches(self, line: str, body: Any, most: int) -> AsyncGenerator[list[Any]]:
        """The items of the answer, as many at a time as have come. Closing the generator cancels the request."""
        frames = asyncio.Queue[Frame | None]()
        window = max(WINDOW, most)
        await self._writable.wait()
        number = self._start({"request": line, "body": body, "window": window}, frames.put_nowait)
        batch: list[Any] = []
        taken = 0
        try:
            while (frame := await frames.get()) and "item" in frame:
                batch.append(frame["item"])
                taken += 1
                if taken >= window // 2:
                    self._send({"id": number, "more": taken})
                    taken = 0
                if len(batch) == most or frames.empty():
                    yield batch
                    batch = []
            if batch:
                yield batch
            _check(frame)
        finally:
            self._end(number)

    async def follow(
        self, line: str, body: Any, take: Callable[[Any], None], *, decimals: bool = False
    ) -> None:
        """Gives each item to `take` as soon as it is read. Cancelling the task cancels the request."""
        last: asyncio.Future[Frame | None] = self._loop.create_future()

        def read(frame: Frame | None) -> None:
            if frame and "item" in frame:
                take(frame["item"])
            elif not last.done():
                last.set_result(frame)

        if not self._writable.is_set():
            await self._writable.wait()
        number = self._start({"request": line, "body": body}, read)
        if decimals:
            self._with_decimals.add(number)
        try:
            _check(await last)
        finally:
            self._end(number)

    def tell(self, line: str, body: Any, failed: Callable[[_errors.KeryxError], None]) -> None:
        """A request whose success is not answered. It does not wait for room, so it is for replies."""
        number = next(self._ids)
        self._send({"id": number, "request": line, "body": body, "quiet": True})
        self._quiet[number] = lambda frame: failed(_errors.from_json(frame["error"]))
        if len(self._quiet) > QUIET:
            self._quiet.popitem(last=False)

    async def close(self) -> None:
        self._flush()
        self._way.abort()
        await self._closed.wait()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._way = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._status.done():
            self._status.set_exception(exc if isinstance(exc, OSError) else ConnectionResetError())
        self._writable.set()
        self._closed.set()
        while self._open:
            self._open.popitem()[1](None)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        self._unread.append(data)
        if b"\n" not in data:
            return
        data = b"".join(self._unread)
        if not self._status.done():
            if b"\r\n\r\n" in data:
                self._unread.clear()
                self._status.set_result(data.split(b"\r\n")[0])
            return
        whole, _, rest = data.rpartition(b"\n")
        self._unread = [rest] if rest else []
        lines = whole.split(b"\n")
        self._is_quiet = len(lines) <= 2
        # Starting the parser takes longer than reading a frame does.
        for line, frame in zip(lines, _json.loads(b"[%b]" % b",".join(lines))):
            if frame["id"] in self._with_decimals:
                frame = _json.loads(line, decimals=True)
            if read := self._open.get(frame["id"]) if "item" in frame else self._open.pop(frame["id"], None):
                read(frame)
            elif fail := self._quiet.pop(frame["id"], None):
                fail(frame)

    def _start(self, frame: Frame, read: Callable[[Frame | None], None]) -> int:
        if not self.is_open:
            raise Disconnected("the node stopped")
        frame["id"] = number = next(self._ids)
        self._send(frame)
        self._open[number] = read
        return number

    def _end(self, number: int) -> None:
        self._with_decimals.discard(number)
        if self._open.pop(number, None):
            self._send({"id": number, "cancel": True})

    def _send(self, frame: Frame) -> None:
        line = encode(frame) + b"\n"
        if len(line) > self._longest:
            raise TooLarge("it is larger than a body may be (limits.body_bytes)")
        self._unwritten.append(line)
        if len(self._unwritten) >= FRAMES_AT_ONCE or self._is_quiet:
            self._is_quiet = False
            self._flush()
        elif len(self._unwritten) == 1:
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        lines, self._unwritten = self._unwritten, []
        if lines and self.is_open:
            self._way.write(b"".join(lines))


def _failure(status: str) -> _errors.KeryxError:
    """What the first line of an answer means, if that opened no session."""
    match status.split()[1:2]:
        case ["401" | "403"]:
            return Refused(f"the node did not take the token ({status})")
        case ["429"]:
            return RateLimited("too many wrong tokens were tried; try again in a minute")
        case ["502" | "503" | "504"]:
            return NodeNotRunning(f"no node answers behind the reverse proxy ({status})")
    return InvalidInput(f"the URL does not lead to a node, or a proxy drops the header Upgrade ({status})")


def _check(frame: Frame | None) -> Frame:
    if frame is None:
        raise Disconnected("the node stopped before it had answered")
    if "error" in frame:
        raise _errors.from_json(frame["error"])
    return frame
