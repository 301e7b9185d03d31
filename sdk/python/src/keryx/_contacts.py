"""The part of an agent that lets others in."""

from collections.abc import Sequence
from typing import Literal

from ._base import Base, segment
from ._models import Contact
from ._settings import many

SkillNames = Literal["all"] | Sequence[str]


class Contacts(Base):
    async def invite(self, *, skills: SkillNames = "all", uses: int = 1, ttl: float | None = None) -> str:
        """An invitation, which is a secret until it is used. It gives messages, files and these skills."""
        body = {"skills": _skill_set(skills), "uses": uses, "ttl": ttl}
        return str((await self._one("POST", "/invitations", body))["invitation"])

    async def accept(
        self, invitation: str, *, name: str | None = None, skills: SkillNames | None = None
    ) -> str:
        """Returns the inviter's DID, and gives it messages, files and these skills. `name` is a nickname for it."""
        body = {
            "invitation": invitation,
            "name": name,
            "skills": None if skills is None else _skill_set(skills),
        }
        return str((await self._one("POST", "/invitations/accept", body))["did"])

    async def contacts(self) -> list[Contact]:
        """Those whom an invitation has let in."""
        return [Contact.model_validate(one) for one in await self._items("GET", "/contacts")]

    async def remove_contact(self, who: str) -> None:
        """It then gets nothing in, mail included."""
        await self._items("DELETE", f"/contacts/{segment(who)}")

    async def grant(self, who: str, *, skills: SkillNames = "all") -> None:
        """Sets a rule as the operator's `keryx agent allow` does. Unlike `allow`, it outlasts the program."""
        await self._items("PATCH", "", {"allow": [who], "allow_skills": _skill_set(skills)})


def _skill_set(skills: SkillNames) -> str | list[str]:
    return "all" if skills == "all" else many(skills)
