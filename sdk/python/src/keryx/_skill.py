"""A function as a skill: its type hints are the schemas."""

import asyncio
import inspect
import json
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from contextvars import copy_context
from functools import partial
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, create_model

from ._models import Context

_END = object()
# The loop's own pool has only a few threads, and skills that wait for each other would use them up.
_threads = ThreadPoolExecutor(256, "keryx-skill")


async def _on_thread(work: Callable[[], Any]) -> Any:
    return await asyncio.get_running_loop().run_in_executor(_threads, copy_context().run, work)


class Skill:
    def __init__(
        self, function: Callable[..., Any], name: str | None, description: str | None, idempotent: bool
    ) -> None:
        self._function = function
        self.name = name or function.__name__
        self.streams = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        hints = get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())
        if any(one.kind not in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY) for one in parameters):
            raise TypeError(f"the skill {self.name} can take only parameters that have names")
        self._contexts = [one.name for one in parameters if hints.get(one.name) is Context]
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
            "input": self._input.json_schema(),
            "output": self._output.json_schema(mode="serialization"),
            "idempotent": idempotent,
            "stream": self.streams,
        }

    async def replies(self, request: Any, context: Context) -> AsyncGenerator[Any]:
        """Each as JSON. A function that is not async runs on a thread."""
        given = self._input.validate_json(json.dumps(request))
        arguments = {
            name: given if self._takes_model else getattr(given, f"field_{name}") for name in self._names
        }
        async with aclosing(self._run(arguments | dict.fromkeys(self._contexts, context))) as replies:
            async for reply in replies:
                yield self._output.dump_python(reply, mode="json", by_alias=True, warnings=False)

    async def _run(self, arguments: dict[str, Any]) -> AsyncGenerator[Any]:
        if inspect.isasyncgenfunction(self._function):
            async with aclosing(self._function(**arguments)) as replies:
                async for reply in replies:
                    yield reply
        elif self.streams:
            steps = self._function(**arguments)
            while (reply := await _on_thread(partial(next, steps, _END))) is not _END:
                yield reply
        elif inspect.iscoroutinefunction(self._function):
            yield await self._function(**arguments)
        else:
            yield await _on_thread(partial(self._function, **arguments))
