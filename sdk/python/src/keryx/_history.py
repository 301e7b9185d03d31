"""The part of an agent that looks back at what was said."""

from datetime import UTC, datetime

from ._base import Base, given, query, segment
from ._messages import ConversationSummary, Deleted, HistoryEntry, HistoryStatus

# As the node's own lists have it.
PAGE = 100


class History(Base):
    async def history(
        self,
        who: str | None = None,
        *,
        thread: str | None = None,
        search: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = PAGE,
        before: str | None = None,
        after: str | None = None,
    ) -> list[HistoryEntry]:
        """The latest messages with an agent, a group or anyone, oldest first. With `limit=None`, all of them.

        `before` and `after` take an entry's `cursor`, and give the page on that side of it.
        """
        filters = {
            "with": who,
            "thread": thread,
            "search": search,
            "since": _utc(since),
            "until": _utc(until),
        }
        route = f"/history{query(**filters, limit=limit, before=before, after=after)}"
        return [HistoryEntry.model_validate(line) for line in await self._items("GET", route)]

    async def history_entry(self, message: str) -> HistoryEntry:
        """The message with this id."""
        return HistoryEntry.model_validate(await self._one("GET", f"/history/{segment(message)}"))

    async def conversations(
        self, *, limit: int = PAGE, before: str | None = None
    ) -> list[ConversationSummary]:
        """Each agent and group that the history has messages with, newest first."""
        lines = await self._items("GET", f"/conversations{query(limit=limit, before=before)}")
        return [ConversationSummary.model_validate(line) for line in lines]

    async def mark_read(self, who: str, *, through: str | None = None) -> None:
        """Notes that a person has seen a conversation, or up to the cursor `through`. It acknowledges nothing."""
        await self._one("POST", "/conversations/read", given({"with": who, "through": through}))

    async def delete_history(self, who: str, *, acknowledge: bool = False) -> Deleted:
        """Deletes a conversation and its files, on this node. Only `acknowledge` takes them out of the inbox too."""
        return await self._delete({"with": who}, acknowledge)

    async def delete_message(self, message: str, *, acknowledge: bool = False) -> Deleted:
        """The same, for the message with this id."""
        return await self._delete({"id": message}, acknowledge)

    async def clear_history(self, *, acknowledge: bool = False) -> Deleted:
        """The same, for every conversation."""
        return await self._delete({"all": True}, acknowledge)

    async def history_status(self) -> HistoryStatus:
        """Whether the history is on, and how much it holds."""
        return HistoryStatus.model_validate(await self._one("GET", "/history/status"))

    async def keep_history(self, on: bool) -> HistoryStatus:
        """Turns the history on or off. What it holds stays until it is deleted."""
        return HistoryStatus.model_validate(
            await self._one("PATCH", "/history/status", {"on": on}, repeatable=True)
        )

    async def _delete(self, what: dict[str, object], acknowledge: bool) -> Deleted:
        return Deleted.model_validate(
            await self._one("DELETE", f"/history{query(**what, acknowledge=acknowledge)}")
        )


def _utc(time: datetime | None) -> str | None:
    """A time with no zone is local, as everywhere in Python."""
    return None if time is None else time.astimezone(UTC).isoformat().replace("+00:00", "Z")
