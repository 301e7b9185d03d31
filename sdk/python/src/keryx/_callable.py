"""What any callable is called, takes and gives, seen through its partials, wrappers and methods."""

import inspect
import sys
from collections import abc
from functools import partial
from inspect import Parameter
from types import FrameType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from ._errors import Unfit
from ._threads import on_thread

_END = object()
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# pydantic has no schema for these, so a function that returns one can only mean a stream.
_STREAMS = (abc.Iterator, abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)


class Callee:
    def __init__(self, function: Any) -> None:
        if not callable(function):
            raise Unfit("it is not callable")
        self._function = function
        self._layers = _layers(function)
        self.is_async = any(map(inspect.iscoroutinefunction, _until_wrapped(self._layers)))
        self.is_generator = any(
            inspect.isgeneratorfunction(layer) or inspect.isasyncgenfunction(layer) for layer in self._layers
        )
        try:
            self._signature = _signature(function)
        except (ValueError, NameError) as error:
            raise Unfit(f"its signature cannot be read ({error}); call it from a function") from error
        partials = [layer for layer in self._layers if isinstance(layer, partial)]
        # What a partial binds is often a secret or a handle, so callers neither see nor replace it.
        self.bound = {name for layer in partials for name in layer.keywords}
        self.parameters = [one for one in self._signature.parameters.values() if one.name not in self.bound]
        self._namespace = _namespace(self._layers)
        self._refuse_unbound_method()
        if any(map(_makes_context_manager, self._layers)):
            raise Unfit("it gives a context manager; enter that in a function")
        self._is_by_position = self._needs_positions()

    @property
    def own_names(self) -> set[str]:
        """The keywords that would not end up in its `**kwargs`, those that are bound already included."""
        code = getattr(self._layers[-1], "__code__", None)
        names = (
            code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
            if code
            else ()
        )
        by_keyword = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        return {*names, *self.bound, *(one.name for one in self.parameters if one.kind in by_keyword)}

    def hint(self, parameter: Parameter) -> Any:
        return self._resolve(parameter.annotation, f"the parameter {parameter.name!r}")

    def reply(self) -> tuple[Any, bool]:
        """The type of each reply, and whether there is a stream of them."""
        hint = self._resolve(self._signature.return_annotation, "the result")
        if _kind(hint) in (abc.Awaitable, abc.Coroutine):
            hint = (Any, *get_args(_bare(hint)))[-1]
        if _kind(hint) in _STREAMS or (
            self.is_generator and _kind(hint) in (abc.Generator, abc.Iterable, list)
        ):
            return (*get_args(_bare(hint)), Any)[0], True
        return (Any, True) if self.is_generator else (hint, False)

    async def call(self, values: dict[str, Any]) -> Any:
        """`values` has one for each parameter: a sequence for `*args`, and a dict for `**kwargs`.

        A function that is not async runs on a thread. What it returns decides whether that is awaited, as a
        decorator may hide what kind of function it is.
        """
        positional, named = self._arrange(values, by_position=self._is_by_position)
        call = partial(self._function, *positional, **named)
        result = call() if self.is_async else await on_thread(call)
        return await result if inspect.isawaitable(result) else result

    def _arrange(self, values: dict[str, Any], *, by_position: bool) -> tuple[list[Any], dict[str, Any]]:
        positional: list[Any] = []
        named: dict[str, Any] = {}
        for one in self.parameters:
            value = values[one.name]
            if one.kind is one.VAR_POSITIONAL:
                positional.extend(value)
            elif one.kind is one.VAR_KEYWORD:
                named |= value
            elif one.kind is one.POSITIONAL_ONLY or (by_position and one.kind is one.POSITIONAL_OR_KEYWORD):
                positional.append(value)
            else:
                named[one.name] = value
        return positional, named

    def _needs_positions(self) -> bool:
        """Keywords are preferred, but `*args`, `singledispatch` and some wrappers cannot do with them."""
        if any(one.kind is one.VAR_POSITIONAL for one in self.parameters):
            return True
        if any(hasattr(layer, "dispatch") and hasattr(layer, "registry") for layer in self._layers):
            return True
        try:
            outer = inspect.signature(self._function, follow_wrapped=False)
        except ValueError:
            return False
        for by_position in False, True:
            positional, named = self._arrange(
                {one.name: {} for one in self.parameters}, by_position=by_position
            )
            try:
                outer.bind(*positional, **named)
            except TypeError:
                continue
            return by_position
        raise Unfit("its wrapper does not take the parameters of the function that it wraps")

    def _refuse_unbound_method(self) -> None:
        scopes = getattr(self._layers[-1], "__qualname__", "").split(".")[:-1]
        is_in_class = bool(scopes) and scopes[-1] != "<locals>"
        if is_in_class and self.parameters and self.parameters[0].name in ("self", "cls"):
            raise Unfit("it is a method with no instance; pass the method of an object, as in `shop.order`")

    def _resolve(self, annotation: Any, what: str) -> Any:
        if annotation is Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            return get_type_hints(holder, {}, self._namespace, include_extras=True)["it"]
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            raise Unfit(f"the type of {what} must exist when the decorator runs: {error}") from error


