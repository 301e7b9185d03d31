"""Durable calls as jobs: side by side, fair, with progress and cancellation, across restarts."""

import asyncio
import json
import os
import shutil
import subprocess
from pathlib import Path

import keryx
import pytest
from harness import until
from network import PATIENCE, Member

SKILLS = """
[[skill]]
name = "hold"
concurrency = 2
stream = true
command = ["sh", "-c", 'read n; echo $$ > pid-$n; echo $n; until [ -e go-$n ]; do sleep 0.05; done']

[[skill]]
name = "again"
idempotent = true
command = ["sh", "-c", 'echo run >> runs; until [ -e go-again ]; do sleep 0.05; done; echo 1']

[[skill]]
name = "stay"
command = ["sh", "-c", 'read n; echo $n >> stays; until [ -e go-$n ]; do sleep 0.2; done; echo $n']

[[skill]]
name = "echo"
command = ["cat"]

[[skill]]
name = "ticks"
stream = true
command = ["sh", "-c", 'read pause; for n in 1 2 3; do echo $n; sleep $pause; done']
"""
slow = pytest.mark.skipif(not os.environ.get("KERYX_SLOW"), reason="it waits for timers; set KERYX_SLOW=1")


class Shop:
    """Bob's agent `shop`, and Ann's node, which calls it."""

    def __init__(self, ann: Member, bob: Member, folder: Path) -> None:
        self.ann = ann
        self.bob = bob
        self.folder = folder
        (folder / "skills.toml").write_text(SKILLS)
        self.did = bob.add("shop", "--skills", str(folder / "skills.toml"))

    def call(self, skill: str, request: object, *flags: str) -> str:
        sent = self.ann.one(
            "call", self.did, skill, json.dumps(request), "--durable", "--wait", "delivered", *flags
        )
        return str(sent["id"])

    def reaches(self, job: str, state: str, **fields: object) -> dict:
        """On both sides. Returns the caller's view."""

        def look() -> dict | None:
            views = [self.ann.one("job", "show", job), self.bob.one("job", "show", job, "--as", "shop")]
            return views[0] if all(view | fields | {"state": state} == view for view in views) else None

        return until(f"the job to be {state}", look, PATIENCE, 0.05)


@pytest.fixture
def shop(node, tmp_path: Path):
    ann = node("ann", "--listen", "127.0.0.1:0")
    bob = node("bob", "--listen", "127.0.0.1:0", "--join", ann.status()["addresses"][0])
    yield Shop(ann, bob, tmp_path)
    # Programs outlive a node that is killed.
    for name in [*range(10), "again"]:
        (tmp_path / f"go-{name}").touch()


def test_jobs_run_side_by_side_take_turns_and_are_cancelled_from_either_side(shop: Shop) -> None:
    ann, bob = shop.ann, shop.bob
    first, second, third, fourth = (shop.call("hold", number) for number in range(4))
    shop.reaches(first, "running", progress=0)
    shop.reaches(second, "running", progress=1)
    shop.reaches(third, "waiting", reason="it waits for its turn")
    shop.reaches(shop.call("echo", 7), "done")
    other = bob.one("call", shop.did, "hold", "5", "--durable", "--wait", "delivered")["id"]
    assert bob.fails("job", "cancel", first)["code"] == "not_found"

    assert ann.one("job", "cancel", first)["state"] == "cancelled"
    program = Path("/proc", (shop.folder / "pid-0").read_text().strip())
    until("the program to end", lambda: not program.exists(), PATIENCE, 0.05)
    shop.reaches(third, "running")
    (shop.folder / "go-1").touch()
    shop.reaches(second, "done", progress=1)
    until(
        "the other caller's turn", lambda: bob.one("job", "show", other)["state"] == "running", PATIENCE, 0.05
    )

    bob.one("job", "cancel", fourth, "--as", "shop")
    assert "nothing ran" in shop.reaches(fourth, "cancelled", code="cancelled")["reason"]
    assert not (shop.folder / "pid-3").exists()
    assert ann.fails("job", "cancel", second)["code"] == "invalid_input"
    states = [job["state"] for job in ann.lines("job", "list")]
    assert states == ["cancelled", "done", "running", "cancelled", "done"]
    until("a reply for each job that ended", lambda: len(ann.lines("inbox")) == 4, PATIENCE, 0.05)
    assert {mail["reply_to"]: mail["reply"].get("result") for mail in ann.lines("inbox")}[second] == [1]


def test_two_busy_callers_leave_room_for_a_third_and_for_live_calls(node, tmp_path: Path) -> None:
    entry = node("entry", "--listen", "127.0.0.1:0").status()["addresses"][0]
    lone = node("lone", "--listen", "127.0.0.1:0", "--join", entry)
    lone.stop()
    (lone.home / "keryx.toml").write_text("limits.concurrent_runs = 4")
    lone.start()
    shop = Shop(lone, lone, tmp_path)
    for name in "ann", "bob", "cat":
        lone.add(name)

    def running() -> set[str]:
        return {job["id"] for job in lone.lines("job", "list", "--as", "shop") if job["state"] == "running"}

    def runs(*jobs: str) -> None:
        until("these jobs to run", lambda: running() == set(jobs), PATIENCE, 0.05)

    try:
        anns = [shop.call("stay", number, "--as", "ann") for number in range(4)]
        runs(*anns[:2])
        bobs = [shop.call("stay", number, "--as", "bob") for number in range(4, 8)]
        runs(*anns[:2], bobs[0])
        cats = shop.call("stay", 8, "--as", "cat")
        assert lone.one("call", shop.did, "echo", "7")["result"] == 7
        # The caller with nothing running goes before those that have waited longer.
        (tmp_path / "go-0").touch()
        runs(anns[1], bobs[0], cats)
    finally:
        for number in range(9):
            (tmp_path / f"go-{number}").touch()


