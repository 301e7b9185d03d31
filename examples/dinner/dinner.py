"""Ann's assistant settles a dinner date with four friends' assistants, and Ann looks back at what was said.

    python3 examples/dinner/dinner.py

Each assistant has a node of its own. Here a testnet runs them all; on a person's machine, an assistant
is `keryx.Agent(name)`.
"""

import asyncio
from contextlib import AsyncExitStack
from typing import Literal

import keryx
from pydantic import BaseModel

Evening = Literal["Thursday", "Friday", "Saturday", "Sunday"]

# Each one's evenings, favourite first, with what is planned. Only its own assistant sees a calendar.
Calendar = dict[Evening, str | None]
CALENDARS: dict[str, Calendar] = {
    "ann": {"Friday": None, "Saturday": None, "Thursday": None, "Sunday": None},
    "bob": {"Saturday": None, "Friday": None, "Sunday": None, "Thursday": "dentist"},
    "cat": {"Sunday": None, "Saturday": None, "Friday": None, "Thursday": None},
    "dan": {"Friday": None, "Thursday": None, "Saturday": None, "Sunday": "job interview"},
    "eve": {"Saturday": None, "Thursday": None, "Friday": None, "Sunday": "night shift"},
}


class Free(BaseModel):
    evenings: list[Evening]


def free_in(calendar: Calendar) -> list[Evening]:
    return [evening for evening, plan in calendar.items() if plan is None]


def assist(friend: keryx.Agent, calendar: Calendar) -> None:
    """A friend's assistant wakes for each message. What it returns goes to the group."""

    @friend.on_message
    async def handle(message: keryx.Message) -> Free | None:
        if message.answer_schema:
            return Free(evenings=free_in(calendar))
        if message.vote and not (vote := await friend.vote(message.vote)).closed:
            await friend.cast(vote.id, next(evening for evening in calendar if evening in vote.options))
        return None


async def organise(ann: keryx.Agent, calendar: Calendar, friends: list[str]) -> keryx.Group:
    answers: dict[str, Free] = {}
    all_answered = asyncio.Event()

    @ann.on_message
    async def note(message: keryx.Message) -> None:
        if message.reply_to and not message.vote:
            answers[message.sender] = message.data(Free)
            if len(answers) == len(friends):
                all_answered.set()

    # With shared history, a friend who joins late still gets the question.
    group = await ann.create_group("Dinner", friends, shares_history=True)
    await group.send("Dinner next week? Which evenings are you free?", schema=Free)
    await all_answered.wait()

    possible = [day for day in free_in(calendar) if all(day in free.evenings for free in answers.values())]
    vote = await group.open_vote("Which evening?", possible, quorum=3, ttl=3600)
    await ann.cast(vote.id, possible[0])
    result = await ann.vote_result(vote.id)
    await group.send(f"{result.winner} it is, at seven.", wait="delivered")
    return group


async def main(net: keryx.Testnet) -> None:
    async with AsyncExitStack() as stack:
        ann, *friends = [
            await stack.enter_async_context(net.agent(node, name)) for node, name in enumerate(CALENDARS, 1)
        ]
        for friend in friends:
            assist(friend, CALENDARS[friend.name])
            await ann.accept(await friend.invite(skills=[]), name=friend.name)

        group = await organise(ann, CALENDARS["ann"], [friend.name for friend in friends])

        for entry in await ann.history(group.id):
            print(f"{entry.nickname if entry.direction == 'in' else 'me'}: {entry.text}")


if __name__ == "__main__":
    # Node 0 has the relay and the mailbox.
    with keryx.Testnet(1 + len(CALENDARS), mode="loopback") as net:
        asyncio.run(main(net))
