"""The installed SDK, against the real binary."""

import asyncio
import os
import pkgutil
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from datetime import date
from functools import reduce, wraps
from pathlib import Path
from typing import Annotated

import keryx
import pytest
from harness import until
from keryx import Agent, BlockingAgent
from network import PATIENCE
from pydantic import BaseModel, Field

PAIR = Path(__file__).parents[3] / "examples/python/pair.py"


class Trip(BaseModel):
    city: str
    day: date


@pytest.fixture
async def pair(alice, bob):
    async with Agent(home=alice.home) as caller, Agent("bob", home=bob.home, allow="anyone") as served:
        yield caller, served


def is_running(home):
    return (
        subprocess.run(["keryx", "--home", home, "status"], capture_output=True, check=False).returncode == 0
    )


def test_the_example_is_under_twelve_lines_and_runs_outside_the_checkout(tmp_path):
    assert len([line for line in PAIR.read_text().splitlines() if line]) < 12
    assert "site-packages" in keryx.__file__
    env = os.environ | {"KERYX_HOME": str(tmp_path / "home")}
    done = subprocess.run(
        [sys.executable, "-c", PAIR.read_text()], cwd=tmp_path, env=env, capture_output=True, check=True
    )
    assert (done.stdout, done.stderr, is_running(tmp_path / "home")) == (b"5\n", b"", False)


async def test_type_hints_and_models_become_schemas_and_errors_become_exceptions(pair, caplog):
    alice, bob = pair

    @bob.skill(name="plan-trip", idempotent=True)
    async def plan(trip: Trip, context: keryx.Context) -> Trip:
        """Plans a voyage"""
        return Trip(city=context.caller, day=trip.day.replace(year=2030))

    @bob.skill
    def divide(json: Annotated[int, Field(ge=0)], by: int = 2) -> float:
        return json / by

    @bob.skill
    def liar() -> int:
        return "five"

    @bob.skill
    def nothing() -> None:
        pass

    @bob.skill
    def nested():
        return reduce(lambda inner, _: [inner], range(150), 0)

    assert await alice.call(bob.did, "plan-trip", Trip(city="Oslo", day=date(2027, 1, 2))) == {
        "city": alice.did,
        "day": "2030-01-02",
    }
    assert (await alice.call(bob.did, "divide", {"json": 5}), await alice.call(bob.did, "nothing")) == (
        2.5,
        None,
    )
    assert [found.did for found in await alice.find("voyage")] == [bob.did]
    skill = (await alice.describe(bob.did)).skills[-1]
    assert (skill.input["required"], skill.idempotent) == (["city", "day"], True)
    for error, cause, call in [
        (keryx.SchemaViolation, "json", alice.call(bob.did, "divide", {"json": -1})),
        (keryx.SchemaViolation, "buy", alice.call(bob.did, "divide", {"json": 1, "buy": 1})),
        (keryx.SkillFailed, "reference", alice.call(bob.did, "divide", {"json": 1, "by": 0})),
        (keryx.SkillFailed, "integer", alice.call(bob.did, "liar")),
        (keryx.SkillFailed, "reference", alice.call(bob.did, "nested")),
        (keryx.InvalidInput, "JSON", alice.call(bob.did, "divide", {"json": float("nan")})),
        (keryx.NotFound, "divide", alice.call(bob.did, "multiply")),
        (keryx.NotUnderstood, "divide", alice.ask(bob.did, "Half of five?")),
        (
            keryx.NotUnderstood,
            "divide",
            alice.task(bob.did, "Go", Trip(city="Oslo", day=date(2027, 1, 2)), int),
        ),
        (keryx.Refused, "allow", bob.call(alice.did, "divide")),
        (keryx.InvalidInput, "DID", alice.call("bob", "divide")),
        (keryx.InvalidInput, "JSON", alice.call(bob.did, "divide", {"json": object()})),
        (keryx.TooLarge, "body_bytes", alice.call(bob.did, "divide", "x" * (30 << 20))),
    ]:
        with pytest.raises(error, match=cause):
            await call
    assert "ZeroDivisionError" in caplog.text and "nests too deeply" in caplog.text
    replies = await asyncio.gather(
        *(alice.call(bob.did, "divide", {"json": number}) for number in range(300))
    )
    assert replies == [number / 2 for number in range(300)]


