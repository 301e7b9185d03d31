"""One agent on several nodes: sharing calls, following the home, failing over, and a change of home."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import keryx
import pytest
import test_a2a as a2a
from harness import until
from network import HERE, PATIENCE

slow = pytest.mark.skipif(not os.environ.get("KERYX_SLOW"), reason="starts many nodes; set KERYX_SLOW=1")

SKILLS = """
[[skill]]
name = "where"
command = ["echo", '"{name}"']
idempotent = true

[[skill]]
name = "once"
command = ["echo", '"{name}"']

[[skill]]
name = "quote"
command = ["echo", '"{name}"']
{price}

[[skill]]
name = "refund"
command = ["echo", '"{name}"']
approval = {approval}
"""


class Shop:
    """An agent with a home and replicas, each of whose skills say which node ran them, and a caller."""

    def __init__(self, node, host, folder):
        self.folder = folder
        self.start = lambda name: node(name, "--listen", "/ip4/127.0.0.1/tcp/0", "--join", host)
        self.home, self.caller = self.start("home"), self.start("caller")
        self.policy = folder / "policy.toml"
        self.rule()
        flags = ["--skills", self.skills(self.home), "--policy", str(self.policy), "--audit", "on"]
        self.did = self.home.one("agent", "add", "shop", *flags)["did"]
        self.home.await_published(PATIENCE)

    def skills(self, member):
        """Only the home's file asks for approval, and has a price."""
        path = self.folder / f"{member.name}.toml"
        is_home = member.name == "home"
        price = 'price = "0.25 EUR"' if is_home else ""
        path.write_text(SKILLS.format(name=member.name, approval=json.dumps(is_home), price=price))
        return str(path)

    def rule(self, terms=""):
        self.policy.write_text(f'version = 1\n[[rule]]\nallow = "{self.caller.did}"\n{terms}\n')

    def limit(self, terms):
        self.rule(terms)
        self.home.one("agent", "update", "shop", "--policy", str(self.policy))

    def replicate(self, name, *flags):
        member, file = self.start(name), str(self.folder / f"{name}.replica")
        member.key = self.home.one("agent", "replicate", "shop", file)["key"]
        imported = member.one("agent", "import", file, *(flags or ["--skills", self.skills(member)]))
        assert (imported["did"], imported["replica"]) == (self.did, member.key)
        member.await_published(PATIENCE)
        return member

    def where(self):
        return self.caller.one("call", self.did, "where", "{}")["result"]

    def reaches(self, *members):
        seen = set()
        until("each node to answer", lambda: seen.add(self.where()) or seen >= set(members), PATIENCE, 0.01)

    def outcomes(self, count):
        """What answered each of so many calls at once, or its error."""

        async def call(agent):
            try:
                return await agent.call(self.did, "where", {})
            except keryx.KeryxError as error:
                return error.code

        async def calls():
            async with keryx.Agent(home=self.caller.home, start=False) as agent:
                return Counter(await asyncio.gather(*(call(agent) for _ in range(count))))

        return asyncio.run(calls())

    def is_known_at(self, member, holds):
        until("the replica to follow", lambda: holds(member.one("agent", "show", "shop")), PATIENCE)

    def save(self, name, lines):
        path = self.folder / name
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return str(path)


@pytest.fixture
def shop(node, host, tmp_path):
    return Shop(node, host, tmp_path)


def served(outcomes):
    return sum(outcomes[name] for name in ("home", "second", "third"))


