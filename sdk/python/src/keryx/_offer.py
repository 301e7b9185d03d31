"""What a program serves for an agent, and the decorators that declare it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, overload

from ._answerer import Answerer
from ._handler import TIMEOUT, Handler
from ._skill import Skill

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Offer:
    skills: dict[str, Skill] = field(default_factory=dict)
    answerer: Answerer | None = None

    def __bool__(self) -> bool:
        return bool(self.skills or self.answerer)

    def including(self, served: Skill | Answerer) -> "Offer":
        if isinstance(served, Answerer):
            return replace(self, answerer=served)
        return replace(self, skills=self.skills | {served.name: served})

    def declaration(self) -> dict[str, Any]:
        return {"skills": [skill.spec for skill in self.skills.values()], "ask": self.answerer is not None}


def listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class Decorators:
    """The decorators that both forms of agent have."""

    def _add(self, served: Skill | Answerer | Handler) -> None:
        raise NotImplementedError

    @overload
    def skill(self, function: F, /) -> F: ...
    @overload
    def skill(
        self,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        idempotent: bool = False,
        approval: bool = False,
        concurrency: int | None = None,
        errors: Sequence[str] = (),
        price: str | None = None,
        labels: Sequence[str] = (),
        clearance: Sequence[str] = (),
        untrusted: bool = False,
        read_only: bool = False,
        model: bool = True,
    ) -> Callable[[F], F]: ...
    def skill(
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        idempotent: bool = False,
        approval: bool = False,
        concurrency: int | None = None,
        errors: Sequence[str] = (),
        price: str | None = None,
        labels: Sequence[str] = (),
        clearance: Sequence[str] = (),
        untrusted: bool = False,
        read_only: bool = False,
        model: bool = True,
    ) -> F | Callable[[F], F]:
        """Serves a function. Its parameters, or its one pydantic model, are the request. A generator streams."""

        def add(function: F) -> F:
            terms: dict[str, Any] = {
                "idempotent": idempotent,
                "approval": approval,
                "concurrency": concurrency,
                "errors": listed(errors),
                "labels": listed(labels),
                "clearance": listed(clearance),
                "untrusted": untrusted,
                "read_only": read_only,
                "model": model,
            }
            if price is not None:
                terms["price"] = price
            self._add(Skill(function, name, description, terms))
            return function

        return add if function is None else add(function)

    def answer(self, function: F, /) -> F:
        """Has a function answer `ask`. It is given the text, and the `Conversation` and `Context` if it takes them."""
        self._add(Answerer(function))
        return function

    @overload
    def on_message(self, function: F, /) -> F: ...
    @overload
    def on_message(self, /, *, timeout: float = TIMEOUT) -> Callable[[F], F]: ...
    def on_message(self, function: F | None = None, /, *, timeout: float = TIMEOUT) -> F | Callable[[F], F]:
        """Has a function handle each message, in order. What it returns is the reply, and if it raises it is retried.

        It is given the `Message`, and a `MessageContext` if it takes a second argument.
        """

        def add(function: F) -> F:
            self._add(Handler(function, timeout))
            return function

        return add if function is None else add(function)