def test_odd_functions_work_and_no_exception_leaves_the_caller_waiting(tmp_path):
    def logged(function):
        return wraps(function)(lambda **arguments: function(**arguments))

    with BlockingAgent("odd", home=tmp_path, allow="anyone") as agent:

        @agent.skill
        @logged
        async def who(
            name: Annotated[str, Field(pattern=r"^\w+$")], context: keryx.Context | None = None
        ) -> str:
            return context.caller

        @agent.skill
        @logged
        def count() -> Iterator[int]:
            yield 1

        @agent.skill
        def fail(how: int) -> None:
            raise [SystemExit(2), StopIteration(), asyncio.CancelledError(), ValueError("\udc80")][how]

        with pytest.raises(keryx.InvalidInput, match="Bad Name"):
            agent.skill(name="Bad Name")(count)
        assert (agent.call(agent.did, "who", {"name": "Zoë"}), agent.call(agent.did, "count")) == (
            agent.did,
            [1],
        )
        with pytest.raises(keryx.SchemaViolation):
            agent.call(agent.did, "who", {"name": "x", "context": {"caller": "forged", "timeout": 1}})
        for how in range(4):
            with pytest.raises(keryx.SkillFailed):
                agent.call(agent.did, "fail", {"how": how})
        for text in ("one", "two"):
            agent.send(agent.did, text, wait="delivered")
        assert [agent.close() for _ in agent.inbox()] == [None]


def test_a_program_exits_cleanly_without_closing_and_while_a_skill_is_at_work(tmp_path):
    code = """
import contextlib, keryx, sys, threading
agent = keryx.BlockingAgent("busy", home=sys.argv[1], allow="anyone")
agent.skill(name="work")(lambda: threading.Event().wait())
with contextlib.suppress(keryx.Timeout):
    agent.call(agent.did, "work", timeout=2)
"""
    assert (
        subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, check=True).stderr == b""
    )
    until("the node to stop", lambda: not is_running(tmp_path), PATIENCE)


async def test_a_stream_is_paced_by_its_reader_and_cancelled_when_that_leaves(pair):
    alice, bob = pair
    made, ended = [], asyncio.Queue()

    @bob.skill
    async def endless(pause: float = 0) -> AsyncIterator[str]:
        try:
            await asyncio.sleep(pause)
            while True:
                made.append(None)
                yield "x" * 100_000
        finally:
            ended.put_nowait(None)

    @bob.skill
    def count(to: int) -> Iterator[int]:
        yield from range(to)

    stream = alice.stream(bob.did, "endless")
    assert len(await anext(stream)) == 100_000
    assert [number async for number in alice.stream(bob.did, "count", {"to": 500})] == list(range(500))
    assert (await alice.call(bob.did, "count", {"to": 1}), len(made) < 250) == ([0], True)
    await stream.aclose()
    await ended.get()
    with pytest.raises(keryx.Timeout):
        await alice.call(bob.did, "endless", {"pause": 3600}, timeout=2)
    await ended.get()


async def test_a_message_is_acknowledged_only_after_its_handler_has_succeeded(pair):
    alice, bob = pair
    first = await alice.send(bob.did, "one", key="k")
    assert (await alice.send(bob.did, "one", key="k")).id == first.id
    await alice.send(bob.did, b"\xff\x00", wait="delivered")
    with pytest.raises(UnicodeDecodeError):
        async for message in bob.inbox():
            assert (message.body.decode(), message.sender) == ("one", alice.did)
    assert (await alice.send(bob.did, "one", key="k", wait="processed")).state == "processed"
    assert [[message.body async for message in bob.inbox(follow=False)] for _ in range(2)] == [
        [b"\xff\x00"],
        [],
    ]


async def test_skills_inbox_and_calls_go_on_after_either_node_restarts(pair, alice, bob):
    caller, served = pair

    @served.skill
    def double(number: int) -> int:
        return 2 * number

    inbox = served.inbox()
    for number, node in enumerate([bob, alice]):
        await caller.send(served.did, "hi")
        assert (await anext(inbox)).text == "hi"
        await asyncio.to_thread(node.restart)
        assert await caller.call(served.did, "double", {"number": number}) == 2 * number

    # While the program is away, a live call fails and a durable one waits.
    did = served.did
    await served.close()
    with pytest.raises(keryx.Unreachable, match="not connected") as raised:
        await caller.call(did, "double", {"number": 1}, timeout=4)
    sent = await caller.send_call(did, "double", {"number": 21}, wait="delivered")
    await served.open()
    reply = await anext(caller.inbox())
    assert (raised.value.retry, reply.reply_to, reply.result()) == (True, sent.id, 42)


