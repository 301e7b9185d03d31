"""A callable's parameters as the fields of a request."""

from inspect import Parameter
from typing import Annotated, Any, NotRequired, Required, Unpack, get_args, get_origin, get_type_hints

import typing_extensions
from pydantic import BaseModel, ConfigDict, Field, create_model

from ._callable import Callee, is_hint_of
from ._codec import Codec, checked_codec
from ._errors import SkillError, Unfit
from ._models import Context, Conversation

_PREFIX = "field_"


class Parameters:
    def __init__(self, name: str, callee: Callee) -> None:
        hints = {one.name: callee.hint(one) for one in callee.parameters}
        _refuse_misuse(callee.parameters, hints)
        self._contexts = [name for name, hint in hints.items() if is_hint_of(Context, hint)]
        self._taken = [one for one in callee.parameters if one.name not in self._contexts]
        self._own_names = callee.own_names
        self._fields: dict[str, Any] = {}
        # The keys of the `TypedDict` in `**kwargs: Unpack[…]`.
        self._unpacked: list[str] = []
        self._extra: Any = None
        only = self._taken[0] if len(self._taken) == 1 else None
        self._is_whole = bool(only and not _is_variadic(only) and is_model(hints[only.name]))
        if only and self._is_whole:
            self.codec = checked_codec(hints[only.name], f"the parameter {only.name!r}", "read")
            return
        for one in self._taken:
            self._add(one, hints[one.name])
        try:
            self.codec = checked_codec(_model(name, self._fields, self._extra), "its parameters", "read")
        except Exception as error:
            self._blame()
            raise Unfit(str(error)) from error

    def values(self, request: Any, context: Context) -> dict[str, Any]:
        """One for each parameter, from what the codec has read."""
        values: dict[str, Any] = dict.fromkeys(self._contexts, context)
        for one in self._taken:
            if self._is_whole:
                values[one.name] = request
            elif one.kind is one.VAR_KEYWORD:
                values[one.name] = self._keywords(request)
            else:
                values[one.name] = getattr(request, _field(one.name))
        return values

    def _add(self, parameter: Parameter, hint: Any) -> None:
        packed = _packed(hint)
        if parameter.kind is parameter.VAR_POSITIONAL:
            self._add_field(
                parameter.name, packed or list[hint], ... if packed else Field(default_factory=list)
            )
        elif parameter.kind is not parameter.VAR_KEYWORD:
            self._add_field(
                parameter.name, hint, ... if parameter.default is parameter.empty else parameter.default
            )
        elif packed:
            self._add_keys(packed)
        else:
            self._extra = hint

    def _add_keys(self, keys: Any) -> None:
        try:
            hints = get_type_hints(keys, include_extras=True)
        except NameError as error:
            raise Unfit(
                f"the types in {keys.__name__} must exist when the decorator runs: {error}"
            ) from error
        for key, hint in hints.items():
            is_required = key in keys.__required_keys__
            # In an annotation that is a string, the class itself does not see these.
            while (mark := get_origin(hint)) in (Required, NotRequired, typing_extensions.ReadOnly):
                is_required = {Required: True, NotRequired: False}.get(mark, is_required)
                [hint] = get_args(hint)
            if is_hint_of(Context, hint):
                raise Unfit(f"the key {key!r} is a Context, which must be a parameter of its own")
            if key not in self._own_names:
                self._add_field(key, hint, ... if is_required else Field(default_factory=lambda: None))
                self._unpacked.append(key)

    def _add_field(self, name: str, hint: Any, default: Any) -> None:
        if _field(name) in self._fields:
            raise Unfit(f"two of its parameters would be the field {name!r}")
        self._fields[_field(name)] = (hint, default)

    def _keywords(self, request: BaseModel) -> dict[str, Any]:
        extra = request.model_extra or {}
        # Such a key would replace a `Context`, what a partial has bound, or a value that has been validated.
        if clashes := sorted(extra.keys() & self._own_names):
            raise SkillError(f"the request cannot have the field {clashes[0]!r}")
        given = [key for key in self._unpacked if _field(key) in request.model_fields_set]
        return extra | {key: getattr(request, _field(key)) for key in given}

    def _blame(self) -> None:
        """Raises for the first parameter that does not work alone."""
        for name, field in self._fields.items():
            what = f"the parameter {name.removeprefix(_PREFIX)!r}"
            checked_codec(field[0], what, "read")
            try:
                Codec(_model("Alone", {name: field}, None)).read_schema  # noqa: B018 - It may raise.
            except Exception as error:
                raise Unfit(f"{what} does not work: {error}") from error
        checked_codec(self._extra, "its other keywords", "read")


def is_model(hint: Any) -> bool:
    return get_origin(hint) is None and isinstance(hint, type) and issubclass(hint, BaseModel)


def _field(name: str) -> str:
    """A model keeps `json`, `copy` and other names for itself. The rest stay, as validators look them up."""
    is_kept = hasattr(BaseModel, name) or name.startswith(("_", "model_", _PREFIX)) or name == "Config"
    return _PREFIX + name if is_kept else name


def _model(name: str, fields: dict[str, Any], extra: Any) -> type[BaseModel]:
    """`extra` is the type of any other field, or None if there may be none."""
    config = ConfigDict(
        extra="forbid" if extra is None else "allow", alias_generator=lambda name: name.removeprefix(_PREFIX)
    )
    annotations = {} if extra is None else {"__pydantic_extra__": dict[str, extra]}
    base = type("Base", (BaseModel,), {"model_config": config, "__annotations__": annotations})
    model: type[BaseModel] = create_model(name, __base__=base, **fields)
    return model


def _refuse_misuse(parameters: list[Parameter], hints: dict[str, Any]) -> None:
    if len(parameters) == 2 and all(_is_variadic(one) and one.annotation is one.empty for one in parameters):
        raise Unfit("it takes only untyped *args and **kwargs; a decorator must use `functools.wraps`")
    for one in parameters:
        if is_hint_of(Conversation, hints[one.name]):
            raise Unfit(f"the parameter {one.name!r} is a Conversation, which only `answer` gives")
        if _is_variadic(one) and is_hint_of(Context, hints[one.name]):
            raise Unfit(f"the parameter {one.name!r} takes many values, and there is one Context")


def _is_variadic(parameter: Parameter) -> bool:
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _packed(hint: Any) -> Any:
    """The `T` of `Unpack[T]` or `*T`."""
    if get_origin(hint) in (Unpack, typing_extensions.Unpack):
        return get_args(hint)[0]
    if get_origin(hint) is not Annotated and getattr(hint, "__unpacked__", False):
        return tuple[get_args(hint)]  # type: ignore[misc]
    return None
