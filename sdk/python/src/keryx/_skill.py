"""A function as a skill: its type hints are the schemas."""

import inspect
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from ._codec import Codec, NotBase64, plain
from ._errors import SkillError
from ._models import Context
from ._threads import on_thread

_END = object()
# A model's fields get names of our own, since it keeps `json`, `copy` and others for itself.
_PREFIX = "field_"
_PARAMETERS = ConfigDict(extra="forbid", alias_generator=lambda name: name.removeprefix(_PREFIX))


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
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function)
        self.name = name or function.__name__
        kinds = (inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        self.streams = any(is_kind(one) for is_kind in kinds for one in (function, inspect.unwrap(function)))
        hints = get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())
        if any(one.kind not in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY) for one in parameters):
            raise TypeError(f"the skill {self.name} can take only parameters that have names")
        self._contexts = [one.name for one in parameters if _is_context(hints.get(one.name))]
        self._names = [one.name for one in parameters if one.name not in self._contexts]
        only = hints.get(self._names[0]) if len(self._names) == 1 else None
        self._takes_model = (
            get_origin(only) is None and isinstance(only, type) and issubclass(only, BaseModel)
        )
        fields: dict[str, Any] = {
            _PREFIX + one.name: (hints.get(one.name, Any), ... if one.default is one.empty else one.default)
            for one in parameters
            if one.name in self._names
        }
        model: Any = only if self._takes_model else create_model(self.name, __config__=_PARAMETERS, **fields)
        self._input = Codec(model)
        self.takes_decimals = "decimal" in self._input.read_formats
        reply = hints.get("return", Any)
        reply = (*get_args(reply), Any)[0] if self.streams else reply
        output = Codec(reply)
        self._as_json = plain if reply is Any else output.write
        self.spec = {
            "name": self.name,
            "description": description or inspect.getdoc(function) or "",
            "input": self._input.read_schema,
            "output": output.write_schema,
            **terms,
            "stream": self.streams,
        }

    async def reply(self, request: Any, context: Context) -> Any:
        """As JSON. A function that is not async runs on a thread."""
        return self._as_json(await self._call(request, context))

    async def replies(self, request: Any, context: Context) -> AsyncGenerator[Any]:
        """Those of a stream."""
        result = await self._call(request, context)
        if inspect.isasyncgen(result):
            async with aclosing(result):
                async for reply in result:
                    yield self._as_json(reply)
        else:
            steps = iter(result)
            while (reply := await on_thread(partial(next, steps, _END))) is not _END:
                yield self._as_json(reply)

    async def _call(self, request: Any, context: Context) -> Any:
        given = self._read(request)
        arguments = {
            name: given if self._takes_model else getattr(given, _PREFIX + name) for name in self._names
        }
        # What it returns decides, as a decorator may hide what kind of function it is.
        call = partial(self._function, **arguments, **dict.fromkeys(self._contexts, context))
        result = call() if self._is_async else await on_thread(call)
        return await result if inspect.isawaitable(result) else result

    def _read(self, request: Any) -> Any:
        try:
            return self._input.read(request)
        except NotBase64 as error:
            raise SkillError(error) from None
        except ValidationError as error:
            # Its messages may quote a validator's own exception.
            refused = {problem["loc"][0] for problem in error.errors() if problem["loc"]}
            names = [repr(name) for name in request if name in refused] if isinstance(request, dict) else []
            where = f" in {', '.join(names)}" if names else ""
            raise RequestRefused(f"the request is not valid{where}") from error


def _is_context(hint: Any) -> bool:
    """Also as `Context | None`, which a caller could otherwise fill in."""
    is_wrapper = get_origin(hint) in (Annotated, Union, UnionType)
    return hint is Context or (is_wrapper and any(map(_is_context, get_args(hint))))
