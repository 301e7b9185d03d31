"""The part of an agent that follows and cancels durable calls."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from ._base import Base, segment


class Job(BaseModel):
    """A durable call, as one of its two sides sees it."""

    id: str
    direction: str
    """`out` if this agent made the call, and `in` if it serves it."""
    peer: str
    skill: str | None = None
    state: str
    """`waiting`, `running`, `done`, `failed` or `cancelled`."""
    progress: Any = None
    """The skill's latest report, or the latest reply of its stream."""
    reason: str | None = None
    code: str | None = None
    """The code of its error, if it failed or was cancelled."""
    sent_at: datetime
    expires_at: datetime


class Jobs(Base):
    async def jobs(self) -> list[Job]:
        """The durable calls that it has made or serves, oldest first."""
        return [Job.model_validate(line) for line in await self._items("GET", "/jobs")]

    async def job(self, job: str) -> Job:
        """One of them, by the id that `send_call` gave."""
        return Job.model_validate(await self._one("GET", f"/jobs/{segment(job)}"))

    async def cancel_job(self, job: str) -> Job:
        """Stops its skill, or keeps that from starting. `OutcomeUnknown` means that the node goes on asking."""
        return Job.model_validate(await self._one("DELETE", f"/jobs/{segment(job)}", repeatable=True))