def name_of(function: Any) -> str:
    if isinstance(name := getattr(function, "__name__", None), str):
        return name
    return name_of(function.func) if isinstance(function, partial) else type(function).__name__


def description_of(function: Any) -> str:
    if isinstance(function, partial) and "__doc__" not in vars(function):
        return description_of(function.func)
    if inspect.isroutine(function):
        return inspect.getdoc(function) or ""
    # A class's own docstring alone: those of `BaseModel` and `object` say nothing about it.
    method = type(function).__call__
    own = method.__doc__ if inspect.isfunction(method) and not isinstance(function, type) else None
    return inspect.cleandoc(own or function.__doc__ or "")


def is_hint_of(kind: type, hint: Any) -> bool:
    """Also as `kind | None`, which a caller could otherwise fill in."""
    is_wrapper = get_origin(hint) in (Annotated, Union, UnionType)
    return hint is kind or (is_wrapper and any(is_hint_of(kind, part) for part in get_args(hint)))


async def each(items: Any) -> abc.AsyncGenerator[Any]:
    """The items of any iterable. One that is not async takes each step on a thread."""
    if isinstance(items, abc.AsyncIterable):
        try:
            async for item in items:
                yield item
        finally:
            if isinstance(items, abc.AsyncGenerator):
                await items.aclose()
    else:
        steps = iter(items)
        while (item := await on_thread(partial(next, steps, _END))) is not _END:
            yield item


def _layers(function: Any) -> list[Any]:
    """The callable, and each one that it calls in turn."""
    layers = [function]
    while (inner := _inner(layers[-1])) is not None and not any(inner is layer for layer in layers):
        layers.append(inner)
    return layers


def _inner(function: Any) -> Any:
    if isinstance(function, partial):
        return function.func
    if inspect.ismethod(function):
        return function.__func__
    if hasattr(function, "__wrapped__"):
        return function.__wrapped__
    if isinstance(function, type):
        raise Unfit("a class must be a pydantic model or a dataclass, with nothing bound; pass an instance")
    return function.__call__ if inspect.isfunction(type(function).__call__) else None


def _makes_context_manager(function: Any) -> bool:
    made_by = function.__code__.co_qualname.partition(".")[0] if inspect.isfunction(function) else ""
    return made_by in ("contextmanager", "asynccontextmanager")


def _until_wrapped(layers: list[Any]) -> list[Any]:
    """A wrapper that is not async may block, whatever it wraps."""
    first = next((index for index, layer in enumerate(layers) if inspect.isfunction(layer)), len(layers))
    return layers[: first + 1]


def _signature(function: Any) -> inspect.Signature:
    """As `inspect` has it, but a wrapper that names all of its own parameters is taken at its word."""
    if isinstance(function, partial):
        # A fresh one, since `update_wrapper` would hide what is bound.
        return inspect.signature(partial(_Described(function.func), *function.args, **function.keywords))
    if inspect.ismethod(function):
        return inspect.signature(partial(_Described(function.__func__), function.__self__))
    if inspect.isfunction(function):
        own = inspect.signature(function, follow_wrapped=False)
        if hasattr(function, "__signature__") or not any(
            one.kind in _VARIADIC for one in own.parameters.values()
        ):
            return own
    if hasattr(function, "__wrapped__") and not hasattr(function, "__signature__"):
        return _signature(function.__wrapped__)
    return inspect.signature(function)


class _Described:
    """Stands for a callable, so that `inspect` works out what binding leaves of our signature of it."""

    def __init__(self, function: Any) -> None:
        self.__signature__ = _signature(function)

    def __call__(self, *_: Any, **__: Any) -> None:
        pass


def _namespace(layers: list[Any]) -> dict[str, Any]:
    """The names that its annotations may use: those of its module, and of the scopes around it."""
    function = layers[-1]
    module = getattr(function, "__globals__", {})
    scopes: list[dict[str, Any]] = []
    frame: FrameType | None = sys._getframe()
    while frame:
        is_around = getattr(function, "__qualname__", "").startswith(f"{frame.f_code.co_qualname}.")
        if is_around and frame.f_globals is module:
            scopes.append(dict(frame.f_locals))
        frame = frame.f_back
    names = dict(module)
    for scope in reversed(scopes):
        names |= scope
    generics = list(getattr(function, "__type_params__", ()))
    for owner in [layer.__self__ for layer in layers if inspect.ismethod(layer)]:
        for kind in reversed((owner if isinstance(owner, type) else type(owner)).__mro__):
            names.setdefault(kind.__name__, kind)
            names |= {name: value for name, value in vars(kind).items() if isinstance(value, type)}
            generics = [*getattr(kind, "__type_params__", ()), *generics]
    return names | {generic.__name__: generic for generic in generics}


def _bare(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) is Annotated else hint


def _kind(hint: Any) -> Any:
    return get_origin(_bare(hint)) or _bare(hint)
