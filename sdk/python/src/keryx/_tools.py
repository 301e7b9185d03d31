"""Another agent's skills as plain functions, which frameworks read as they would their users' own."""

import inspect
import itertools
import keyword
from collections.abc import Awaitable, Callable, Container, Sequence
from inspect import Parameter
from typing import Any

from pydantic import BaseModel

from ._errors import NotFound
from ._hints import Hints, identifier, is_closed
from ._models import Card, SkillInfo
from ._schema import Schema

# The skills by which a bridge carries its own protocol.
_TUNNELS = "keryx."
# Frameworks make a pydantic model of a signature, and LangChain keeps these parameters for itself.
_RESERVED = {
    *dir(BaseModel),
    "self",
    "cls",
    "args",
    "kwargs",
    "config",
    "callbacks",
    "run_manager",
    "runtime",
}


class Tool:
    """The signature of one skill, and the request that a call of it stands for."""

    def __init__(self, name: str, skill: SkillInfo) -> None:
        self.skill = skill.name
        self._name = name
        self._description = skill.description.strip() or f"Calls the skill {skill.name}."
        self._parameters: dict[str, Parameter] = {}
        # The field that each parameter stands for. A parameter with none is merged into the request.
        self._fields: dict[str, str] = {}
        hints = Hints(skill.input)
        schema, inside = hints.flatten(skill.input)
        is_object = schema.get("type", "object") == "object"
        self._is_whole = not (is_object and ("properties" in schema or is_closed(schema)))
        if self._is_whole:
            may_be_empty = is_object and not schema.keys() & {"required", "anyOf", "oneOf", "enum", "const"}
            hint = Hints(skill.input).of(skill.input, or_none=may_be_empty)
            self._add("request", hint, None if may_be_empty else Parameter.empty)
        else:
            self._add_fields(hints, schema, inside)
        reply = Hints(skill.output).of(skill.output)
        self._signature = inspect.Signature(
            list(self._parameters.values()),
            return_annotation=list[reply] if skill.stream else reply,  # type: ignore[valid-type]
        )

    def as_async(self, call: Callable[[Any], Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        async def tool(*positional: Any, **named: Any) -> Any:
            return await call(self._request(positional, named))

        return self._describe(tool)

    def as_blocking(self, call: Callable[[Any], Any]) -> Callable[..., Any]:
        def tool(*positional: Any, **named: Any) -> Any:
            return call(self._request(positional, named))

        return self._describe(tool)

    def _add_fields(self, hints: Hints, schema: Schema, inside: tuple[str, ...]) -> None:
        required = dict.fromkeys(schema.get("required", ()), True)
        properties = schema.get("properties", {})
        fields = {field: properties.get(field, True) for field in [*properties, *required]}
        names = _names([field for field, part in fields.items() if part is not False], "field", _RESERVED)
        for field, name in names.items():
            part = fields[field]
            default = part.get("default") if isinstance(part, dict) else None
            hint = hints.of(part, inside, or_none=field not in required and default is None)
            self._add(name, hint, Parameter.empty if field in required else default)
            self._fields[name] = field
        # Most schemas that say nothing of other fields mean to have none.
        if schema.get("additionalProperties", False) is not False or "patternProperties" in schema:
            hint = dict[str, hints.others(schema, inside)] | None  # type: ignore[misc]
            self._add(_free("other_fields", self._parameters), hint, None)

    def _add(self, name: str, hint: Any, default: Any) -> None:
        # JSON's fields have no order, so only a whole request can be given by position.
        kind = Parameter.POSITIONAL_OR_KEYWORD if self._is_whole else Parameter.KEYWORD_ONLY
        self._parameters[name] = Parameter(name, kind, default=default, annotation=hint)

    def _request(self, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
        try:
            given = self._signature.bind(*positional, **named).arguments
        except TypeError as error:
            raise TypeError(f"{self._name}(): {error}") from None
        # Some frameworks pass every default, and `None` then stands for a field that was left out.
        given = {name: value for name, value in given.items() if not self._is_left_out(name, value)}
        if self._is_whole:
            return given.get("request", {})
        others: dict[str, Any] = next(
            (value for name, value in given.items() if name not in self._fields), {}
        )
        return others | {self._fields[name]: value for name, value in given.items() if name in self._fields}

    def _is_left_out(self, name: str, value: Any) -> bool:
        return value is None and self._parameters[name].default is None

    def _describe(self, tool: Any) -> Callable[..., Any]:
        tool.__name__ = tool.__qualname__ = self._name
        tool.__doc__ = self._description
        tool.__signature__ = self._signature
        tool.__annotations__ = {name: one.annotation for name, one in self._parameters.items()}
        tool.__annotations__["return"] = self._signature.return_annotation
        return tool  # type: ignore[no-any-return]


def tools_of(card: Card, wanted: Sequence[str]) -> list[Tool]:
    skills = {skill.name: skill for skill in card.skills if not skill.name.startswith(_TUNNELS)}
    if missing := [name for name in wanted if name not in skills]:
        raise NotFound(f"the agent offers no skill {missing[0]!r}; it has: {', '.join(skills) or 'none'}")
    names = _names(list(skills), "skill", ())
    return [Tool(names[name], skills[name]) for name in wanted or skills]


def _names(texts: list[str], fallback: str, reserved: Container[str]) -> dict[str, str]:
    """A different Python name for each. One that is such a name already keeps it."""

    def usable(text: str) -> str:
        name = identifier(text, fallback)
        if name.startswith(("model_dump", "model_validate", "v__")) or (
            name.startswith("model_") and name in reserved
        ):
            return f"{fallback}_{name}"[:58]
        return f"{name}_" if keyword.iskeyword(name) or name in reserved else name

    names = {text: usable(text) for text in texts}
    taken = {name for text, name in names.items() if name == text}
    for text, name in names.items():
        if name != text:
            names[text] = _free(name, taken)
            taken.add(names[text])
    return names


def _free(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(one for one in itertools.chain([name], numbered) if one not in taken)
