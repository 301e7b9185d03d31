"""Python values to and from JSON's, with nothing lost.

pydantic does the work, but its JSON mode rounds long decimals, quotes a `Decimal`, takes bytes for UTF-8 text
and turns NaN into null. Those four are put right here.
"""

import copy
import dataclasses
import math
import re
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, Literal

from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic_core import to_json

from . import _json
from ._errors import InvalidInput, Unfit
from ._generator import Generator
from ._label import labels_in
from ._schema import Location, Schema, formats, schemas_at

# From here on, floats are further apart than whole numbers.
_SPARSE = 2**53


class Codec:
    """Reads and writes the values of one type."""

    def __init__(self, hint: Any) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(hint)

    @cached_property
    def read_schema(self) -> Schema:
        return self._adapter.json_schema(schema_generator=Generator)

    @cached_property
    def write_schema(self) -> Schema:
        return self._adapter.json_schema(mode="serialization", schema_generator=Generator)

    @cached_property
    def read_formats(self) -> set[str]:
        return formats(self.read_schema)

    def read(self, value: Any) -> Any:
        """Validates what `_json.loads` gave."""
        prepared = self._prepare(value, value, ())
        if _needs_care(prepared):
            # Not strictly, since a strict type takes a date as a string only from JSON text.
            return self._adapter.validate_python(prepared, strict=False)
        return self._adapter.validate_json(to_json(prepared))

    def write(self, value: Any) -> Any:
        """Gives what `_json.dumps` takes."""
        native = self._native(value)
        if not _needs_care(native):
            return self._dump(value, "json")
        value = _replace(value, _unroll)
        native = self._native(value)
        try:
            written = self._dump(value, "json")
        except ValueError:
            written = self._dump(_replace(value, _blank_binary), "json")
        return self._restore(native, written, written, ())

    def _native(self, value: Any) -> Any:
        try:
            return self._dump(value, "python")
        except TypeError:
            # The models in a set become dicts, which no set can hold.
            return self._dump(_replace(value, _list_set), "python")

    def _dump(self, value: Any, mode: Any) -> Any:
        return self._adapter.dump_python(value, mode=mode, by_alias=True, warnings=False)

    def _prepare(self, value: Any, whole: Any, at: Location) -> Any:
        if isinstance(value, dict):
            return {key: self._prepare(item, whole, (*at, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._prepare(item, whole, (*at, index)) for index, item in enumerate(value)]
        if isinstance(value, str) and "binary" in self.read_formats:
            strings = [one for one in schemas_at(self.read_schema, whole, at) if one.get("type") == "string"]
            if strings and all(one.get("format") == "binary" for one in strings):
                is_hex = all(one.get("contentEncoding") == "base16" for one in strings)
                return _from_hex(value, at) if is_hex else _from_base64(value, at)
        if isinstance(value, Decimal):
            if any(one.get("format") == "decimal" for one in schemas_at(self.read_schema, whole, at)):
                return value
            value = _json.narrow(value)
        if isinstance(value, float) and _SPARSE <= abs(value) < math.inf:
            kinds = [one.get("type") for one in schemas_at(self.read_schema, whole, at)]
            if "integer" in kinds and "number" not in kinds:
                return int(Decimal(repr(value)))
        return value

    def _restore(self, native: Any, written: Any, whole: Any, at: Location) -> Any:
        """Corrects the JSON mode's output from the Python mode's. What a type's own serializer made stays."""
        if isinstance(native, dict) and isinstance(written, dict):
            # Keys that are not strings have become so, in the same order.
            by_key = (
                native if all(isinstance(key, str) for key in native) else dict(zip(written, native.values()))
            )
            return {
                key: self._restore(by_key.get(key), item, whole, (*at, key)) for key, item in written.items()
            }
        if isinstance(native, set | frozenset) and isinstance(written, list) and _needs_care(native):
            # The two modes may order a set differently.
            return [plain(item) for item in native]
        if isinstance(native, list | tuple | deque | Iterator) and isinstance(written, list):
            items = list(native)
            if len(items) == len(written):
                return [
                    self._restore(item, written[index], whole, (*at, index))
                    for index, item in enumerate(items)
                ]
        if isinstance(native, float) and not math.isfinite(native) and not isinstance(written, str):
            raise ValueError(f"JSON has no number {native}")
        if isinstance(native, Decimal) and written == str(native):
            kinds = [one.get("type") for one in self._written_schemas(whole, at)]
            if "string" not in kinds or "number" in kinds:
                return native
        if isinstance(native, bytes | bytearray) and written in ("", native.decode(errors="replace")):
            return _encoded(native, self._written_schemas(whole, at))
        return written

    def _written_schemas(self, whole: Any, at: Location) -> list[Schema]:
        # A request's model need not have a schema.
        with suppress(PydanticUserError):
            return schemas_at(self.write_schema, whole, at)
        return []


_ANY = Codec(Any)
_of_model = lru_cache(maxsize=256)(Codec)


def checked_codec(hint: Any, what: str, use: Literal["read", "write"]) -> Codec:
    """One whose schema exists and can be sent. `what` says where the type stands."""
    try:
        codec = Codec(hint)
        _json.dumps(codec.read_schema if use == "read" else codec.write_schema).encode()
    except Exception as error:
        # The rest of pydantic's text advises settings that do not help here.
        cause = re.split(r"\. Set `|\n", str(error))[0]
        raise Unfit(f"JSON cannot carry the type of {what}: {cause}") from error
    return codec


def plain(value: Any) -> Any:
    """A value of no declared type, as what `_json.dumps` takes."""
    if isinstance(value, BaseModel):
        return _of_model(type(value)).write(value)
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None or type(value) in (str, int, float, bool, Decimal):
        return value
    return _ANY.write(value)


def check_labels(value: Any, declared: set[str]) -> None:
    """The node knows only the labels in a skill's schema, so a value's own type must bring no others."""

    def check(part: Any) -> Any:
        is_typed = isinstance(part, BaseModel) or dataclasses.is_dataclass(part)
        if is_typed and (lost := _labels_of(part.__class__) - declared):
            name = type(part).__name__
            raise TypeError(f"{name} has the label {min(lost)}, so the skill's return type must name it")
        return part

    _replace(value, check)


@lru_cache(maxsize=256)
def _labels_of(kind: Any) -> set[str]:
    with suppress(PydanticUserError):
        return labels_in(_of_model(kind).write_schema)
    return set()


def encode(value: Any) -> bytes:
    """Any value as JSON text."""
    try:
        try:
            return _json.dumps(value).encode()
        except TypeError:
            return _json.dumps(plain(value)).encode()
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidInput(f"it cannot be written as JSON: {error}") from error


class NotBytes(ValueError):
    """Its text names only a field of the value that was read."""


def _encoded(data: bytes | bytearray, schemas: list[Schema]) -> str:
    # `Base64Bytes` and `Base64UrlBytes` are encoded in both modes.
    if any(one.get("format") in ("base64", "base64url") for one in schemas):
        return data.decode()
    encodings = {one.get("contentEncoding") for one in schemas}
    if "base16" in encodings:
        return data.hex()
    return b64encode(data, altchars=b"-_" if "base64url" in encodings else None).decode()


def _from_base64(text: str, at: Location) -> bytes:
    """In either alphabet, padded or not."""
    try:
        return b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise NotBytes(f"the field {'/'.join(map(str, at))!r} takes bytes, and is not base64") from None


def _from_hex(text: str, at: Location) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        raise NotBytes(f"the field {'/'.join(map(str, at))!r} takes bytes, and is not hex") from None


def _needs_care(value: Any) -> bool:
    """Whether pydantic's JSON mode might change a part of it."""
    if isinstance(value, str | int):
        return False
    if isinstance(value, float):
        return not math.isfinite(value)
    if isinstance(value, dict):
        return any(map(_needs_care, value.values()))
    if isinstance(value, list | tuple | set | frozenset | deque):
        return any(map(_needs_care, value))
    return isinstance(value, Decimal | bytes | bytearray | Iterator)


def _unroll(value: Any) -> Any:
    """An iterator could be written only once."""
    return [_replace(item, _unroll) for item in value] if isinstance(value, Iterator) else value


def _list_set(value: Any) -> Any:
    return [_replace(item, _list_set) for item in value] if isinstance(value, set | frozenset) else value


def _blank_binary(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        try:
            value.decode()
        except UnicodeDecodeError:
            return b""
    return value


def _replace(value: Any, change: Callable[[Any], Any]) -> Any:
    """Applies `change` to it, or else to its parts. Only the containers around a changed part are copied."""
    if (new := change(value)) is not value:
        return new
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    parts: dict[Any, Any]
    if isinstance(value, BaseModel):
        parts = dict(value)
    elif is_record:
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, dict):
        parts = value
    elif isinstance(value, list | tuple | set | frozenset | deque):
        parts = dict(enumerate(value))
    else:
        return value
    changed = {key: new for key, part in parts.items() if (new := _replace(part, change)) is not part}
    if not changed:
        return value
    if isinstance(value, BaseModel):
        return value.model_copy(update=changed)
    if is_record:
        record = copy.copy(value)
        for name, part in changed.items():
            object.__setattr__(record, name, part)
        return record
    if isinstance(value, dict):
        return {**value, **changed}
    # A named tuple is made from an iterable by `_make`.
    return getattr(value, "_make", type(value))((parts | changed).values())
