"""Requests whose body is not JSON. A session carries only JSON, so each has a connection of its own."""

import socket
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, InvalidURL
from typing import IO, Any

from . import _json
from ._errors import InvalidInput, NodeNotRunning, from_json
from ._session import Disconnected, Session
from ._threads import on_thread

_PIECE = 1 << 18


class _Unreadable(Exception):
    """Carries the file's own `OSError` past the handler for the connection's."""


async def upload(session: Session, method: str, path: str, body: bytes | IO[bytes]) -> list[Any]:
    """Each object of the answer. Cancelling the task breaks the request off."""
    connection = HTTPConnection(*session.address)
    try:
        answer: list[Any] = await on_thread(partial(_exchange, connection, session.token, method, path, body))
        return answer
    finally:
        if way := connection.sock:
            with suppress(OSError):
                way.shutdown(socket.SHUT_RDWR)


def _exchange(
    connection: HTTPConnection, token: str, method: str, path: str, body: bytes | IO[bytes]
) -> list[Any]:
    with closing(connection):
        try:
            connection.connect()
        except OSError as error:
            raise NodeNotRunning("the node does not answer") from error
        try:
            # A node that refuses the request may stop reading it. Its answer says why.
            with suppress(OSError):
                pieces = body if isinstance(body, bytes) else _pieces(body)
                connection.request(method, path, pieces, {"Authorization": f"Bearer {token}"})
            items = [_json.loads(line) for line in connection.getresponse().read().splitlines()]
        except _Unreadable as error:
            raise InvalidInput(f"the file cannot be read: {error}") from error
        except (InvalidURL, UnicodeEncodeError) as error:
            raise InvalidInput(f"the path {path!r} must be percent-encoded") from error
        except (OSError, HTTPException) as error:
            raise Disconnected("the node stopped before it had answered") from error
    if items and items[-1].keys() == {"error"}:
        raise from_json(items[-1]["error"])
    return items


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    try:
        while piece := file.read(_PIECE):
            if not isinstance(piece, bytes):
                raise _Unreadable("open it in binary mode")
            yield piece
    except OSError as error:
        raise _Unreadable(error) from error
