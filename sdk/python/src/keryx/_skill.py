"""A function as a skill: its type hints are the schemas."""

import dataclasses
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from pydantic import ValidationError

from ._callable import Callee, description_of, each, name_of
from ._codec import NotBytes, check_labels, checked_codec, plain
from ._errors import SkillError, Unfit
from ._label import Label, labels_in
from ._models import Context
from ._parameters import Parameters, is_model


class RequestRefused(Exception):
    """pydantic refused a request that the schema let in. The text names only fields that the caller sent."""


class Skill:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        description: str | None,
        terms: dict[str, Any],
    ) -> None:
        self.name = name or name_of(function)
        self._called: tuple[Callee, Parameters] | None = None
        try:
            reply = self._inspect(function)
            output = checked_codec(reply, "the result", "write")
            if self.name == "<lambda>":
                raise Unfit("it has no name; give it one with `skill(name=…)`")
        except Unfit as error:
            what = self.name if callable(function) else repr(function)
            raise TypeError(f"{what} cannot be a skill: {error}") from error.__cause__
        self.takes_decimals = "decimal" in self._input.read_formats
        self._write = plain if reply is Any else output.write
        self._labels = labels_in(output.write_schema).union(terms.get("labels", ()))
        self.spec = {
            "name": self.name,
            "description": description or description_of(function),
            "input": self._input.read_schema,
            "output": output.write_schema,
            **terms,
            "stream": self.streams,
        }

    async def reply(self, request: Any, context: Context) -> Any:
        """As JSON."""
        return self._as_json(await self._call(request, context))

    async def replies(self, request: Any, context: Context) -> AsyncGenerator[Any]:
        """Those of a stream."""
        async with aclosing(each(await self._call(request, context))) as replies:
            async for reply in replies:
                yield self._as_json(reply)

    def _as_json(self, reply: Any) -> Any:
        if Label.is_in_use:
            check_labels(reply, self._labels)
        return self._write(reply)

    def _inspect(self, function: Any) -> Any:
        """Gives the type of a reply."""
        if is_model(function) or (isinstance(function, type) and dataclasses.is_dataclass(function)):
            # Reading the request makes the instance, which is the reply.
            self._input = checked_codec(function, "a field", "read")
            self.streams = False
            return function
        callee = Callee(function)
        parameters = Parameters(self.name, callee)
        self._called = callee, parameters
        self._input = parameters.codec
        reply, self.streams = callee.reply()
        return reply

    async def _call(self, request: Any, context: Context) -> Any:
        given = self._read(request)
        if self._called is None:
            return given
        callee, parameters = self._called
        return await callee.call(parameters.values(given, context))

    def _read(self, request: Any) -> Any:
        try:
            return self._input.read(request)
        except NotBytes as error:
            raise SkillError(error) from None
        except ValidationError as error:
            # Its messages may quote a validator's own exception.
            refused = {problem["loc"][0] for problem in error.errors() if problem["loc"]}
            names = [repr(name) for name in request if name in refused] if isinstance(request, dict) else []
            where = f" in {', '.join(names)}" if names else ""
            raise RequestRefused(f"the request is not valid{where}") from error