def test_a_replica_shares_calls_under_the_homes_rules_and_serves_without_it(shop):
    home, caller = shop.home, shop.caller
    assert shop.where() == "home"
    second = shop.replicate("second")
    shop.reaches("home", "second")
    assert [(one["key"], one["following"]) for one in home.lines("agent", "replicas", "shop")] == [
        (second.key, True)
    ]
    assert second.fails("call", shop.did, "where", "{}")["code"] == "refused"
    for command in (["agent", "allow", "shop", "anyone"], ["send", "--as", "shop", caller.did, "hi"]):
        assert "home node" in second.fails(*command)["message"]

    shop.limit('quota = "60"')
    until("the quota", lambda: second.one("agent", "explain", "shop", caller.did)["quota_left"], PATIENCE)
    outcomes = shop.outcomes(80)
    assert served(outcomes) <= 60 and outcomes["second"] and outcomes["home"], outcomes
    # A call may have been refused while the last were on their way to the replica.
    rest = sum(served(shop.outcomes(1)) for _ in range(61 - served(outcomes)))
    assert served(outcomes) + rest == 60
    assert caller.fails("call", shop.did, "where", "{}")["code"] == "budget_exhausted"

    shop.limit('name = "paced"\nrate = "10/day"')
    until("the rate", lambda: second.one("agent", "explain", "shop", caller.did)["allowed"], PATIENCE)
    outcomes = shop.outcomes(30)
    assert (served(outcomes), outcomes["rate_limited"]) == (10, 20), outcomes

    shop.limit('name = "free"')
    until("the rule", lambda: second.one("agent", "explain", "shop", caller.did)["allowed"], PATIENCE)
    logs = [shop.save("home.jsonl", home.lines("audit", "export", "--as", "shop"))]
    home.kill()
    answer = caller.one("call", shop.did, "where", "{}", "--signed")
    assert (answer["result"], answer["replica"]) == ("second", second.key)
    proved = caller.one("verify", shop.save("reply.json", [answer]), "--signer", shop.did)
    assert (proved["signer"], proved["replica"]) == (shop.did, second.key)
    assert caller.one("describe", shop.did)["did"] == shop.did
    until("the warning", lambda: "cannot reach its home" in second.warnings(), PATIENCE)

    logs.append(shop.save("second.jsonl", second.lines("audit", "export", "--as", "shop")))
    reports = caller.lines("audit", "verify", *logs, "--signer", shop.did)
    assert [(report["signer"], report.get("replica")) for report in reports] == [
        (shop.did, None),
        (shop.did, second.key),
    ]
    assert reports[0]["replicas"] == [second.key]
    assert "one log" in caller.fails("audit", "verify", logs[1], logs[1])["message"]


def test_a_replica_becomes_the_home_with_its_later_rules_and_the_old_home_gives_way(shop):
    home, caller, backup = shop.home, shop.caller, str(shop.folder / "backup")
    second = shop.replicate("second")
    shop.limit('quota = "6"')
    home.one("backup", backup)
    assert served(shop.outcomes(4)) == 4
    home.one("agent", "deny", "shop", second.did)
    shop.is_known_at(second, lambda agent: agent["deny"] == [second.did])
    assert "still answers" in second.fails("agent", "promote", "shop", backup)["message"]
    until(
        "the count", lambda: second.one("agent", "explain", "shop", caller.did)["quota_left"] == 2, PATIENCE
    )

    home.kill()
    caller.one("send", shop.did, "while away", "--wait", "stored")
    job = caller.one("call", shop.did, "once", "{}", "--durable", "--wait", "stored")["id"]
    wrong = str(shop.folder / "wrong")
    caller.one("backup", wrong)
    assert "does not hold the key" in second.fails("agent", "promote", "shop", wrong)["message"]
    promoted = second.one("agent", "promote", "shop", backup)
    assert (promoted["did"], promoted["replica"], promoted["deny"]) == (shop.did, None, [second.did])
    mail = until("the mail", lambda: second.lines("inbox", "--as", "shop"), PATIENCE)
    assert [message["text"] for message in mail] == ["while away"]
    until("the job", lambda: caller.one("job", "show", job)["state"] not in ("waiting", "running"), PATIENCE)
    assert caller.one("job", "show", job)["state"] == "done"

    home.start()
    until("the old home to give way", lambda: home.one("agent", "show", "shop")["stopped"], PATIENCE)
    assert shop.outcomes(5) == {"second": 1, "budget_exhausted": 4}
    log = shop.save("log.jsonl", second.lines("audit", "export", "--as", "shop.replica-1"))
    assert caller.one("audit", "verify", log)["replica"] == second.key
    log = shop.save("log.jsonl", second.lines("audit", "export", "--as", "shop"))
    assert caller.one("audit", "verify", log)["replicas"] == [second.key]


