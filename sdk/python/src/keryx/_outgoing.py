"""Messages as the node takes them, and its word on each."""

import os
from base64 import b64encode
from contextvars import ContextVar
from typing import Any

from ._base import given
from ._codec import Codec, encode
from ._errors import from_json
from ._messages import Message

JSON = "application/json"
# Set while a handler runs, so that the node's loop guard also counts what that sends by itself.
automatic: ContextVar[int | None] = ContextVar("keryx_automatic", default=None)


def content(body: str | bytes) -> dict[str, Any]:
    return {"text": body} if isinstance(body, str) else {"base64": b64encode(body).decode()}


def outgoing(body: str | bytes, *, schema: Any = None, **fields: Any) -> dict[str, Any]:
    """A `schema` that is a dict is a JSON Schema already. Any other is a type."""
    if schema is not None and not isinstance(schema, dict):
        schema = Codec(schema).read_schema
    return content(body) | given(fields | {"schema": schema, "automatic": automatic.get()})


def answer_to(message: Message, answer: Any) -> tuple[str | bytes, str | None]:
    """The body of a reply, and its media type. Text and bytes go as they are, unless a string was asked for."""
    schema = message.answer_schema
    wants_string = isinstance(schema, dict) and schema.get("type") == "string"
    if isinstance(answer, bytes) or (isinstance(answer, str) and not wants_string):
        return answer, None
    return encode(answer).decode(), JSON


def key_or_new(key: str | None) -> str:
    """With a key, it is safe to send again if the node restarts before it has answered."""
    return key or os.urandom(16).hex()


def reached(answer: dict[str, Any]) -> dict[str, Any]:
    """Raises why a message has not reached the state that was waited for."""
    if "failure" in answer:
        raise from_json(answer["failure"])
    return answer
