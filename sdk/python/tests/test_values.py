"""Values arrive as they were sent, or the call fails."""

import io
import json
from base64 import b64encode
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal

import keryx
import pytest
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, PlainSerializer

LONG = Decimal("12345678901234567.89")
NUMBERS = [LONG, 9223372036854775807, 123456789012345678901234567890, Decimal("0.1000000000000000000001")]
PNG = b"\x89PNG\r\n\x00\xfb\xff"
PNG_TEXT = b64encode(PNG).decode()


class Payment(BaseModel):
    model_config = ConfigDict(strict=True)

    amount: Decimal = Field(le=LONG)
    day: date
    extra: Any = None


class Text(BaseModel):
    kind: Literal["text"]
    data: str


class Image(BaseModel):
    kind: Literal["image"]
    data: bytes


@dataclass(frozen=True)
class Reading:
    value: Any


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with keryx.BlockingAgent("caller", home=(home := tmp_path_factory.mktemp("home"))):
        yield home


@pytest.fixture
def agent(shared, request):
    name = request.node.name.replace("_", "-")[5:35].strip("-")
    with keryx.BlockingAgent(name, home=shared, allow="anyone") as agent:
        yield agent


def exactly(value):
    """Equality would take a float for a `Decimal`, and 1.10 for 1.1."""
    return repr(value)


def test_numbers_keep_their_digits_in_calls_streams_and_mail(agent):
    seen = []

    @agent.skill
    def echo(value):
        seen.append(value)
        return value

    @agent.skill
    def each(values: list) -> Iterator[Any]:
        yield from values

    values = [*NUMBERS, 0.1, 1e23, 2.0, 5e-324, {"deep": [LONG]}]
    assert exactly(agent.call(agent.did, "echo", {"value": values})) == exactly(values)
    assert exactly(list(agent.stream(agent.did, "each", {"values": values}))) == exactly(values)
    agent.send_call(agent.did, "echo", {"value": values})
    assert exactly(next(agent.inbox()).result()) == exactly(values)
    assert exactly(seen) == exactly([values, values])


def test_a_parameter_gets_the_kind_of_number_that_it_declares(agent):
    @agent.skill
    def kinds(exact: Decimal, rough: float, whole: int, free: Any) -> str:
        return exactly([exact, rough, whole, free])

    @agent.skill
    def pay(payment: Payment) -> Payment:
        return payment

    request = {"exact": Decimal("19.90"), "rough": LONG, "whole": 1e23, "free": Decimal("1.50")}
    assert agent.call(agent.did, "kinds", request) == exactly([Decimal("19.90"), float(LONG), 10**23, 1.5])
    request = {"exact": str(LONG), "rough": 0.5, "whole": NUMBERS[2], "free": LONG}
    assert agent.call(agent.did, "kinds", request) == exactly([LONG, 0.5, NUMBERS[2], LONG])
    payment = Payment(amount=LONG, day=date(2027, 1, 2), extra=NUMBERS)
    assert exactly(agent.call(agent.did, "pay", payment)) == exactly(
        {"amount": LONG, "day": "2027-01-02", "extra": NUMBERS}
    )
    with pytest.raises(keryx.SchemaViolation):
        agent.call(agent.did, "pay", {"amount": LONG + Decimal("0.01"), "day": "2027-01-02"})


def test_decimals_go_out_as_numbers_unless_their_type_says_otherwise(agent):
    class Bill(BaseModel):
        total: Decimal
        quoted: Annotated[Decimal, PlainSerializer(str, return_type=str, when_used="json")]
        day: Annotated[date, PlainSerializer(lambda day: day.year, return_type=int, when_used="json")]
        parts: Iterable[Decimal]
        by_day: dict[date, set[Decimal]]
        readings: set[Reading]

    @agent.skill
    def bill() -> Bill:
        day = date(2027, 1, 2)
        return Bill(
            total="19.90",
            quoted="19.90",
            day=day,
            parts=[LONG],
            by_day={day: {LONG}},
            readings={Reading(LONG)},
        )

    agent.send_call(agent.did, "bill")
    assert json.loads(next(agent.inbox()).body, parse_float=lambda digits: f"number {digits}")["result"] == {
        "total": "number 19.90",
        "quoted": "19.90",
        "day": 2027,
        "parts": [f"number {LONG}"],
        "by_day": {"2027-01-02": [f"number {LONG}"]},
        "readings": [{"value": f"number {LONG}"}],
    }


