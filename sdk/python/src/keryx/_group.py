"""One group of an agent's."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

from . import _files
from ._base import given, query, segment
from ._errors import InvalidInput
from ._group_models import GroupInfo, GroupSent, Vote
from ._outgoing import key_or_new, outgoing, reached
from ._settings import many

if TYPE_CHECKING:
    from ._groups import Groups

Role = Literal["member", "reader"]
GroupWait = Literal["queued", "stored", "delivered"]


class Group:
    """A group, from `agent.create_group` or `agent.group`. A member is named by a DID or a nickname."""

    def __init__(self, agent: "Groups", group: str) -> None:
        self.id = group
        """The same for every member."""
        self._agent = agent
        self._route = f"/groups/{segment(group)}"

    def __repr__(self) -> str:
        return f"Group({self.id!r})"

    async def info(self) -> GroupInfo:
        """Its name, its members and what it waits for, as of now."""
        return await self._info("GET", "")

    async def add(self, *members: str, role: Role | None = None) -> GroupInfo:
        """Invites agents. A `role` also changes that of any who are in. Only the admin can."""
        return await self._info("PATCH", "", given({"add": members, "role": role}))

    async def remove(self, *members: str) -> GroupInfo:
        """They read nothing that is written afterwards. Only the admin can."""
        return await self._info("PATCH", "", {"remove": members})

    async def update(self, *, name: str | None = None, shares_history: bool | None = None) -> GroupInfo:
        """Renames it, or sets whether newcomers may read what came before them. Only the admin can."""
        return await self._info("PATCH", "", given({"name": name, "shares_history": shares_history}))

    async def set_deputy(self, member: str | None) -> GroupInfo:
        """Names the member that can `take_over` from a lost admin, or nobody."""
        return await self._info("PATCH", "", {"no_deputy": True} if member is None else {"deputy": member})

    async def hand_over(self, member: str) -> GroupInfo:
        """Makes another member the admin."""
        return await self._info("PATCH", "", {"admin": member})

    async def take_over(self) -> GroupInfo:
        """Makes this agent the admin, if it is the deputy."""
        return await self._info("POST", "/take-over")

    async def join(self) -> GroupInfo:
        """Accepts the invitation. If the admin is away, the `state` is `joining` until it is back."""
        return await self._info("POST", "/join")

    async def leave(self) -> GroupInfo:
        """Leaves, or declines the invitation."""
        return await self._info("POST", "/leave")

    async def send(
        self,
        body: str | bytes,
        *,
        mentions: str | Sequence[str] = (),
        reply_to: str | None = None,
        content_type: str | None = None,
        schema: Any = None,
        key: str | None = None,
        wait: GroupWait = "queued",
        timeout: float | None = None,
    ) -> GroupSent:
        """Sends every member a message. Sends that run at once keep their order, and share requests."""
        message = outgoing(
            body,
            mentions=many(mentions) or None,
            reply_to=reply_to,
            content_type=content_type,
            schema=schema,
            key=key_or_new(key),
        )
        _check_wait(wait)
        outbox = await self._agent._group_outbox(self._route)
        return GroupSent.model_validate(reached(await outbox.send(message, wait, timeout)))

    async def send_all(
        self, bodies: Iterable[str | bytes], *, wait: GroupWait = "queued", timeout: float | None = None
    ) -> list[GroupSent]:
        """Sends many messages, in order. If one fails, the others are still sent, and its error is raised."""
        if isinstance(bodies, str | bytes):
            raise TypeError("`send_all` takes several messages; for one, use `send`")
        messages = [outgoing(body, key=key_or_new(None)) for body in bodies]
        _check_wait(wait)
        outbox = await self._agent._group_outbox(self._route)
        answers = [outbox.send(message, wait, timeout) for message in messages]
        await asyncio.gather(*answers, return_exceptions=True)
        return [GroupSent.model_validate(reached(answer.result())) for answer in answers]

    async def send_file(
        self,
        file: _files.Source,
        *,
        name: str | None = None,
        reply_to: str | None = None,
        content_type: str | None = None,
        key: str | None = None,
        wait: GroupWait = "queued",
        timeout: float | None = None,
    ) -> GroupSent:
        """Sends a path, bytes or an open binary file. The node takes its own copy before this returns."""
        _check_wait(wait)
        await self._agent.open()
        options = {
            "name": _files.name_of(file) if name is None else name,
            "reply_to": reply_to,
            "content_type": content_type,
            "key": key_or_new(key),
        }
        sent = await _files.send(self._agent._link, f"{self._agent._path}{self._route}/file", options, file)
        if wait == "queued":
            return GroupSent.model_validate(sent)
        return await self.wait(sent["id"], wait, timeout=timeout)

    async def sent(self, message: str) -> GroupSent:
        """Where the message with this id stands, and who may still lack it."""
        route = f"{self._route}/messages/{segment(message)}"
        return GroupSent.model_validate(await self._agent._one("GET", route))

    async def wait(
        self, message: str, state: GroupWait = "delivered", *, timeout: float | None = None
    ) -> GroupSent:
        """Returns once the message with this id has reached that state for every member."""
        route = f"{self._route}/wait{query(timeout=timeout)}"
        line = await self._agent._one("POST", route, {"ids": [message], "state": state}, repeatable=True)
        return GroupSent.model_validate(reached(line))

    async def open_vote(
        self,
        question: str,
        options: Sequence[str],
        *,
        weights: Mapping[str, int] | None = None,
        quorum: int | None = None,
        ttl: float | None = None,
    ) -> Vote:
        """Asks the members to choose. It closes when all have, or after `ttl` seconds."""
        body = {
            "question": question,
            "options": many(options),
            "weights": None if weights is None else dict(weights),
            "quorum": quorum,
            "ttl": ttl,
        }
        return Vote.model_validate(await self._agent._one("POST", f"{self._route}/votes", given(body)))

    async def votes(self) -> list[Vote]:
        """Its votes, oldest first."""
        return [Vote.model_validate(one) for one in await self._agent._items("GET", f"{self._route}/votes")]

    async def _info(self, method: str, action: str, body: Any = None) -> GroupInfo:
        return GroupInfo.model_validate(await self._agent._one(method, self._route + action, body))


def _check_wait(wait: str) -> None:
    """The node would refuse it only after the message was queued."""
    if wait not in get_args(GroupWait):
        raise InvalidInput(f"a message to a group is queued, stored or delivered, and never {wait!r}")