async def test_a_scoped_token_serves_its_agent_and_a_second_program_shares_its_calls(bob):
    did = bob.add("shop")
    token = bob.one("token", "add", "--as", "shop")["token"]
    first, second = (Agent("shop", url=bob.api[0], token=token) for _ in range(2))
    first.skill(name="who")(lambda: "first")
    second.skill(name="who")(lambda: "second")
    async with first, second:
        assert [await first.call(did, "who") for _ in range(4)] == ["first", "second"] * 2
    for settings in [{"token": token}, {"token": "wrong"}]:
        with pytest.raises(keryx.Refused):
            async with Agent(url=bob.api[0], **settings):
                pass


async def test_a_url_and_a_token_may_come_straight_from_their_files(node):
    lone = node("lone", "--listen", "none")
    url, token = ((lone.home / name).read_text() for name in ("api.url", "api.token"))
    async with Agent(url=url, token=token) as agent:
        assert agent.did == lone.did
    for wrong in url.removeprefix("http://"), url.replace("http:", "ftp:"), "http://127.0.0.1:port":
        with pytest.raises(keryx.InvalidInput, match="not a node's URL"):
            await Agent(url=wrong, token=token).open()


def test_a_programs_own_exception_never_stands_for_an_error_of_the_node():
    class Own(keryx.KeryxError):
        pass

    reply = keryx.Message.model_construct(reply={"error": {"code": "internal", "message": "broken"}})
    with pytest.raises(keryx.KeryxError, match="broken") as raised:
        reply.result()
    assert not isinstance(raised.value, Own)


async def test_a_chain_of_durable_calls_ends(node):
    async with Agent("loop", home=node("lone", "--listen", "none").home, allow="anyone") as agent:

        @agent.skill
        async def again(depth: int) -> None:
            assert depth < 20
            await agent.send_call(agent.did, "again", {"depth": depth + 1})

        await agent.send_call(agent.did, "again", {"depth": 1})
        with pytest.raises(keryx.BudgetExhausted, match="limits.hops"):
            async for reply in agent.inbox():
                reply.result()


def test_a_variable_that_names_no_program_is_not_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("KERYX_BIN", str(tmp_path / "absent"))
    with pytest.raises(keryx.NodeNotRunning, match="KERYX_BIN names no program.*absent"):
        BlockingAgent(home=tmp_path).open()


def test_only_the_listed_names_are_public():
    modules = [module.name for module in pkgutil.iter_modules(keryx.__path__)]
    assert [name for name in dir(keryx) + modules if not name.startswith("_")] == sorted(keryx.__all__)


def test_a_blocking_agent_starts_its_own_node_again_and_a_chain_of_calls_ends(tmp_path, caplog):
    with pytest.raises(keryx.NodeNotRunning):
        BlockingAgent(home=tmp_path, start=False).open()
    with pytest.raises(keryx.InvalidInput, match="nonsense"):
        BlockingAgent(home=tmp_path, listen="nonsense").open()
    with BlockingAgent("loop", home=tmp_path, allow="anyone") as agent:

        @agent.skill
        def forever() -> None:
            agent.call(agent.did, "forever")

        @agent.skill
        def count() -> Iterator[int]:
            yield from range(3)

        with pytest.raises(keryx.SkillFailed):
            agent.call(agent.did, "forever")
        assert "limits.hops" in caplog.text
        subprocess.run(
            ["keryx", "--home", tmp_path, "stop", "--timeout", "0"], capture_output=True, check=False
        )
        until("the node to stop", lambda: "stopped" in (tmp_path / "node.log").read_text(), PATIENCE)
        agent.send(agent.did, "hi", wait="delivered")
        assert (list(agent.stream(agent.did, "count")), next(agent.inbox()).text) == ([0, 1, 2], "hi")
    assert not is_running(tmp_path)


def test_a_node_ends_with_the_program_that_started_it(tmp_path):
    code = "import keryx, os, sys; keryx.BlockingAgent(home=sys.argv[1]).open(); os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", code, tmp_path], check=False).returncode == -9
    until("the node to stop", lambda: not is_running(tmp_path), PATIENCE)


async def test_a_declared_error_reaches_the_caller_by_name(pair):
    alice, bob = pair

    @bob.skill(errors=["sold_out"])
    def reserve(error: str) -> None:
        raise keryx.DeclaredError(error, "No seats are left")

    for raised, name in [("sold_out", "sold_out"), ("undeclared", None)]:
        with pytest.raises(keryx.SkillFailed, match="No seats are left") as failure:
            await alice.call(bob.did, "reserve", {"error": raised})
        assert failure.value.name == name
