"""What a JSON Schema says about one part of a value."""

from typing import Any

Schema = dict[str, Any]
# The keys and indexes that lead to a part of a value.
Location = tuple[str | int, ...]


def formats(schema: Any) -> set[str]:
    """Every `format` that occurs in it."""
    if isinstance(schema, list):
        return set().union(*map(formats, schema))
    if not isinstance(schema, dict):
        return set()
    own = {schema["format"]} if isinstance(schema.get("format"), str) else set()
    return own.union(*map(formats, schema.values()))


def schemas_at(root: Schema, value: Any, location: Location) -> list[Schema]:
    """The schemas that a part of `value` may have. A union gives several."""
    schemas = _alternatives(root, root)
    for step in location:
        parts = [_part(schema, step) for schema in schemas if _may_hold(schema, value)]
        schemas = [one for part in parts for one in _alternatives(root, part)]
        value = value[step]
    return schemas


def _alternatives(root: Schema, schema: Any) -> list[Schema]:
    if not isinstance(schema, dict):
        return [{}] if schema else []
    if "$ref" in schema:
        return _alternatives(root, root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {}))
    if members := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return [one for member in members for one in _alternatives(root, member)]
    return [schema]


def _may_hold(schema: Schema, container: Any) -> bool:
    """Tells the members of a union apart by their required fields and their tags."""
    if not isinstance(container, dict):
        return bool(schema.get("type", "array") == "array")
    if schema.get("type", "object") != "object" or not container.keys() >= set(schema.get("required", ())):
        return False
    for name, field in schema.get("properties", {}).items():
        if name in container and isinstance(field, dict):
            choices = [field["const"]] if "const" in field else field.get("enum")
            if choices and container[name] not in choices:
                return False
    return True


def _part(schema: Schema, step: str | int) -> Any:
    if isinstance(step, int):
        first = schema.get("prefixItems", [])
        return first[step] if step < len(first) else schema.get("items", {})
    if step in schema.get("properties", {}):
        return schema["properties"][step]
    # pydantic writes one pattern, for a dict whose keys are constrained.
    return next(iter(schema.get("patternProperties", {}).values()), schema.get("additionalProperties", {}))
