"""Messages as the node takes them, and its word on each."""

import os
from base64 import b64encode
from typing import Any

from ._codec import Codec
from ._errors import from_json


def content(body: str | bytes) -> dict[str, Any]:
    return {"text": body} if isinstance(body, str) else {"base64": b64encode(body).decode()}


def key_or_new(key: str | None) -> str:
    """With a key, it is safe to send again if the node restarts before it has answered."""
    return key or os.urandom(16).hex()


def schema_of(form: Any) -> Any:
    """A dict is a JSON Schema already. Anything else is a type."""
    return form if form is None or isinstance(form, dict) else Codec(form).read_schema


def reached(answer: dict[str, Any]) -> dict[str, Any]:
    """Raises why a message has not reached the state that was waited for."""
    if "failure" in answer:
        raise from_json(answer["failure"])
    return answer