def test_a_replicas_calls_wait_for_approval_at_the_home_and_a_revoked_one_gets_none(shop):
    home, caller = shop.home, shop.caller
    second = shop.replicate("second")
    shop.reaches("home", "second")
    answered = set()
    while answered != {"home", "second"}:
        command = [*caller.command, "call", shop.did, "refund", "{}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as call:
            [listed] = until("the call to wait", lambda: home.lines("approval", "list"), PATIENCE)
            waiting = listed["call"]
            assert waiting["caller"] == caller.did
            home.one("approval", "approve", waiting["id"])
            answered.add(json.loads(call.communicate(timeout=PATIENCE)[0])["result"])

    # It calls others as the agent.
    partner = caller.one("agent", "add", "partner", "--allow", shop.did, "--skills", shop.skills(caller))[
        "did"
    ]
    caller.await_published(PATIENCE)
    as_shop = ["call", "--as", "shop", partner, "where", "{}"]
    assert second.one(*as_shop)["result"] == "caller"

    backup = str(shop.folder / "backup")
    home.one("backup", backup)
    assert home.one("agent", "replicas", "shop", "--revoke", second.key)["by"] == shop.did
    assert "out of step" in second.fails("agent", "promote", "shop", backup)["message"]
    until("the replica to stop", lambda: "takes no calls" in second.warnings(), PATIENCE)
    assert shop.outcomes(10) == {"home": 10}
    until(
        "its calls to be refused",
        lambda: subprocess.run([*second.command, *as_shop], check=False).returncode,
        PATIENCE,
    )
    assert second.fails(*as_shop)["code"] == "revoked"
    assert home.one(*as_shop)["result"] == "caller"
    assert "out of step" in second.fails("agent", "promote", "shop", backup)["message"]
    log = shop.save("log.jsonl", home.lines("audit", "export", "--as", "shop"))
    assert caller.one("audit", "verify", log)["replicas"] == [second.key]


def test_a_first_call_under_a_quota_waits_at_a_replica_while_the_home_restarts(shop):
    home, caller = shop.home, shop.caller
    second = shop.replicate("second")
    for member in (home, second):
        file = str(shop.folder / f"for-{member.name}")
        home.one("agent", "replicate", "shop", file)
        assert "agent already" in member.fails("agent", "import", file, "--name", "other")["message"]
    shop.reaches("home", "second")
    shop.limit('quota = "1000/day"')
    until("the quota", lambda: second.one("agent", "explain", "shop", caller.did)["quota_left"], PATIENCE)

    home.stop()
    assert caller.fails("call", shop.did, "once", "{}", "--timeout", "1")["code"] == "timeout"
    with subprocess.Popen([*caller.command, "call", shop.did, "once", "{}"], stdout=subprocess.PIPE) as call:
        home.start()
        assert json.loads(call.communicate(timeout=PATIENCE)[0])["result"] in ("home", "second")


@slow
def test_a_call_under_a_quota_names_the_cause_once_the_home_has_been_down_for_long(shop):
    second = shop.replicate("second")
    shop.reaches("home", "second")
    shop.limit('quota = "1000/day"')
    until(
        "the quota", lambda: second.one("agent", "explain", "shop", shop.caller.did)["quota_left"], PATIENCE
    )
    shop.home.stop()
    error = shop.caller.fails("call", shop.did, "once", "{}")
    assert error["code"] == "unreachable" and "quota is counted at the agent's home" in error["message"]


@slow
def test_a_replica_sells_at_the_homes_price_and_buys_as_the_agent(shop):
    home, caller = shop.home, shop.caller
    second = shop.replicate("second")
    shop.reaches("home", "second")
    for _ in range(4):
        assert "0.25 EUR" in caller.fails("call", shop.did, "quote", "{}")["message"]
    sellers = Counter()
    while len(sellers) < 2:
        sellers[caller.one("call", shop.did, "quote", "{}", "--max-price", "1 EUR")["result"]] += 1
    flags = ["--allow", shop.did, "--skills", shop.skills(home)]
    supplier = caller.one("agent", "add", "supplier", *flags)["did"]
    caller.await_published(PATIENCE)
    second.one("call", "--as", "shop", supplier, "quote", "{}", "--max-price", "1 EUR")

    def statement():
        exports = [
            shop.save(f"{one.name}.jsonl", one.lines("receipt", "list", "--as", "shop"))
            for one in (home, second)
        ]
        lines = caller.lines("statement", *exports)
        return not any(line["unsigned_calls"] for line in lines) and {
            line["direction"]: line for line in lines
        }

    ours = until("the signatures", statement, PATIENCE)
    bought = caller.one("statement")
    assert (bought["partner"], bought["calls"]) == (shop.did, sellers.total())
    assert ours["sold"]["digest"] == bought["digest"]
    until("the replica's signature", lambda: caller.one("statement", "--as", "supplier")["calls"], PATIENCE)
    sold = caller.one("statement", "--as", "supplier")
    assert (sold["partner"], sold["digest"]) == (shop.did, ours["bought"]["digest"])


@slow
def test_calls_leave_a_node_whose_worker_hangs(shop):
    second = shop.replicate("second")
    with ExitStack() as stack:
        workers = []
        for member in shop.home, second:
            command = [sys.executable, HERE / "pool_worker.py", member.home, "shop", "blocking"]
            workers.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(workers[-1].kill)
            assert workers[-1].stdout.readline() == b"ready\n"

        def pid():
            return shop.caller.one("call", shop.did, "again", json.dumps({"until": str(shop.folder)}))[
                "result"
            ]

        seen = set()
        until("both workers", lambda: seen.add(pid()) or len(seen) == 2, PATIENCE, 0.01)
        workers[1].send_signal(signal.SIGSTOP)
        assert {pid() for _ in range(6)} == {workers[0].pid}


@slow
def test_a_replica_that_missed_a_change_takes_no_calls_until_its_home_is_back(shop):
    home, caller = shop.home, shop.caller
    second = shop.replicate("second")
    shop.reaches("home", "second")
    second.stop()
    home.one("agent", "deny", "shop", caller.did)
    home.await_published(PATIENCE)
    home.kill()
    second.start()
    assert caller.fails("call", shop.did, "where", "{}")["code"] == "unreachable"
    until("the warning", lambda: "settings have changed" in second.warnings(), PATIENCE)
    home.start()
    shop.is_known_at(second, lambda agent: agent["published"] and agent["deny"] == [caller.did])


@slow
def test_a_node_imports_its_replica_once_and_applies_the_homes_agents_file(shop, node, host):
    file, agents = str(shop.folder / "pod.replica"), shop.folder / "agents.toml"
    key = shop.home.one("agent", "replicate", "shop", file)["key"]
    agents.write_text(
        f'[[agent]]\nname = "shop"\nskills = "{shop.skills(shop.caller)}"\nallow = ["anyone"]\n'
    )
    pod = node("pod", "--listen", "127.0.0.1:0", "--join", host, "--replica", file, "--apply", str(agents))
    pod.restart()
    agent = pod.one("agent", "show", "shop")
    assert (agent["did"], agent["replica"], agent["allow"]) == (shop.did, key, [])
    shop.reaches("home", "caller")


@slow
def test_replicas_follow_a_new_key_and_a_moved_home_and_end_with_the_agent(shop):
    home, export = shop.home, str(shop.folder / "export")
    second, third = shop.replicate("second"), shop.replicate("third")
    new = home.one("agent", "rotate", "shop")["did"]
    for member in second, third:
        shop.is_known_at(member, lambda agent: agent["did"] == new)
    shop.reaches("home", "second", "third")

    home.one("agent", "export", "shop", export)
    assert "agent promote" in second.fails("agent", "import", export)["message"]
    assert second.one("agent", "promote", "shop", export)["replicas"] == [third.key]
    second.one("agent", "update", "shop", "--description", "moved")
    shop.is_known_at(third, lambda agent: agent["description"] == "moved")
    shop.reaches("second", "third")

    second.one("agent", "remove", "shop", "--force")
    assert shop.caller.fails("call", new, "where", "{}")["code"] in ("unreachable", "not_found")


@slow
async def test_an_a2a_task_stays_at_the_node_where_it_began(shop, server):
    home, caller = shop.home, shop.caller
    home.one("agent", "update", "shop", "--skills", shop.skills(caller))  # with no price
    home.one("agent", "update", "shop", "--a2a", server("a2a_server.py", *a2a.DIALECTS[0]).url)
    second = shop.replicate("second", "--name", "shop")
    second.one("agent", "update", "shop", "--a2a", server("a2a_server.py", *a2a.DIALECTS[0]).url)
    client = await a2a.connect(a2a.endpoint(caller, shop.did))
    tasks = []
    for away in second, home:
        away.stop()
        tasks.append(await a2a.send(client, a2a.message("book")))
        away.start()
        away.await_published(PATIENCE)
    caller.restart()
    client = await a2a.connect(a2a.endpoint(caller, shop.did))
    for task in tasks:
        await a2a.reaches(client, task, a2a.INPUT_REQUIRED)
        done = await a2a.send(client, a2a.message("Oslo", task_id=task.id, context_id=task.context_id))
        assert (done.id, done.status.state) == (task.id, a2a.COMPLETED)


@slow
async def test_one_program_serves_on_every_node_and_a_conversation_stays_at_one(shop):
    second = shop.replicate("second")

    def worker(member):
        agent = keryx.Agent("shop", home=member.home, start=False, allow=shop.caller.did, description="Roses")

        @agent.answer
        def answer(text: str, conversation: keryx.Conversation) -> str:
            return f"{member.name} {len(conversation.history)}"

        return agent

    async with (
        worker(shop.home),
        worker(second) as replica,
        keryx.Agent(home=shop.caller.home, start=False) as caller,
    ):
        assert replica.did == shop.did
        assert [one.key for one in await replica.replicas()] == [second.key]
        begun = {}
        async with asyncio.timeout(PATIENCE):
            while len(begun) < 2:
                answer = await caller.ask(shop.did, "hello")
                begun[answer.result.split()[0]] = answer.conversation
        for _ in range(3):
            for name, conversation in begun.items():
                where, rounds = (await caller.ask(shop.did, "more", conversation=conversation)).result.split()
                assert where == name and int(rounds) > 0
