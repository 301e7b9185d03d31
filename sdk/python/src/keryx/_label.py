"""Labelling a field."""

from typing import Any, ClassVar

from pydantic import GetJsonSchemaHandler

KEYWORD = "x-keryx-label"


class Label:
    """Labels a field of a request or a result: `ssn: Annotated[str, keryx.Label("personal")]`."""

    # Whether this program has made any, so that a reply is worth searching for them.
    is_in_use: ClassVar[bool] = False

    def __init__(self, name: str, /, *more: str) -> None:
        self.names = (name, *more)
        Label.is_in_use = True

    def __repr__(self) -> str:
        return f"Label({', '.join(map(repr, self.names))})"

    def __get_pydantic_json_schema__(
        self, core_schema: Any, handler: GetJsonSchemaHandler | None = None
    ) -> dict[str, Any]:
        if handler is None:
            # The class itself was given, so the arguments have moved up.
            raise TypeError('a Label needs a name, as in `keryx.Label("personal")`')
        # A copy, as another field may have the same type without the label.
        schema = dict(handler(core_schema))
        earlier = schema.get(KEYWORD, [])
        names = sorted({*([earlier] if isinstance(earlier, str) else earlier), *self.names})
        if "$ref" in schema:
            schema = {"allOf": [schema]}
        # A schema leaves out a pattern in Python's own dialect. The node still finds such values in sentences by it.
        pattern = pattern_of(core_schema)
        if pattern and "pattern" not in schema:
            schema["x-keryx-pattern"] = pattern
        return {**schema, KEYWORD: names[0] if len(names) == 1 else names}


def labels_in(schema: Any) -> set[str]:
    """Anywhere in a JSON Schema."""
    if isinstance(schema, list):
        return set().union(*map(labels_in, schema))
    if not isinstance(schema, dict):
        return set()
    own = schema.get(KEYWORD, [])
    return labels_in(list(schema.values())).union([own] if isinstance(own, str) else own)


def pattern_of(core_schema: Any) -> str | None:
    """That of a string, also inside an optional value or a validator."""
    while "pattern" not in core_schema and isinstance(core_schema.get("schema"), dict):
        core_schema = core_schema["schema"]
    pattern = core_schema.get("pattern")
    return None if pattern is None else str(getattr(pattern, "pattern", pattern))
