"""The part of an agent that lets others in."""

from collections.abc import Sequence
from typing import Any, Literal

from ._base import Base, given, segment
from ._models import Contact
from ._settings import many

SkillNames = Literal["all"] | Sequence[str]


class Contacts(Base):
    async def invite(self, *, skills: SkillNames = "all", uses: int = 1, ttl: float | None = None) -> str:
        """An invitation, which is a secret until it is used. It gives messages, files and these skills."""
        body = {"skills": _skill_set(skills), "uses": uses, "ttl": ttl}
        return str((await self._one("POST", "/invitations", body))["invitation"])

    async def accept(
        self,
        invitation: str,
        *,
        name: str | None = None,
        my_name: str | None = None,
        skills: SkillNames | None = None,
    ) -> str:
        """Returns the inviter's DID, and gives it messages, files and these skills. `name` is a nickname for it.

        `my_name` is offered to the inviter as a nickname for this agent. It is the agent's name unless given,
        and "none" offers none.
        """
        body = {
            "invitation": invitation,
            "name": name,
            "my_name": my_name,
            "skills": None if skills is None else _skill_set(skills),
        }
        return str((await self._one("POST", "/invitations/accept", given(body)))["did"])

    async def contacts(self) -> list[Contact]:
        """Those whom an invitation has let in."""
        return [Contact.model_validate(one) for one in await self._items("GET", "/contacts")]

    async def name_contact(self, who: str, nickname: str | None = None) -> Contact:
        """Gives it a nickname, by default its `offered_name`."""
        return await self._edit_contact(
            who, {"adopt_name": True} if nickname is None else {"nickname": nickname}
        )

    async def limit_contact(self, who: str, *, skills: SkillNames) -> Contact:
        """Sets the skills that it may call. With none, it can still send messages and files."""
        return await self._edit_contact(who, {"skills": _skill_set(skills)})

    async def remove_contact(self, who: str) -> None:
        """It then gets nothing in, mail included."""
        await self._items("DELETE", f"/contacts/{segment(who)}")

    async def grant(self, who: str, *, skills: SkillNames = "all") -> None:
        """Sets a rule as the operator's `keryx agent allow` does. Unlike `allow`, it outlasts the program."""
        await self._items("PATCH", "", {"allow": [who], "allow_skills": _skill_set(skills)})

    async def _edit_contact(self, who: str, change: dict[str, Any]) -> Contact:
        return Contact.model_validate(await self._one("PATCH", f"/contacts/{segment(who)}", change))


def _skill_set(skills: SkillNames) -> str | list[str]:
    return "all" if skills == "all" else many(skills)
