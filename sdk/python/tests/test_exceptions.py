"""Only the text of a `SkillError` reaches a caller."""

import re
from collections.abc import AsyncIterator, Iterator
from typing import Annotated

import keryx
import pytest
from pydantic import AfterValidator, PlainSerializer

SECRET = "postgres://app:hunter2@db"


class DatabaseDown(ValueError):
    pass


def leak(_=None):
    raise DatabaseDown(SECRET)


@pytest.fixture
def agent(tmp_path):
    with keryx.BlockingAgent("shop", home=tmp_path, allow="anyone") as agent:
        yield agent


def failures(agent, skill):
    """What the caller reads, by each way to call."""

    def durably():
        agent.send_call(agent.did, skill, {"item": 1})
        reply = next(agent.inbox())
        agent.acknowledge(reply)
        reply.result()

    for call in [
        lambda: agent.call(agent.did, skill, {"item": 1}),
        lambda: list(agent.stream(agent.did, skill, {"item": 1})),
        durably,
    ]:
        with pytest.raises(keryx.SkillFailed) as raised:
            call()
        yield str(raised.value)


def test_any_other_exception_goes_to_the_log_under_the_reference_that_the_caller_gets(agent, caplog):
    @agent.skill
    def plain(item: int) -> None:
        leak()

    @agent.skill
    def stream(item: int) -> Iterator[int]:
        yield 1
        leak()

    @agent.skill
    async def async_stream(item: int) -> AsyncIterator[int]:
        yield 1
        leak()

    @agent.skill
    def validator(item: Annotated[int, AfterValidator(leak)]) -> None:
        pass

    @agent.skill
    def serializer(item: int) -> Annotated[int, PlainSerializer(leak)]:
        return 1

    @agent.skill
    def exits(item: int) -> None:
        raise SystemExit(SECRET)

    @agent.skill
    def supplier() -> None:
        raise keryx.SkillError(SECRET)

    @agent.skill
    def relays(item: int) -> None:
        agent.call(agent.did, "supplier")

    for skill in plain, stream, async_stream, validator, serializer, exits, relays:
        for text in failures(agent, skill.__name__):
            assert "hunter2" not in text and "DatabaseDown" not in text
            assert ("not valid in 'item'" in text) == (skill is validator)
            [reference] = re.findall(r"reference (\w+)", text)
            [record] = [record for record in caplog.records if reference in record.getMessage()]
            assert SECRET in caplog.handler.format(record)


def test_a_reply_that_breaks_its_schema_is_not_quoted(agent):
    @agent.skill
    def wrong(item: int) -> dict[str, int]:
        return {"count": SECRET}

    for text in failures(agent, "wrong"):
        assert "integer" in text and "hunter2" not in text


def test_a_skill_error_is_read_by_the_caller(agent, caplog):
    def sold_out(_=None):
        raise keryx.SkillError("sold out")

    @agent.skill
    def plain(item: int) -> None:
        sold_out()

    @agent.skill
    def stream(item: int) -> Iterator[int]:
        yield 1
        sold_out()

    @agent.skill
    def validator(item: Annotated[int, AfterValidator(sold_out)]) -> None:
        pass

    for skill in "plain", "stream", "validator":
        assert all(text.endswith(": sold out") for text in failures(agent, skill))
    assert not [record for record in caplog.records if record.name == "keryx"]
