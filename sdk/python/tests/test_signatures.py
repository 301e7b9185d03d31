"""Whatever a signature can hold works, or is refused at the decorator."""

import enum
import math
import re
import sqlite3
import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from functools import lru_cache, partial, singledispatch, update_wrapper, wraps
from pathlib import PurePosixPath
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypeVar, Unpack
from uuid import UUID

import keryx
import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    Base64UrlBytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    RootModel,
    validate_call,
)
from typing_extensions import TypedDict

T = TypeVar("T")
MISSING = object()


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    LOW = 1


class Planet(enum.Enum):
    MARS = (6.4e23, 3.4e6)


class Tagged(BaseModel):
    kind: Literal[Colour.RED] = Colour.RED


class Hex(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex")
    data: bytes


class UrlSafe(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64")
    data: bytes


class Right(enum.Flag):
    READ = 1
    WRITE = 2


class Options(TypedDict):
    size: int
    day: NotRequired[date]


class Pair(NamedTuple):
    left: int
    right: str


@dataclass
class Point:
    x: int
    tags: list[str] = field(default_factory=list)


class Page(BaseModel, Generic[T]):
    items: list[T]


class Tree(BaseModel):
    children: list["Tree"] = []


class Question(BaseModel):
    answer: "Reply"


class Reply(BaseModel):
    follow_up: Question | None


class Shop:
    """A shop."""

    class Order(BaseModel):
        count: int

    def order(self, first: "Order", times: int = 2) -> int:
        return first.count * times

    @classmethod
    def named(cls, name: str) -> str:
        return f"{cls.__name__} {name}"

    def keep(self, **fields: int) -> dict[str, int]:
        return fields

    async def __call__(self, day: "date") -> AsyncIterator[int]:
        """Gives the year."""
        yield day.year

    def __len__(self):
        return 0


def lookup(key: str, city: str, secret: str = "", **more: str) -> list[Any]:
    """Looks a city up."""
    return [key, city, secret, more]


def add(a: int, b: int = 1) -> int:
    return a + b


def cases():
    """Each function, with a request and its reply."""

    def positional(a: int, b: int = 2, /, c: int = 3, *, d: int = 4):
        return [a, b, c, d]

    def variadic(first: int, *days: date, **sizes: bytes):
        return repr([first, days, sizes])

    def packed(*pair: *tuple[int, date], **options: Unpack[Options]):
        return repr([pair, options])

    def models(*pages: Page[int]):
        return [page.items for page in pages]

    def names(model_config: int, _x: int, __y__: int, json: int, self: int, field_json: int, größe: int):
        return [model_config, _x, __y__, json, self, field_json, größe]

    def fields(
        a: int = Field(5, ge=1),
        b: list[int] = Field(default_factory=list),  # noqa: B008
        c: int = Field(validation_alias=AliasChoices("see", "sea")),
        d: Annotated[int, Field(default=7)] = 7,
    ):
        return [a, b, c, d]

    def defaults(
        top: float = math.inf,
        nested: tuple[float, ...] = (math.nan,),
        data: bytes = b"\xff",
        given: Any = MISSING,
        ratio: Annotated[float, Field(le=math.inf)] = 1,
    ):
        return [repr([top, nested, data]), given is MISSING]

    def records(point: Point, options: Options, pair: Pair) -> tuple[Point, Options, Pair]:
        return point, options, pair

    def choices(
        colour: Colour,
        only: Annotated[Literal[Colour.RED], BeforeValidator(lambda text: Colour(text))],
        rights: Right,
    ) -> tuple[str, Right]:
        return repr([colour, only]), rights

    def keyed(counts: dict[Level, int], tagged: Tagged) -> dict[Level, int]:
        return counts

    def encoded(a: Hex, b: UrlSafe) -> tuple[Hex, UrlSafe, bytes, Base64UrlBytes]:
        return a, b, a.data + b.data, a.data

    def dependent(a: int, b: Annotated[int, AfterValidator(lambda b, info: b + info.data["a"])]):
        return b

    def dialects(
        a: Annotated[str, Field(pattern="^[[:alpha:]]+$")], b: Annotated[str, Field(pattern=r"\Ab")]
    ):
        return a + b

    def containers(a: set[int], b: frozenset[str], c: dict[int, bool]) -> tuple[str, set[int]]:
        return repr([a, b, c]), a

    def scalars(id: UUID, wait: timedelta, path: PurePosixPath, cost: Decimal):
        return [id.int, wait.seconds, path.name, cost]

    def generic(value: T, page: Page[T]) -> list[T]:
        return [value, *page.items]

    def recursive(tree: Tree) -> Tree:
        return tree

    def root(numbers: RootModel[list[int]]) -> int:
        return sum(numbers.root)

    def forward(question: "Question") -> "list[Question]":
        return [question]

    def later(n: int) -> Awaitable[int]:
        async def work():
            return n

        return work()

    def lazy(n: int) -> Iterator[int]:
        return iter(range(n))

    async def bare(n: int) -> AsyncIterator:
        yield n

    def annotated(n: int) -> Annotated[Iterator[int], "numbers"]:
        yield n

    @singledispatch
    def dispatched(value: int | str) -> str:
        return type(value).__name__

    @wraps(add)
    def narrowed(b):
        return add(10, b)

    def lookalike(words: Annotated[str, Field(pattern=re.compile("^abc$", re.IGNORECASE))]):
        return words

    day = "2027-01-02"
    as_date = "datetime.date(2027, 1, 2)"
    named = {"model_config": 1, "_x": 2, "__y__": 3, "json": 4, "self": 5, "field_json": 6, "größe": 7}
    tree = {"children": [{"children": []}]}
    yield positional, {"a": 1, "c": 5}, [1, 2, 5, 4]
    yield variadic, {"first": 1}, "[1, (), {}]"
    yield variadic, {"first": 1, "days": [day], "a-b": "/w=="}, f"[1, ({as_date},), {{'a-b': b'\\xff'}}]"
    yield (
        variadic,
        {"first": 1, "field_first": "", "sizes": ""},
        "[1, (), {'field_first': b'', 'sizes': b''}]",
    )
    yield packed, {"pair": [1, day], "size": 2}, f"[(1, {as_date}), {{'size': 2}}]"
    yield models, {"pages": [{"items": [1]}]}, [[1]]
    yield names, named, [*named.values()]
    yield fields, {"see": 3}, [5, [], 3, 7]
    yield defaults, {}, ["[inf, (nan,), b'\\xff']", True]
    yield (
        records,
        {"point": {"x": 1}, "options": {"size": 2, "day": day}, "pair": [3, "a"]},
        [{"x": 1, "tags": []}, {"size": 2, "day": day}, [3, "a"]],
    )
    yield choices, {"colour": "red", "only": "red", "rights": 3}, [repr([Colour.RED] * 2), 3]
    yield keyed, {"counts": {"1": 2}, "tagged": {}}, {"1": 2}
    yield (
        encoded,
        {"a": {"data": "ff"}, "b": {"data": "_w=="}},
        [{"data": "ff"}, {"data": "_w=="}, "//8=", "_w=="],
    )
    yield dependent, {"a": 1, "b": 2}, 3
    yield dialects, {"a": "x", "b": "b"}, "xb"
    yield containers, {"a": [1], "b": ["x"], "c": {"2": True}}, ["[{1}, frozenset({'x'}), {2: True}]", [1]]
    yield scalars, {"id": str(UUID(int=5)), "wait": "PT3S", "path": "a/b", "cost": "1.5"}, [5, 3, "b", 1.5]
    yield generic, {"value": 1, "page": {"items": ["a"]}}, [1, "a"]
    yield recursive, tree, tree
    yield root, [1, 2], 3
    yield forward, {"answer": {"follow_up": None}}, [{"answer": {"follow_up": None}}]
    yield later, {"n": 2}, 2
    yield lazy, {"n": 2}, [0, 1]
    yield bare, {"n": 2}, [2]
    yield annotated, {"n": 2}, [2]
    yield dispatched, {"value": "a"}, "str"
    yield narrowed, {"b": 2}, 12
    yield lookalike, {"words": "ABC"}, "ABC"
    yield wraps(add)(lambda *given: add(*given)), {"a": 2}, 3
    yield lru_cache(add), {"a": 2}, 3
    yield validate_call(add), {"a": 2}, 3
    yield partial(add, 5), {"b": 2}, 7
    yield update_wrapper(partial(add, 5), add), {"b": 2}, 7
    yield partial(add, a=5), {"b": 2}, 7
    yield Shop().order, {"first": {"count": 3}}, 6
    yield Shop.named, {"name": "a"}, "Shop a"
    yield Shop(), {"day": day}, [2027]
    yield partial(Shop(), day=date(2030, 1, 1)), {}, [2030]
    yield Point, {"x": 1}, {"x": 1, "tags": []}
    yield Page[int], {"items": [1]}, {"items": [1]}
    yield math.isqrt, {"n": 9}, 3


@pytest.mark.usefixtures("warnings_fail")
def test_every_kind_of_callable_and_parameter_works(new_agent):
    agent = new_agent(allow="anyone")
    expected = {}
    for number, (function, request, reply) in enumerate(cases()):
        name = f"{number}-{getattr(function, '__name__', '').partition('[')[0]}"
        agent.skill(name=name)(function)
        expected[name] = request, reply
    for name, (request, reply) in expected.items():
        assert agent.call(agent.did, name, request) == reply, name


def test_a_type_in_quotes_may_be_local(new_agent):
    agent = new_agent(allow="anyone")

    class Point(BaseModel):
        n: int

    @agent.skill
    def total(first: "Point", rest: list["Point"]) -> "Point":
        return Point(n=first.n + rest[0].n)

    assert agent.call(agent.did, "total", {"first": {"n": 1}, "rest": [{"n": 2}]}) == {"n": 3}


def test_what_is_bound_or_injected_is_hidden_from_callers_and_cannot_be_replaced(new_agent):
    agent = new_agent(allow="anyone")
    agent.skill(partial(lookup, "hunter1", secret="hunter2"))
    agent.skill(Shop().keep)
    agent.skill(Shop())

    @agent.skill
    def who(context: keryx.Context, start: Annotated[int, Field(alias="from")] = 0, **more: Any) -> str:
        return context.caller

    card = agent.describe(agent.did)
    assert "hunter" not in card.model_dump_json()
    assert {skill.name: skill.description for skill in card.skills} == {
        "lookup": "Looks a city up.",
        "keep": "",
        "Shop": "Gives the year.",
        "who": "",
    }
    assert agent.call(agent.did, "lookup", {"city": "a", "b": "c"}) == ["hunter1", "a", "hunter2", {"b": "c"}]
    for skill, name in [("lookup", "secret"), ("lookup", "key"), ("who", "context"), ("who", "start")]:
        with pytest.raises(keryx.SkillFailed, match=f"cannot have the field '{name}'"):
            agent.call(agent.did, skill, {"city": "a", name: "forged"})
    with pytest.raises(keryx.SkillFailed, match="cannot have the field 'self'"):
        agent.call(agent.did, "keep", {"self": 1})
    with pytest.raises(keryx.SchemaViolation, match="integer"):
        agent.call(agent.did, "keep", {"a": "one"})


def unfit():
    """Each with what its refusal must say."""

    class Unfinished(BaseModel):
        part: "Undefined"  # noqa: F821

    def handle(a: int, db: sqlite3.Connection): ...
    def callback(then: Callable[[], int]): ...
    def kind(of: type[int]): ...
    def result() -> sqlite3.Connection: ...
    def undefined(a: "Undefined"): ...  # noqa: F821
    def unfinished(a: Unfinished): ...
    def path(a: int = Field(validation_alias=AliasPath("b", 0))): ...
    def literal(a: Literal[b"\xff"]): ...
    def member(a: Literal[Colour.RED]): ...
    def planet(a: Planet): ...
    def grid(a: dict[tuple[int, int], str]): ...
    def example(a: Annotated[float, Field(examples=[math.nan])]): ...
    def conversation(a: keryx.Conversation): ...
    def contexts(*a: keryx.Context): ...
    def others(**a: sqlite3.Connection): ...
    def hidden(*args, **kwargs): ...
    def twice(*size: int, **options: Unpack[Options]): ...
    def spec(*a: Unpack[typing.TypeVarTuple("Ts")]): ...

    yield handle, "handle cannot be a skill.*the parameter 'db'.*Connection"
    yield callback, "the parameter 'then'"
    yield kind, "the parameter 'of'"
    yield result, "the result.*Connection"
    yield undefined, "the parameter 'a' must exist.*Undefined"
    yield unfinished, "the parameter 'a'.*not (fully )?defined"
    yield path, "the parameter 'a'.*AliasPath"
    yield literal, "the parameter 'a'"
    yield member, "the parameter 'a'.*Colour.RED.*StrEnum"
    yield planet, "the parameter 'a'.*Planet.MARS"
    yield grid, "the parameter 'a'.*key"
    yield contextmanager(add), "context manager"
    yield example, "the parameter 'a'"
    yield conversation, "only `answer`"
    yield contexts, "one Context"
    yield others, "other keywords"
    yield hidden, "functools.wraps"
    yield twice, "the field 'size'"
    yield spec, "the parameter 'a'"
    yield Shop.order, "no instance"
    yield Shop, "pass an instance"
    yield partial(Point, 1), "nothing bound"
    yield partial(add, c=1), "signature"
    yield (lambda: 1), "no name"
    yield "add", "'add' cannot be a skill: it is not callable"


def test_what_cannot_work_is_refused_at_the_decorator_by_name(tmp_path):
    agent = keryx.Agent(home=tmp_path, start=False)
    for function, cause in unfit():
        with pytest.raises(TypeError, match=cause):
            agent.skill(function)
