"""Several programs that serve one agent: sharing, draining, dying and changing version."""

import asyncio
import os
import shutil
import signal
import sys
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import keryx
import pytest
from network import HERE, PATIENCE, Member

slow = pytest.mark.skipif(not os.environ.get("KERYX_SLOW"), reason="starts many processes; set KERYX_SLOW=1")
Process = asyncio.subprocess.Process


async def eventually(holds: Callable[[], Awaitable[Any]]) -> None:
    async with asyncio.timeout(PATIENCE):
        while not await holds():
            await asyncio.sleep(0.01)


async def says(worker: Process, word: str) -> None:
    assert worker.stdout
    assert await asyncio.wait_for(worker.stdout.readline(), PATIENCE) == f"{word}\n".encode()


class Shop:
    """An agent, its workers, and a caller."""

    def __init__(self, home: Path, caller: keryx.Agent, info: dict[str, Any]) -> None:
        self.home = home
        self.caller = caller
        self.name = info["name"]
        self.did = info["did"]
        self.processes: list[Process] = []
        self.agents: list[keryx.Agent] = []

    def worker(self, **settings: Any) -> keryx.Agent:
        self.agents.append(keryx.Agent(self.name, home=self.home, allow="anyone", **settings))
        return self.agents[-1]

    async def process(self, form: str = "blocking") -> Process:
        command = [sys.executable, HERE / "pool_worker.py", self.home, self.name, form]
        self.processes.append(await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE))
        await says(self.processes[-1], "ready")
        return self.processes[-1]

    def call(self, skill: str, **request: Any) -> asyncio.Task[Any]:
        return asyncio.create_task(self.caller.call(self.did, skill, request))

    async def info(self) -> dict[str, Any]:
        return (await self.caller.request("GET", f"/v1/agents/{self.name}"))[0]

    async def has_programs(self, count: int) -> None:
        async def holds() -> bool:
            return (await self.info())["programs"] == count

        await eventually(holds)

    async def mail(self, count: int) -> list[keryx.Message]:
        inbox = self.caller.inbox()
        return [await asyncio.wait_for(anext(inbox), PATIENCE) for _ in range(count)]


@pytest.fixture(scope="module")
def shared_node(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Member]:
    member = Member(
        Path(shutil.which("keryx")), tmp_path_factory.mktemp("workers") / "node", ["--listen", "none"]
    )
    try:
        member.start()
        yield member
    finally:
        member.kill()


@pytest.fixture
async def shop(shared_node: Member) -> AsyncIterator[Shop]:
    name = f"a{os.urandom(6).hex()}"
    async with keryx.Agent(f"{name}-caller", home=shared_node.home, allow="anyone") as caller:
        [info] = await caller.request("POST", "/v1/agents", {"name": name})
        shop = Shop(shared_node.home, caller, info)
        yield shop
        for process in shop.processes:
            if process.returncode is None:
                process.kill()
            await process.wait()
        await asyncio.gather(*(agent.close() for agent in shop.agents))


async def test_concurrency_counts_for_each_worker_and_grows_under_waiting_calls(shop: Shop) -> None:
    started = asyncio.Queue[int]()
    go = asyncio.Event()
    running = Counter[int]()

    async def start(number: int) -> None:
        worker = shop.worker()

        @worker.skill(concurrency=2)
        async def work() -> int:
            running[number] += 1
            started.put_nowait(number)
            most = running[number]
            await go.wait()
            running[number] -= 1
            return most

        await worker.open()

    await start(0)
    calls = [shop.call("work") for _ in range(30)]
    for number in range(3):
        if number:
            await start(number)
        assert [await started.get(), await started.get()] == [number, number]
    assert (await shop.info())["programs"] == 3
    go.set()
    assert max(await asyncio.gather(*calls)) == 2


@pytest.mark.parametrize("has_gap", [False, True])
async def test_no_call_fails_or_runs_twice_while_the_interface_changes(shop: Shop, has_gap: bool) -> None:
    ran: list[int] = []
    versions = Counter[int]()

    async def start(version: int) -> keryx.Agent:
        async def old(number: int) -> int:
            ran.append(number)
            await asyncio.sleep(0.005)
            return version

        async def new(number: int, note: str = "") -> int:
            return await old(number)

        worker = shop.worker()
        worker.skill(name="work", concurrency=2)(new if version % 2 else old)
        worker.skill(name=f"only-{version}")(lambda: version)
        return await worker.open()

    async def load() -> None:
        while not is_over:
            versions.update([await shop.call("work", number=next(numbers))])

    async def has_served() -> bool:
        assert not any(caller.done() and caller.result() for caller in callers)
        return versions[version] > 20

    is_over = False
    numbers = iter(range(10**9))
    worker = await start(0)
    callers = [asyncio.create_task(load()) for _ in range(8)]
    jobs = []
    for version in range(1, 4):
        jobs += [await shop.caller.send_call(shop.did, "work", {"number": next(numbers)}) for _ in range(5)]
        if has_gap:
            await worker.close()
        earlier, worker = worker, await start(version)
        if not has_gap:
            assert await shop.call(f"only-{version - 1}") == version - 1
        await earlier.close()
        await eventually(has_served)
    is_over = True
    await asyncio.gather(*callers)
    assert all(reply.result() in range(4) for reply in await shop.mail(len(jobs)))
    assert sorted(ran) == list(range(next(numbers)))
    assert {skill["name"] for skill in (await shop.info())["skills"]} == {"work", "only-3"}


