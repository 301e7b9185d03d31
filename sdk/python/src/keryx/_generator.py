"""The JSON Schema of a type: pydantic's, corrected where it says other than what is read and written.

A type that no request could fit raises `TypeError`.
"""

import json
import math
import re
from base64 import b64encode
from collections.abc import Iterator
from decimal import Decimal
from enum import Flag
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaValidator, ValidationError, core_schema, to_json

from ._label import Label
from ._schema import Schema

_BOUNDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}
# JSON Schema's patterns lack these, or have them only for ASCII.
_OWN_DIALECT = re.compile(r"\\[wWdDbBAZ]|\[:\^?[a-z]+:\]|\(\?[#aiLmsu]*[#aLux]|\{,")


class Generator(GenerateJsonSchema):
    # Within a validator that sees the input first, and so may make anything of it.
    _is_converted = False

    def generate_inner(self, schema: Any) -> Schema:
        outside = self._is_converted
        self._is_converted |= schema["type"] in ("function-before", "function-wrap") or _is_own_default(
            schema
        )
        try:
            return super().generate_inner(schema)
        finally:
            self._is_converted = outside

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        """A default is shown only as a caller could send it."""
        default = schema.get("default")
        if isinstance(default, Label) or default is Label:
            raise TypeError(f"a Label is no default; write `Annotated[…, keryx.{default!r}]`")
        if _is_plain_json(default):
            return super().default_schema(schema)
        written = self.generate_inner(schema["schema"])
        if isinstance(default, bytes) and written.get("contentEncoding") == "base64":
            return written | {"default": b64encode(default).decode()}
        return written

    def float_schema(self, schema: core_schema.FloatSchema) -> Schema:
        return _without_infinite_bounds(super().float_schema(schema))

    def enum_schema(self, schema: core_schema.EnumSchema) -> Schema:
        """Flags combine into numbers that are not among the members."""
        if issubclass(schema["cls"], Flag):
            members = ", ".join(f"{member.name} = {member.value}" for member in schema["members"])
            return {"type": "integer", "minimum": 0, "description": f"A sum of: {members}"}
        self._check_choices(schema, schema["members"])
        return super().enum_schema(schema)

    def literal_schema(self, schema: core_schema.LiteralSchema) -> Schema:
        self._check_choices(schema, schema["expected"])
        return super().literal_schema(schema)

    def dict_schema(self, schema: core_schema.DictSchema) -> Schema:
        """JSON's keys are strings, whatever they stand for."""
        keys = schema.get("keys_schema", {"type": "any"})["type"]
        if self._reads_as_it_is() and keys in ("tuple", "frozenset", "model", "dataclass"):
            raise TypeError(f"a {keys} cannot be the key of an object")
        written = super().dict_schema(schema)
        names = written.get("propertyNames", {})
        if "$ref" in names:
            names = self.get_schema_from_definitions(names["$ref"]) or {}
        if self._reads_as_it_is() and any(isinstance(name, float) for name in names.get("enum", ())):
            raise TypeError("a choice of fractions cannot be the key of an object")
        if not all(isinstance(name, str) for name in names.get("enum", ())):
            del written["propertyNames"]
        return written

    def is_subclass_schema(self, schema: core_schema.IsSubclassSchema) -> Schema:
        return self.handle_invalid_for_json_schema(schema, "a class")

    def model_field_schema(self, schema: core_schema.ModelField) -> Schema:
        """pydantic lists a field that has only an `AliasPath` under a name that it then does not read."""
        alias = schema.get("validation_alias")
        if self.mode == "validation" and isinstance(alias, list):
            paths: list[Any] = [path for path in alias if isinstance(path, list)] or [alias]
            config = self._config.config_dict
            is_by_name = config.get("populate_by_name") or config.get("validate_by_name")
            is_blocked = schema["schema"]["type"] != "default" or config.get("extra") == "forbid"
            if is_blocked and not is_by_name and all(len(path) > 1 for path in paths):
                raise TypeError("a schema cannot describe an AliasPath; use a nested model")
        return super().model_field_schema(schema)

    def str_schema(self, schema: core_schema.StringSchema) -> Schema:
        """A pattern that would mean something else in JSON Schema is left to pydantic."""
        written = super().str_schema(schema)
        has_flags = getattr(schema.get("pattern"), "flags", re.UNICODE) != re.UNICODE
        if has_flags or _OWN_DIALECT.search(written.get("pattern", "")):
            written.pop("pattern", None)
        return written

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> Schema:
        """It is written as a number. A caller whose numbers are floats may send its digits as a string."""
        number: Schema = {"type": "number", "format": "decimal"}
        if self.mode == "serialization":
            return number
        number |= {_BOUNDS[name]: bound for name, bound in schema.items() if name in _BOUNDS}
        return {"anyOf": [_without_infinite_bounds(number), {"type": "string"}]}

    def bytes_schema(self, schema: core_schema.BytesSchema) -> Schema:
        """Bounds on the length are about the bytes and not their base64, so they are left to pydantic."""
        config = self._config.config_dict
        encoding = config.get("ser_json_bytes")
        if self.mode == "validation":
            encoding = config.get("val_json_bytes") or encoding
        if encoding == "hex":
            return {"type": "string", "format": "binary", "contentEncoding": "base16"}
        if encoding == "base64" and self.mode == "serialization":
            return {"type": "string", "format": "binary", "contentEncoding": "base64url"}
        return {"type": "string", "format": "binary", "contentEncoding": "base64"}

    def _reads_as_it_is(self) -> bool:
        return self.mode == "validation" and not self._is_converted

    def _check_choices(self, schema: Any, choices: list[Any]) -> None:
        if not self._reads_as_it_is():
            return
        validator = SchemaValidator(schema)
        for choice in choices:
            try:
                validator.validate_json(to_json(choice))
            except ValidationError:
                raise TypeError(
                    f"pydantic cannot read {choice!r} from JSON; use strings, numbers, a StrEnum or an IntEnum"
                ) from None


def _is_own_default(schema: Any) -> bool:
    """As in `kind: Literal[Kind.A] = Kind.A`, which a caller need never send."""
    return schema["type"] == "default" and len(schema["schema"].get("expected", ())) == 1


def _is_plain_json(value: Any) -> bool:
    """False if it holds bytes, NaN or infinity, or has no JSON at all."""
    if isinstance(value, Iterator):
        # Writing it would use it up.
        return False
    try:
        text = to_json(value, bytes_mode="hex")
        json.dumps(json.loads(text), allow_nan=False)
        return text == to_json(value)
    except ValueError:
        return False


def _without_infinite_bounds(schema: Schema) -> Schema:
    return {
        key: value
        for key, value in schema.items()
        if not (isinstance(value, float | Decimal) and math.isinf(value))
    }
