"""A function as a skill: its type hints are the schemas."""

import inspect
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json
from pydantic_core.core_schema import StringSchema

from ._models import Context
from ._threads import on_thread

_END = object()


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
        # Under names of our own, since a model keeps `json`, `copy` and others for itself.
        fields: dict[str, Any] = {
            f"field_{one.name}": (
                Annotated[hints.get(one.name, Any), Field(alias=one.name)],
                ... if one.default is one.empty else one.default,
            )
            for one in parameters
            if one.name in self._names
        }
        model: Any = (
            only
            if self._takes_model
            else create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)
        )
        self._input: TypeAdapter[Any] = TypeAdapter(model)
        reply = hints.get("return", Any)
        self._output: TypeAdapter[Any] = TypeAdapter((*get_args(reply), Any)[0] if self.streams else reply)
        self.spec = {
            "name": self.name,
            "description": description or inspect.getdoc(function) or "",
            "input": self._input.json_schema(schema_generator=_Schemas),
            "output": self._output.json_schema(mode="serialization", schema_generator=_Schemas),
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
        given = self._input.validate_json(to_json(request))
        arguments = {
            name: given if self._takes_model else getattr(given, f"field_{name}") for name in self._names
        }
        # What it returns decides, as a decorator may hide what kind of function it is.
        call = partial(self._function, **arguments, **dict.fromkeys(self._contexts, context))
        result = call() if self._is_async else await on_thread(call)
        return await result if inspect.isawaitable(result) else result

    def _as_json(self, reply: Any) -> Any:
        return self._output.dump_python(reply, mode="json", by_alias=True, warnings=False)


def _is_context(hint: Any) -> bool:
    """Also as `Context | None`, which a caller could otherwise fill in."""
    is_wrapper = get_origin(hint) in (Annotated, Union, UnionType)
    return hint is Context or (is_wrapper and any(map(_is_context, get_args(hint))))


class _Schemas(GenerateJsonSchema):
    def str_schema(self, schema: StringSchema) -> dict[str, Any]:
        """In JSON Schema these classes are ASCII only, so such a pattern is left to pydantic."""
        written = super().str_schema(schema)
        if re.search(r"\\[wdb]", written.get("pattern", ""), re.IGNORECASE):
            del written["pattern"]
        return written
