"""One connection to a node's local API, on which any number of requests run at once."""

import asyncio
import itertools
import json
from collections.abc import AsyncGenerator
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic_core import PydanticSerializationError, to_jsonable_python

from .errors import InvalidInput, NodeNotRunning, OutcomeUnknown, Refused, TooLarge, from_json

# Items of one stream that may wait for their reader.
WINDOW = 16
# Above any line that a node writes. It is a bound, not a buffer.
LONGEST_LINE = 2**31 - 1
GREETING = 10


class Disconnected(OutcomeUnknown):
    """The connection to this agent's own node broke."""


class Session:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._ids = itertools.count(1)
        self._open: dict[int, asyncio.Queue[dict[str, Any] | None]] = {}
        self._longest = LONGEST_LINE
        self._reading = asyncio.create_task(self._read(reader))

    @classmethod
    async def connect(cls, url: str, token: str) -> Self:
        address = urlsplit(url)
        if not address.hostname or not (url + token).isprintable():
            raise InvalidInput("the node's URL or token is malformed")
        head = f"Host: {address.netloc}\r\nAuthorization: Bearer {token}\r\nConnection: upgrade"
        try:
            async with asyncio.timeout(GREETING):
                reader, writer = await asyncio.open_connection(
                    address.hostname, address.port, limit=LONGEST_LINE
                )
                writer.write(f"GET /v1/session HTTP/1.1\r\n{head}\r\nUpgrade: keryx-session\r\n\r\n".encode())
                status = (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")[0]
        except (OSError, EOFError) as error:
            raise NodeNotRunning(f"no node answers at {url}") from error
        if b" 101 " not in status:
            writer.close()
            raise Refused(f"the node did not take the token ({status.decode(errors='replace')})")
        session = cls(reader, writer)
        [limits] = [item async for item in session.request("GET /v1/limits")]
        # As the node reckons it. A longer frame would end every request on the connection.
        session._longest = 6 * limits["body_bytes"] + (2 << 20)
        return session

    @property
    def is_open(self) -> bool:
        return not self._reading.done()

    async def request(self, line: str, body: Any = None) -> AsyncGenerator[Any]:
        """Each item of the answer. Closing the generator cancels the request."""
        if not self.is_open:
            raise Disconnected("the node stopped")
        number = next(self._ids)
        self._send({"id": number, "request": line, "body": body, "window": WINDOW})
        frames = self._open[number] = asyncio.Queue[dict[str, Any] | None]()
        try:
            await self._writer.drain()
            for count in itertools.count(1):
                if (frame := await frames.get()) is None:
                    raise Disconnected("the node stopped before it had answered")
                if "error" in frame:
                    raise from_json(frame["error"])
                if "item" not in frame:
                    return
                if count % (WINDOW // 2) == 0:
                    self._send({"id": number, "more": WINDOW // 2})
                yield frame["item"]
        except ConnectionError as error:
            raise Disconnected("the node stopped before it had answered") from error
        finally:
            if self._open.pop(number, None):
                self._send({"id": number, "cancel": True})

    async def close(self) -> None:
        self._reading.cancel()
        await asyncio.wait([self._reading])
        self._writer.close()

    def _send(self, frame: dict[str, Any]) -> None:
        try:
            line = json.dumps(frame, allow_nan=False, default=to_jsonable_python).encode() + b"\n"
        except (ValueError, TypeError, RecursionError, PydanticSerializationError) as error:
            raise InvalidInput(f"it cannot be written as JSON: {error}") from error
        if len(line) > self._longest:
            raise TooLarge("it is larger than a body may be (limits.body_bytes)")
        if not self._writer.is_closing():
            self._writer.write(line)

    async def _read(self, reader: asyncio.StreamReader) -> None:
        try:
            while (line := await reader.readline()).endswith(b"\n"):
                frame = json.loads(line)
                if frames := self._open.get(frame["id"]):
                    frames.put_nowait(frame)
                    if "item" not in frame:
                        del self._open[frame["id"]]
        except ConnectionError:
            pass
        finally:
            self._writer.close()
            for frames in self._open.values():
                frames.put_nowait(None)
