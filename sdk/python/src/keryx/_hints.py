"""Type hints for the JSON values of another agent's schema.

The schema is a peer's text. No part of it is evaluated, its patterns are never run, and the work on it is
bounded. What a hint cannot say becomes `Any`, as the agent checks each request against the schema itself.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired, Union, cast

from pydantic import ConfigDict, Field, GetJsonSchemaHandler
from typing_extensions import TypedDict

from ._schema import Schema

# With every reference written out, as some frameworks do. Real schemas have a few hundred parts.
_MOST_PARTS = 2000
_DEEPEST = 16
_SCALARS: dict[str, Any] = {"string": str, "integer": int, "number": float, "boolean": bool, "null": None}
_NUMBER_BOUNDS = {"minimum": "ge", "exclusiveMinimum": "gt", "maximum": "le", "exclusiveMaximum": "lt"}
_LENGTH_BOUNDS = {
    "string": {"minLength": "min_length", "maxLength": "max_length"},
    "array": {"minItems": "min_length", "maxItems": "max_length"},
}
_SHOWN = {
    "format": str,
    "pattern": str,
    "contentEncoding": str,
    "uniqueItems": bool,
    "multipleOf": int | float,
}


@dataclass(frozen=True)
class Shown:
    """Keywords that a model should see in a tool's schema, and that only the agent enforces."""

    keywords: tuple[tuple[str, Any], ...]

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> Schema:
        return handler(schema) | dict(self.keywords)


class Hints:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._parts = 0

    def flatten(self, schema: Any, inside: tuple[str, ...] = ()) -> tuple[Schema, tuple[str, ...]]:
        """With its `$ref` and `allOf` merged in. `inside` lists the references that have led to it."""
        self._parts += 1
        if not isinstance(schema, dict) or self._parts > _MOST_PARTS or len(inside) > _DEEPEST:
            return {}, inside
        bases = [(base, (*inside, "")) for base in _list(schema.get("allOf"))]
        if isinstance(reference := schema.get("$ref"), str):
            target = self._follow(reference)
            if reference in inside:
                # Frameworks and providers differ on recursive types, so the cycle is cut here.
                bases.append(({"type": _dict(target).get("type")}, inside))
            else:
                inside = (*inside, reference)
                bases.append((target, inside))
        merged: Schema = {}
        for part in [*(self.flatten(*base)[0] for base in bases), schema]:
            for key, value in part.items():
                if key == "properties":
                    merged[key] = merged.get(key, {}) | _dict(value)
                elif key == "required":
                    merged[key] = merged.get(key, []) + [
                        name for name in _list(value) if isinstance(name, str)
                    ]
                elif key not in ("$ref", "allOf"):
                    merged[key] = value
        return merged, inside

    def of(self, schema: Any, inside: tuple[str, ...] = (), *, or_none: bool = False) -> Any:
        schema, inside = self.flatten(schema, inside)
        members = self._members(schema, (*inside, ""))
        if or_none or schema.get("nullable") is True:
            members.append(None)
        hint = Any if Any in members else Union[tuple(members)]  # noqa: UP007 - `|` does not take every hint.
        if isinstance(description := schema.get("description"), str):
            return Annotated[hint, Field(description=description)]
        return hint

    def _members(self, schema: Schema, inside: tuple[str, ...]) -> list[Any]:
        choices = [schema["const"]] if "const" in schema else _list(schema.get("enum"))
        if choices and all(map(_fits_literal, choices)):
            return [Literal[tuple(choices)]]
        alternatives = _list(schema.get("anyOf")) or _list(schema.get("oneOf"))
        if alternatives and "properties" not in schema:
            own = {"type": schema["type"]} if "type" in schema else {}
            return [self.of(own | _dict(one), inside) for one in alternatives]
        kinds = schema.get("type") or ("object" if "properties" in schema else None)
        kinds = dict.fromkeys(kind for kind in _list(kinds) or [kinds] if isinstance(kind, str))
        return [self._bounded(kind, schema, inside) for kind in kinds] or [Any]

    def _bounded(self, kind: str, schema: Schema, inside: tuple[str, ...]) -> Any:
        hint = self._of_kind(kind, schema, inside)
        if hint in (None, Any):
            return hint
        bounds: dict[str, Any] = {}
        shown = [(key, schema[key]) for key, fit in _SHOWN.items() if isinstance(schema.get(key), fit)]
        if (choices := _list(schema.get("enum"))) and all(isinstance(one, int | float) for one in choices):
            shown.append(("enum", tuple(choices)))
        for key, name in _LENGTH_BOUNDS.get(kind, {}).items():
            if type(schema.get(key)) is int and 0 <= schema[key] < 2**32:
                bounds[name] = schema[key]
        for key, name in _NUMBER_BOUNDS.items() if kind in ("integer", "number") else ():
            bound: Any = schema.get(key)
            if type(bound) not in (int, float, Decimal) or not -(2**63) < bound < 2**63:
                continue
            if type(bound) is int or (kind == "number" and type(bound) is float):
                bounds[name] = bound
            else:
                shown.append((key, float(bound)))
        if bounds:
            hint = Annotated[hint, Field(**bounds)]
        return Annotated[hint, Shown(tuple(shown))] if shown else hint

    def _of_kind(self, kind: str, schema: Schema, inside: tuple[str, ...]) -> Any:
        if kind == "object":
            return self._object(schema, inside)
        if kind != "array":
            return _SCALARS.get(kind, Any)
        items = schema.get("items")
        if first := _list(schema.get("prefixItems")):
            is_closed = items is False or schema.get("maxItems") == len(first)
            items = {"anyOf": [*first, *([] if is_closed else [items])]}
        return list[self.of(items, inside)]  # type: ignore[misc]

    def _object(self, schema: Schema, inside: tuple[str, ...]) -> Any:
        if not (properties := schema.get("properties")):
            return dict[str, self.others(schema, inside)]  # type: ignore[misc]
        required = set(schema.get("required", ()))
        fields = {name: self.of(part, inside) for name, part in properties.items() if part is not False}
        fields = {name: hint if name in required else NotRequired[hint] for name, hint in fields.items()}
        title = schema.get("title")
        name = identifier(title, "Object") if isinstance(title, str) else "Object"
        record = cast(Any, TypedDict)(name, fields)
        # pydantic's default would drop other fields in silence.
        record.__pydantic_config__ = ConfigDict(extra="forbid" if is_closed(schema) else "allow")
        return record

    def others(self, schema: Schema, inside: tuple[str, ...]) -> Any:
        """The hint of an object's fields that it does not list."""
        return Any if "patternProperties" in schema else self.of(schema.get("additionalProperties"), inside)

    def _follow(self, reference: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            return None
        part = self._root
        for step in reference.split("/")[1:]:
            part = _dict(part).get(step.replace("~1", "/").replace("~0", "~"))
        return part


def is_closed(schema: Schema) -> bool:
    """Whether an object has only the fields that it lists."""
    return schema.get("additionalProperties") is False and "patternProperties" not in schema


def identifier(text: str, fallback: str) -> str:
    """In ASCII, and short enough for a suffix within the 64 characters that models' APIs allow a name."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", text).lstrip("_")[:58]
    return name if name[:1].isalpha() else f"{fallback}_{name}".rstrip("_")[:58]


def _fits_literal(value: Any) -> bool:
    return isinstance(value, str | None) or (isinstance(value, int) and abs(value) < 2**63)


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _dict(value: Any) -> Schema:
    return value if isinstance(value, dict) else {}
