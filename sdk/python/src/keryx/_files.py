"""Files to and from the node. A session carries only JSON, so each has a connection of its own."""

import asyncio
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, IncompleteRead, InvalidURL
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlencode

from . import _json
from ._errors import InvalidInput, NodeNotRunning, from_json
from ._link import NODE_AWAY, PAUSE, Link
from ._session import Disconnected, Session
from ._threads import on_thread

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
Body = bytes | IO[bytes] | Path

_PIECE = 1 << 18


def name_of(file: Source) -> str:
    """Without its folder, which is not the recipient's business."""
    path = file if isinstance(file, str | os.PathLike) else getattr(file, "name", "")
    return Path(path).name if isinstance(path, str | os.PathLike) else ""


async def send(link: Link, route: str, query: dict[str, Any], file: Source) -> Any:
    """If the node restarts meanwhile, it is sent again, unless it is an open file, which has been read."""
    body: Body
    if isinstance(file, str | os.PathLike):
        body = Path(file)
    elif isinstance(file, bytes | bytearray | memoryview):
        body = bytes(file)
    elif hasattr(file, "read"):
        body = file
    else:
        raise InvalidInput(f"a file is a path, bytes or an open binary file, not {type(file).__name__}")
    given = {name: value for name, value in query.items() if value is not None}
    path = f"{route}?{urlencode(given, errors='replace')}"
    while True:
        session = await link.session()
        try:
            return (await upload(session, "POST", path, body))[0]
        except NODE_AWAY:
            # With the node still there, the same would only happen again.
            await asyncio.sleep(PAUSE)
            if session.is_open or not isinstance(body, bytes | Path):
                raise


async def upload(session: Session, method: str, path: str, body: Body) -> list[Any]:
    """Each object of the answer."""
    answer: list[Any] = await _request(session, method, path, body, _items)
    return answer


async def download(link: Link, route: str, target: Path) -> None:
    await _request(await link.session(), "GET", route, b"", partial(_save, target))


async def _request(
    session: Session, method: str, path: str, body: Body, read: Callable[[HTTPResponse], Any]
) -> Any:
    """Cancelling the task breaks the request off."""
    connection = session.address.connection()
    target = session.address.prefix + path

    def exchange() -> Any:
        with closing(connection):
            try:
                connection.connect()
            except OSError as error:
                raise NodeNotRunning("the node does not answer") from error
            try:
                # A node that refuses the request may stop reading it. Its answer says why.
                with suppress(OSError):
                    pieces = body if isinstance(body, bytes) else _pieces(body)
                    connection.request(method, target, pieces, {"Authorization": f"Bearer {session.token}"})
                return read(connection.getresponse())
            except (InvalidURL, UnicodeEncodeError) as error:
                raise InvalidInput(f"the path {path!r} must be percent-encoded") from error
            except (OSError, HTTPException) as error:
                raise Disconnected("the node stopped before it had answered") from error

    try:
        return await on_thread(exchange)
    finally:
        if way := connection.sock:
            with suppress(OSError):
                way.shutdown(socket.SHUT_RDWR)


def _items(response: HTTPResponse) -> list[Any]:
    items = [_json.loads(line) for line in response.read().splitlines()]
    if items and items[-1].keys() == {"error"}:
        raise from_json(items[-1]["error"])
    return items


def _save(target: Path, response: HTTPResponse) -> None:
    if response.status != HTTPStatus.OK:
        _items(response)
        raise InvalidInput(f"the node answered with the status {response.status}")
    writing = partial(_own_errors, f"{target} cannot be written")
    part = target.parent / f".keryx-{os.urandom(8).hex()}.part"
    try:
        with writing():
            file = part.open("xb")
        with file:
            while piece := response.read(_PIECE):
                with writing():
                    file.write(piece)
                    file.flush()
            if response.length:
                raise IncompleteRead(b"", response.length)
            # The node's copy may be deleted next.
            with writing():
                os.fsync(file.fileno())
                part.replace(target)
                _sync_folder(target.parent)
    finally:
        with suppress(OSError):
            part.unlink()


def _sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _pieces(file: IO[bytes] | Path) -> Iterator[bytes]:
    with _own_errors("the file cannot be read"):
        if isinstance(file, Path):
            with file.open("rb") as opened:
                yield from _pieces(opened)
            return
        while piece := file.read(_PIECE):
            if not isinstance(piece, bytes):
                raise InvalidInput("the file cannot be read: open it in binary mode")
            yield piece


@contextmanager
def _own_errors(what: str) -> Iterator[None]:
    """Keeps a file's `OSError` from being taken for the connection's."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise InvalidInput(f"{what}: {error}") from error
