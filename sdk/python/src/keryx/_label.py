"""Labelling a field."""

from typing import Any

from pydantic import GetJsonSchemaHandler

KEYWORD = "x-keryx-label"


class Label:
    """Labels a field of a request or a result: `ssn: Annotated[str, keryx.Label("personal")]`."""

    def __init__(self, name: str, /, *more: str) -> None:
        self.names = (name, *more)

    def __repr__(self) -> str:
        return f"Label({', '.join(map(repr, self.names))})"

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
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


def pattern_of(core_schema: Any) -> str | None:
    """That of a string, also inside an optional value or a validator."""
    while "pattern" not in core_schema and isinstance(core_schema.get("schema"), dict):
        core_schema = core_schema["schema"]
    pattern = core_schema.get("pattern")
    return None if pattern is None else str(getattr(pattern, "pattern", pattern))