def test_nan_and_infinity_fail_wherever_they_are(agent):
    class Stats(BaseModel):
        mean: float | None

    def values():
        for bad in float("nan"), float("-inf"), Decimal("NaN"):
            yield from [bad, {"mean": bad}, [(bad,)], {bad}, Reading(bad), {1: iter([bad])}]
        yield Stats(mean=float("nan"))

    untyped = values()
    typed = values()
    agent.skill(name="untyped")(lambda value=None: next(untyped))

    @agent.skill
    def inside() -> dict:
        return {"value": next(typed)}

    for _ in values():
        for skill in "untyped", "inside":
            with pytest.raises(keryx.SkillFailed):
                agent.call(agent.did, skill)
    for send in agent.call, agent.send_call:
        for value in values():
            with pytest.raises(keryx.InvalidInput, match="cannot be written as JSON"):
                send(agent.did, "untyped", {"value": value})


def test_bytes_are_base64_in_both_directions(agent):
    class Album(BaseModel):
        cover: bytes
        caption: bytes
        encoded: Base64Bytes

    @agent.skill
    def size(data: Annotated[bytes, Field(max_length=len(PNG))]) -> int:
        return len(data)

    @agent.skill
    def parts(parts: list[Annotated[Text | Image, Field(discriminator="kind")]]) -> str:
        return exactly([part.data for part in parts])

    @agent.skill
    def album(album: Album) -> Album:
        assert (album.cover, album.caption, album.encoded) == (PNG, b"text", PNG)
        return album

    agent.skill(name="picture")(lambda: [PNG, Reading(PNG)])

    assert [agent.call(agent.did, "size", {"data": data}) for data in (PNG, b"text", b"")] == [len(PNG), 4, 0]
    assert agent.call(agent.did, "picture") == [PNG_TEXT, {"value": PNG_TEXT}]
    mixed = [Text(kind="text", data="text"), Image(kind="image", data=PNG)]
    assert agent.call(agent.did, "parts", {"parts": mixed}) == exactly(["text", PNG])
    assert agent.call(agent.did, "album", Album(cover=PNG, caption=b"text", encoded=PNG_TEXT)) == {
        "cover": PNG_TEXT,
        "caption": "dGV4dA==",
        "encoded": PNG_TEXT,
    }
    with pytest.raises(keryx.SkillFailed, match="'data' takes bytes, and is not base64"):
        agent.call(agent.did, "size", {"data": "not base64!"})


def test_an_alias_names_a_parameter_however_it_is_declared(agent):
    @agent.skill
    def span(start: Annotated[int, Field(alias="from")], end: int = Field(alias="in")) -> int:
        return end - start

    assert agent.call(agent.did, "span", {"from": 3, "in": 10}) == 7


def test_request_sends_a_file_as_it_is(agent):
    route = f"/v1/agents/{agent.name}/outbox/file?to={agent.did}&name=a.bin"
    large = bytes(range(256)) * 3000
    inbox = agent.inbox()
    for body, expected in [
        (b'say "hi"\n', b'say "hi"\n'),
        (bytearray(PNG), PNG),
        ('Zoë "\n', 'Zoë "\n'.encode()),
        (io.BytesIO(large), large),
    ]:
        [sent] = agent.request("POST", route, body)
        message = next(inbox)
        assert (message.id, message.file.read_bytes(), message.body) == (sent["id"], expected, expected)
    for path, body, cause in [
        (route, {"a": 1}, "give bytes"),
        (route, io.StringIO("text"), "binary mode"),
        (f"{route} b", PNG, "percent-encoded"),
        (route.replace("did:key", "nonsense"), large, "nonsense"),
    ]:
        with pytest.raises(keryx.InvalidInput, match=cause):
            agent.request("POST", path, body)
    assert len(agent.request("GET", f"/v1/agents/{agent.name}/outbox")) == 4
