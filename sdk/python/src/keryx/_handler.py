"""A function that is woken by each message."""

import inspect
import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from ._base import given
from ._callable import each, name_of
from ._messages import HistoryEntry, Message
from ._outgoing import answer_to, content
from ._threads import on_thread

# As `--on-message` has it.
TIMEOUT = 300.0


@dataclass(frozen=True)
class MessageContext:
    """About the message that a handler is woken by. It is the handler's second argument, if it takes one."""

    conversation: list[HistoryEntry]
    """Up to 50 earlier messages with this sender or group, oldest first. It is empty if the history is off."""
    attempt: int
    """From 1. It is higher after the handler has failed for this message."""
    may_reply: bool
    """False for an event, the reply to a durable call, and a group that the agent only reads."""


class Handler:
    def __init__(self, function: Callable[..., Any], timeout: float) -> None:
        if not 0 < timeout < math.inf:
            raise ValueError("a handler's `timeout` is a number of seconds above 0")
        self.name = name_of(function)
        self.timeout = timeout
        self._function = function
        self._takes_context = _takes_context(function, self.name)

    async def outcome(self, woken: dict[str, Any]) -> dict[str, Any]:
        """The body that the node is sent."""
        message = Message.model_validate(woken)
        arguments: list[Any] = [message]
        if self._takes_context:
            conversation = [HistoryEntry.model_validate(line) for line in woken["conversation"]]
            arguments.append(MessageContext(conversation, woken["attempt"], woken["may_reply"]))
        call = partial(self._function, *arguments)
        result = call() if inspect.iscoroutinefunction(self._function) else await on_thread(call)
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, Iterator | AsyncIterator):
            async with aclosing(each(result)) as pieces:
                result = "".join([piece async for piece in pieces])
        if result is None or (isinstance(result, str | bytes) and not result):
            return {}
        body, content_type = answer_to(message, result)
        return {"reply": content(body) | given({"content_type": content_type})}


def _takes_context(function: Callable[..., Any], name: str) -> bool:
    signature = inspect.signature(function)
    second = list(signature.parameters.values())[1:2]
    # In `(message, style="brief")`, the context is not the style.
    is_wanted = any(one.default is one.empty or "MessageContext" in str(one.annotation) for one in second)
    for count in (2, 1) if is_wanted else (1,):
        with suppress(TypeError):
            signature.bind(*range(count))
            return count == 2
    raise TypeError(f"{name} cannot handle messages: it must take a message, and may take its context")
