"""The part of an agent that looks for others."""

from collections.abc import Sequence

from ._base import Base, query, segment
from ._models import Found
from ._settings import many


class Search(Base):
    async def find(
        self,
        words: str | None = None,
        *,
        owner: str | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> list[Found]:
        """The agents that match a sentence, best first, of those open to anyone or to this one as a partner.

        Without words, all that are open to it as a partner. Each result's `more` says whether another page follows.
        """
        route = f"/search{query(q=words, owner=owner, limit=limit, offset=offset)}"
        return [Found.model_validate(one) for one in await self._items("GET", route)]

    async def providers(self, protocol: str, *, among: str | Sequence[str] | None = None) -> list[str]:
        """The DIDs that `call_any` would choose from, best first."""
        route = f"/providers/{segment(protocol)}{query(among=','.join(many(among or ())) or None)}"
        return [one["did"] for one in await self._items("GET", route)]

    async def vouch(self, did: str) -> None:
        """Says in public that an agent does good work. It then ranks higher for this one and its contacts."""
        await self._one("POST", "/vouches", {"did": did}, repeatable=True)

    async def withdraw_vouch(self, did: str) -> None:
        await self._one("DELETE", f"/vouches/{segment(did)}")

    async def vouches(self) -> list[str]:
        """The DIDs that it vouches for."""
        return [one["did"] for one in await self._items("GET", "/vouches")]
