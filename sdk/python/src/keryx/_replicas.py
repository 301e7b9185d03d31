"""The part of an agent that gives it replicas on other nodes."""

import os
from datetime import datetime

from pydantic import BaseModel

from ._base import Base, segment


class Replica(BaseModel):
    """A key that serves an agent's live calls from another node than its home."""

    key: str
    peer_id: str | None = None
    """Its node, if the home has heard from it since it started."""
    following: bool
    """Whether it is in touch with the home, and has its settings."""
    problem: str | None = None
    expires: datetime


class Replicas(Base):
    async def replicate(self, file: str | os.PathLike[str], *, passphrase: str | None = None) -> Replica:
        """Writes a file, on the node's machine, for `keryx agent import` on another. It needs the admin's token."""
        body = {"file": os.path.abspath(file), "passphrase": passphrase}
        return Replica.model_validate(await self._one("POST", "/replicas", body))

    async def replicas(self) -> list[Replica]:
        """Its replicas. Of a replica, this is only itself."""
        return [Replica.model_validate(line) for line in await self._items("GET", "/replicas")]

    async def revoke_replica(self, key: str) -> None:
        """Cuts one off, for good. It needs the admin's token."""
        await self._one("DELETE", f"/replicas/{segment(key)}")