@slow
def test_a_restore_over_either_side_keeps_what_became_of_jobs(shop: Shop) -> None:
    again = shop.call("again", 0)
    shop.reaches(again, "running")
    for member in shop.ann, shop.bob:
        member.one("backup", str(shop.folder / f"{member.name}.backup"))
    (shop.folder / "go-again").touch()
    shop.reaches(again, "done")
    later = shop.call("echo", 7)
    shop.reaches(later, "done")
    *cut, waiting = (shop.call("hold", number) for number in range(3))
    for job in cut:
        shop.reaches(job, "running")
    for member in shop.bob, shop.ann:
        member.kill()
        member.one("restore", str(shop.folder / f"{member.name}.backup"))
    shop.ann.start()
    unsent = shop.ann.one("call", shop.did, "echo", "8", "--durable")["id"]
    shop.bob.flags[-1] = shop.ann.status()["addresses"][0]
    shop.bob.start()
    for job in again, later, unsent:
        shop.reaches(job, "done")
    for job in cut:
        shop.reaches(job, "failed", code="outcome_unknown")
    shop.reaches(waiting, "running")
    assert (shop.folder / "runs").read_text() == "run\n"


@slow
def test_a_restore_into_an_empty_folder_runs_no_job_twice_and_leaves_none_waiting(shop: Shop) -> None:
    ann, bob = shop.ann, shop.bob
    bob.one("backup", str(shop.folder / "bob.backup"))
    lost = shop.call("stay", 0)
    shop.reaches(lost, "running")
    # Ann's backup has the next call without its receipt, so she will send it again.
    bob.kill()
    repeated = ann.one("call", shop.did, "stay", "1", "--durable")["id"]
    ann.one("backup", str(shop.folder / "ann.backup"))
    (shop.folder / "go-1").touch()
    bob.start()
    shop.reaches(repeated, "done")
    ann.kill()
    bob.kill()
    for member in ann, bob:
        shutil.rmtree(member.home)
        member.one("restore", str(shop.folder / f"{member.name}.backup"))
    ann.start()
    bob.flags[-1] = ann.status()["addresses"][0]
    bob.start()
    shop.reaches(repeated, "failed", code="outcome_unknown")
    job = ann.one("job", "show", lost)
    assert (job["state"], job["code"]) == ("failed", "outcome_unknown")
    (shop.folder / "go-2").touch()
    shop.reaches(shop.call("stay", 2), "done")
    assert (shop.folder / "stays").read_text().split() == ["0", "1", "2"]


@slow
def test_jobs_and_cancellations_outlast_restarts(shop: Shop) -> None:
    cut, _, waiting, unwanted = (shop.call("hold", number) for number in range(4))
    again = shop.call("again", 0)
    shop.reaches(cut, "running", progress=0)
    until("it to run", (shop.folder / "runs").exists, PATIENCE, 0.05)
    shop.bob.kill()
    assert "out of date" in shop.ann.one("job", "show", cut)["reason"]
    assert shop.ann.fails("job", "cancel", unwanted)["code"] == "outcome_unknown"
    shop.ann.kill()
    shop.ann.start()
    shop.bob.flags[-1] = shop.ann.status()["addresses"][0]
    shop.bob.start()
    shop.reaches(cut, "failed", code="outcome_unknown", progress=0)
    shop.reaches(waiting, "running")
    shop.reaches(unwanted, "cancelled")
    (shop.folder / "go-again").touch()
    shop.reaches(again, "done")
    assert (shop.folder / "runs").read_text() == "run\nrun\n"
    shop.reaches(shop.call("hold", 4, "--ttl", "2"), "failed", code="timeout")


@slow
def test_only_the_default_timeout_is_a_limit_on_silence(shop: Shop) -> None:
    def stream(*arguments: str) -> subprocess.Popen[str]:
        command = [*shop.ann.command, "call", shop.did, "ticks", *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    calls = [stream("12"), stream("40"), stream("2", "--timeout", "3")]
    printed = [[json.loads(line) for line in call.communicate()[0].splitlines()] for call in calls]
    seen = [[line.get("result") or line["error"]["code"] for line in lines] for lines in printed]
    assert seen == [[1, 2, 3], [1, "timeout"], [1, 2, "timeout"]]


@pytest.mark.anyio
async def test_a_python_skill_gets_its_jobs_in_order_reports_and_is_stopped(node) -> None:
    home = node("lone", "--listen", "127.0.0.1:0").home
    worker = keryx.Agent("worker", home=home, allow="anyone")
    started: list[int] = []
    stopped = asyncio.Event()

    @worker.skill
    async def count(number: int, context: keryx.Context) -> int:
        started.append(number)
        for step in range(100):
            context.progress({"step": step})
        if number == 19:
            context.progress("x" * 5000)
            try:
                await asyncio.Future()
            finally:
                stopped.set()
        return number

    async with worker, keryx.Agent(home=home) as caller, asyncio.timeout(PATIENCE):
        sent = [await caller.send_call(worker.did, "count", {"number": number}) for number in range(20)]
        while not isinstance((last := await caller.job(sent[-1].id)).progress, str):
            await asyncio.sleep(0.05)
        assert last.state == "running" and len(last.progress) < 1024
        assert (await caller.cancel_job(last.id)).state == "cancelled"
        await stopped.wait()
        while any(job.state in ("waiting", "running") for job in await worker.jobs()):
            await asyncio.sleep(0.05)
        assert started == list(range(20))
        assert [job.progress for job in await caller.jobs()][:19] == [{"step": 99}] * 19
