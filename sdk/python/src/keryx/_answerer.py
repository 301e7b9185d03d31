"""A function that answers `ask`."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, suppress
from inspect import Parameter
from typing import Any

from pydantic.fields import FieldInfo

from . import _json
from ._callable import Callee, each, is_hint_of, name_of
from ._codec import plain
from ._errors import Unfit
from ._models import Context, Conversation


class Answerer:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = name_of(function)
        # For each parameter that is given a value, the type of that value.
        self._given: dict[str, type] = {}
        self._defaults: dict[str, Any] = {}
        try:
            self._callee = Callee(function)
            for parameter in self._callee.parameters:
                self._plan(parameter)
            if not {str, Conversation} & set(self._given.values()):
                raise Unfit("it must take the text, or a `keryx.Conversation`")
        except Unfit as error:
            raise TypeError(f"{self.name} cannot answer: {error}") from error.__cause__

    async def reply(self, ask: dict[str, Any], context: Context) -> dict[str, Any]:
        """The body that the node is sent."""
        text = ask["text"]
        # Every fraction is a `Decimal` here if some skill of the agent takes one.
        state = _json.loads(_json.dumps(ask["state"]).encode())
        messages = [*ask["history"], {"role": "user", "content": text}]
        conversation = Conversation(ask["conversation"], messages, state)
        by_type = {str: text, Conversation: conversation, Context: context}
        given = {name: by_type[kind] for name, kind in self._given.items()}
        result = await self._callee.call(self._defaults | given)
        if isinstance(result, Iterator | AsyncIterator):
            async with aclosing(each(result)) as pieces:
                result = "".join([piece async for piece in pieces])
        return {"result": plain(result), "state": plain(conversation.state)}

    def _plan(self, parameter: Parameter) -> None:
        name = parameter.name
        is_required = parameter.default is parameter.empty
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            self._defaults[name] = {}
            return
        hint = Any
        # A parameter that keeps its default may have a type that exists only for type checkers.
        with suppress(*([] if is_required else [Unfit])):
            hint = self._callee.hint(parameter)
        if kind := next((kind for kind in (Context, Conversation) if is_hint_of(kind, hint)), None):
            self._given[name] = kind
        elif self._takes_text(parameter, hint):
            self._given[name] = str
        elif is_required or isinstance(parameter.default, FieldInfo):
            raise Unfit(
                f"nothing fills the parameter {name!r}; it is given the text as a `str`, "
                "and any parameter of the type `keryx.Conversation` or `keryx.Context`"
            )
        else:
            self._defaults[name] = parameter.default

    def _takes_text(self, parameter: Parameter, hint: Any) -> bool:
        if str in self._given.values() or not (hint in (Any, object) or is_hint_of(str, hint)):
            return False
        # In `(conversation, style="brief")`, the caller's text is not the style.
        return parameter.default is parameter.empty or not (
            self._defaults or Conversation in self._given.values()
        )