async def test_a_conversation_stays_with_its_worker_until_that_leaves(shop: Shop) -> None:
    async def start(number: int) -> keryx.Agent:
        def answer(conversation: keryx.Conversation) -> str:
            return f"{number} {len(conversation.messages)}"

        worker = shop.worker()
        worker.answer(answer)
        return await worker.open()

    workers = [await start(0), await start(1)]
    first, second = [await shop.caller.ask(shop.did, "hi") for _ in range(2)]
    assert [first.result, second.result] == ["0 1", "1 1"]
    for expected in ["1 3", "1 5"]:
        assert (await shop.caller.ask(shop.did, "and?", conversation=second.conversation)).result == expected
    await workers[1].close()
    assert (await shop.caller.ask(shop.did, "and?", conversation=second.conversation)).result == "0 7"


async def test_a_drain_is_bounded_and_a_skill_may_close_its_own_agent(shop: Shop) -> None:
    started = asyncio.Event()
    worker = shop.worker(drain_timeout=0.1)

    @worker.skill
    async def hang() -> None:
        started.set()
        await asyncio.Event().wait()

    @worker.skill
    async def stop() -> str:
        await worker.close()
        return "stopping"

    await worker.open()
    serving = asyncio.create_task(worker.serve_forever())
    hanging = shop.call("hang")
    await started.wait()
    assert await shop.call("stop") == "stopping"
    await serving
    with pytest.raises(keryx.OutcomeUnknown):
        await hanging


@pytest.mark.parametrize(
    ("form", "number", "code"),
    [
        ("blocking", signal.SIGTERM, 0),
        ("async", signal.SIGINT, -signal.SIGINT),
        pytest.param("async", signal.SIGTERM, 0, marks=slow),
        pytest.param("blocking", signal.SIGINT, -signal.SIGINT, marks=slow),
        pytest.param("own-handler", signal.SIGTERM, 7, marks=slow),
    ],
)
async def test_a_signalled_worker_finishes_its_call_and_its_message(
    shop: Shop, tmp_path: Path, form: str, number: int, code: int
) -> None:
    go = tmp_path / "go"
    old = await shop.process(form)
    call = shop.call("once", until=str(go))
    sent = [await shop.caller.send(shop.did, str(go)) for _ in range(3)]
    for _ in range(2):
        await says(old, "started")
    new = shop.worker()
    new.on_message(lambda message: "new")
    await new.open()
    old.send_signal(number)
    await shop.has_programs(0)
    go.touch()
    assert await call == old.pid
    assert await old.wait() == code
    replies = await shop.mail(3)
    assert [reply.reply_to for reply in replies] == [one.id for one in sent]
    assert [reply.text for reply in replies] == [str(old.pid), "new", "new"]


async def test_only_an_idempotent_call_outlives_its_worker(shop: Shop, tmp_path: Path) -> None:
    go = tmp_path / "go"
    doomed = await shop.process()
    once = shop.call("once", until=str(go))
    again = shop.call("again", until=str(go))
    stream = shop.caller.stream(shop.did, "pieces", {"until": str(go)})
    assert await anext(stream) == doomed.pid
    job = await shop.caller.send_call(shop.did, "once", {"until": str(go)})
    for _ in range(4):
        await says(doomed, "started")
    doomed.kill()
    for lost in once, anext(stream):
        with pytest.raises(keryx.OutcomeUnknown, match="disconnected"):
            await lost
    [reply] = await shop.mail(1)
    assert reply.reply_to == job.id
    with pytest.raises(keryx.OutcomeUnknown):
        reply.result()
    go.touch()
    heir = await shop.process()
    assert await again == heir.pid


async def test_a_stopped_worker_gets_no_calls_and_its_idempotent_call_is_answered_by_another(
    shop: Shop, tmp_path: Path
) -> None:
    go = tmp_path / "go"
    stopped = await shop.process()
    once = shop.call("once", until=str(go))
    again = shop.call("again", until=str(go))
    for _ in range(2):
        await says(stopped, "started")
    other = await shop.process()
    stopped.send_signal(signal.SIGSTOP)
    go.touch()
    assert await again == other.pid
    assert (await shop.info())["programs"] == 1
    # More than the stopped one has open, so that it would be the one with the fewest.
    assert set(await asyncio.gather(*(shop.call("pid") for _ in range(20)))) == {other.pid}

    stopped.send_signal(signal.SIGCONT)
    assert await once == stopped.pid
    await shop.has_programs(2)
    assert {await shop.call("pid") for _ in range(2)} == {stopped.pid, other.pid}


@slow
async def test_a_call_that_blocks_every_workers_loop_is_still_answered(shop: Shop, tmp_path: Path) -> None:
    go = tmp_path / "go"
    workers = [await shop.process(), await shop.process()]
    blocking = shop.call("block", until=str(go))
    for worker in workers:
        await says(worker, "started")
    await shop.has_programs(0)
    with pytest.raises(keryx.Unreachable, match="does not answer"):
        await shop.caller.call(shop.did, "pid", {}, timeout=2)
    waiting = shop.call("pid")
    go.touch()
    assert {await blocking, await waiting} <= {worker.pid for worker in workers}
    await shop.has_programs(2)


@slow
async def test_a_durable_call_waits_out_a_gap_and_a_death(shop: Shop, tmp_path: Path) -> None:
    go = tmp_path / "go"
    doomed = await shop.process()
    await shop.caller.send_call(shop.did, "again", {"until": str(go)})
    await says(doomed, "started")
    doomed.kill()
    await shop.has_programs(0)
    with pytest.raises(keryx.Unreachable, match="not connected"):
        await shop.call("pid")
    go.touch()
    heir = await shop.process()
    assert (await shop.mail(1))[0].result() == heir.pid


@slow
async def test_a_call_that_kills_its_worker_ends_only_three(shop: Shop) -> None:
    for _ in range(4):
        await shop.process()
    with pytest.raises(keryx.SkillFailed, match="3 programs"):
        await shop.call("crash")
    assert (await shop.info())["programs"] == 1
