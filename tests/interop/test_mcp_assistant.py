"""`keryx mcp` with no DID: three people's assistants, each through PyPI's mcp."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

from mcp import Client, StdioServerParameters
from network import PATIENCE, Member

READERS = {"contacts", "find", "describe", "history", "groups", "votes", "topics"}
HARMLESS = {"send", "create_group", "join_group", "open_vote", "publish", "subscribe"}
DESTRUCTIVE = {
    "call",
    "ask",
    "inbox",
    "change_group",
    "leave_group",
    "cast_vote",
    "unsubscribe",
    "remove_contact",
}


class Assistant:
    def __init__(self, client: Client) -> None:
        self.client = client

    async def attempt(self, tool: str, **arguments: Any) -> tuple[bool, Any]:
        result = await self.client.call_tool(tool, arguments)
        notice, data = result.content[0].text.split("\n")
        assert notice.startswith("UNTRUSTED")
        return result.is_error, json.loads(data)["untrusted"]

    async def use(self, tool: str, **arguments: Any) -> Any:
        failed, data = await self.attempt(tool, **arguments)
        assert not failed, data
        return data

    async def fails(self, tool: str, **arguments: Any) -> str:
        failed, data = await self.attempt(tool, **arguments)
        assert failed, data
        return data["error"]["code"]

    async def gets(self, field: str, value: Any) -> dict[str, Any]:
        """The first message in the inbox with this value, once it has come."""

        async def find() -> Any:
            return next((one for one in await self.use("inbox") if one.get(field) == value), None)

        return await eventually(find)


async def eventually(look: Callable[[], Awaitable[Any]]) -> Any:
    async with asyncio.timeout(PATIENCE):
        while not (found := await look()):
            await asyncio.sleep(0.05)
    return found


async def test_assistants_settle_a_dinner_look_back_at_it_and_follow_a_topic(
    node: Callable[..., Member],
) -> None:
    home = node("home", "--listen", "127.0.0.1:0")
    dids = {name: home.one("agent", "add", name)["did"] for name in ("ann", "bob", "cat")}
    for name, did in dids.items():
        home.one("nickname", "add", name, did)
    invitation = home.one("invite", "--as", "ann", "--skills", "topic:menu")["invitation"]
    home.one("accept", invitation, "--as", "bob")
    home.one("agent", "allow", "cat", dids["ann"], "--skills", "none")

    async with AsyncExitStack() as stack:
        servers = [
            StdioServerParameters(command="keryx", args=["--home", str(home.home), "mcp", "--as", name])
            for name in dids
        ]
        ann, bob, cat = [Assistant(await stack.enter_async_context(Client(server))) for server in servers]
        hints = {tool.name: tool.annotations for tool in (await ann.client.list_tools()).tools}
        assert set(hints) == READERS | HARMLESS | DESTRUCTIVE
        assert {name for name, hint in hints.items() if hint.read_only_hint} == READERS
        assert {name for name, hint in hints.items() if not hint.destructive_hint} == READERS | HARMLESS
        await ann.gets("from", dids["bob"])
        [contact] = await ann.use("contacts", nickname="bo")
        assert (contact["did"], contact["may_write"]) == (dids["bob"], True)

        group = (await ann.use("create_group", name="dinner", members=["bob"], share_history="on"))["group"]
        await ann.use("change_group", group="dinner", add=["cat"])
        for guest in (bob, cat):
            await eventually(lambda guest=guest: guest.use("groups"))
            assert (await guest.use("join_group", group="dinner"))["state"] == "member"
        shown = await ann.use("groups", group="dinner")
        assert sorted(shown["nicknames"][did] for did in shown["members"]) == ["ann", "bob", "cat"]

        asked = await ann.use("send", group="dinner", text="Friday at the café?", mentions=["bob"])
        question = await bob.gets("id", asked["id"])
        assert (question["group"], question["group_name"], question["mentions_you"]) == (
            group,
            "dinner",
            True,
        )
        assert question["nicknames"][question["from"]] == "ann"
        await bob.use("send", group=group, text="Saturday is better", reply_to=asked["id"])
        assert (await cat.gets("reply_to", asked["id"]))["thread"] == asked["id"]

        opened = await ann.use(
            "open_vote",
            group="dinner",
            question="When?",
            options=["Fri", "Sat"],
            weights=["ann=3"],
            quorum="2",
        )
        for voter, option in [(ann, "Fri"), (bob, "Sat"), (cat, "Sat")]:
            vote = (await voter.gets("vote", opened["vote"]))["vote"] if voter is not ann else opened["vote"]
            await voter.use("cast_vote", vote=vote, option=option)

        async def closed() -> Any:
            return [one for one in await cat.use("votes", group="dinner") if one["closed"]]

        [result] = await eventually(closed)
        assert (result["tally"], result["winner"]) == ({"Fri": 3, "Sat": 2}, "Fri")
        assert await cat.use("votes", vote=opened["vote"]) == result

        await bob.use("inbox", acknowledge=[one["id"] for one in await bob.use("inbox")])
        [found] = (await bob.use("history", search="cafe"))["messages"]
        assert (found["id"], found["direction"], found["group_name"]) == (asked["id"], "in", "dinner")
        thread = (await bob.use("history", thread=asked["id"], **{"with": "dinner"}))["messages"]
        assert [one["direction"] for one in thread] == ["in", "out"]
        for number in range(25):
            await cat.use("send", did="bob", text=str(number))
        latest = await cat.use("history", **{"with": "bob"})
        first = await cat.use("history", before=latest["earlier"], **{"with": "bob"})
        assert [one["text"] for one in first["messages"] + latest["messages"]] == [str(n) for n in range(25)]
        assert first["earlier"] is None

        form = {"type": "object", "required": ["guests"]}
        sent = await ann.use("send", did="bob", text="How many?", schema=json.dumps(form))
        assert (await bob.gets("id", sent["id"]))["schema"] == form
        assert await bob.fails("send", did="ann", text="Two", reply_to=sent["id"]) == "schema_violation"
        await bob.use("send", did="ann", text='{"guests": 2}', reply_to=sent["id"])

        assert await bob.fails("subscribe", did="ann", topic="diary") == "refused"
        assert (await bob.use("subscribe", did="ann", topic="menu"))["state"] == "active"
        assert (await ann.use("topics"))["topics"][0]["subscribers"] == [dids["bob"]]
        assert (await ann.use("publish", topic="menu", event='{"soup": 5}'))["subscribers"] == 1
        assert json.loads((await bob.gets("topic", "menu"))["text"]) == {"soup": 5}
        await bob.use("unsubscribe", did="ann", topic="menu")
        assert (await bob.use("topics", topic="menu"))["subscriptions"] == []

        changed = await ann.use("change_group", group="dinner", remove=["cat"], hand_over_to="bob")
        assert (changed["admin"], dids["cat"] in changed["members"]) == (dids["bob"], False)
        assert (await ann.use("leave_group", group="dinner"))["state"] == "left"
        await ann.use("remove_contact", did="bob")
        assert "may_write" not in (await ann.use("contacts", nickname="bob"))[0]

        assert await bob.fails("send", text="To whom?") == "invalid_input"
        assert await bob.fails("send", group="lunch", text="Hello") == "not_found"
        assert await bob.fails(
            "open_vote", group="dinner", question="?", options=["a", "b"], quorum="most"
        ) == ("invalid_input")
