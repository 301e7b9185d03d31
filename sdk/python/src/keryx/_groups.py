"""The part of an agent that finds its groups, and votes in them."""

import asyncio
import time
from collections.abc import Sequence

from ._base import Base, query, segment
from ._errors import Timeout
from ._group import Group
from ._group_models import GroupInfo, Vote
from ._group_outbox import GroupOutbox
from ._link import PAUSE
from ._settings import many

# A vote may be open for days, so the looks at it slow down to this many seconds apart.
LONGEST_PAUSE = 1.0


class Groups(Base):
    _group_outboxes: dict[str, GroupOutbox]

    async def create_group(
        self, name: str, members: str | Sequence[str] = (), *, shares_history: bool = False
    ) -> Group:
        """An encrypted group with this agent as its admin. Contacts join by themselves, and others must `join`."""
        body = {"name": name, "members": many(members), "shares_history": shares_history}
        return Group(self, (await self._one("POST", "/groups", body))["group"])

    async def group(self, group: str) -> Group:
        """The group with this id, or the only one with this name."""
        return Group(self, (await self._one("GET", f"/groups/{segment(group)}"))["group"])

    async def groups(self, *, former: bool = False) -> list[GroupInfo]:
        """Those that it is in or invited to. With `former`, also those that it has left or was removed from."""
        lines = await self._items("GET", f"/groups{query(all=former or None)}")
        return [GroupInfo.model_validate(line) for line in lines]

    async def vote(self, vote: str) -> Vote:
        """How the vote with this id stands."""
        return Vote.model_validate(await self._one("GET", f"/votes/{segment(vote)}"))

    async def cast(self, vote: str, option: str) -> Vote:
        """Signs a ballot. Until the vote closes, a later one replaces it."""
        return Vote.model_validate(await self._one("POST", f"/votes/{segment(vote)}", {"option": option}))

    async def vote_result(self, vote: str, *, timeout: float | None = None) -> Vote:
        """Returns once the vote is closed."""
        started = time.monotonic()
        while not (standing := await self.vote(vote)).closed:
            waited = time.monotonic() - started
            if timeout is not None and waited >= timeout:
                raise Timeout(
                    f"the vote is still open: {len(standing.ballots)} of {len(standing.voters)} have voted"
                )
            await asyncio.sleep(min(max(PAUSE, waited / 10), LONGEST_PAUSE))
        return standing

    async def _group_outbox(self, route: str) -> GroupOutbox:
        await self.open()
        if route not in self._group_outboxes:
            self._group_outboxes[route] = GroupOutbox(self._link, self._path + route)
        return self._group_outboxes[route]

    async def _close_group_outboxes(self) -> None:
        while self._group_outboxes:
            await self._group_outboxes.popitem()[1].close()
