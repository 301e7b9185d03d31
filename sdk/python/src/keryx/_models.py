"""What the node answers with. Fields that a later node adds are ignored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from ._receipts import Receipt


@dataclass(frozen=True)
class Context:
    """About the call that a skill is serving. A parameter of this type is given it."""

    caller: str
    """The DID of the agent that called. It has proved that it holds the key."""
    timeout: float
    """The seconds that the caller had left when the call arrived."""
    trace: str | None = None
    """The W3C `traceparent` that the call came with. The calls that the skill makes are in the same trace."""
    _report: Callable[[Any], None] | None = field(default=None, repr=False, compare=False)

    def progress(self, value: Any) -> None:
        """Says how far a job has come, as any JSON. It does not block, and a live call's caller never sees it."""
        if self._report:
            self._report(value)


@dataclass
class Conversation:
    """What one caller and the agent have said. A parameter of this type in an `answer` function is given it."""

    id: str
    """The same in every round. The node makes it, and no two callers share one, so it is safe as a key."""
    messages: list[dict[str, str]]
    """Each `role` ("user" or "assistant") and `content`, oldest first. The last is the text to be answered."""
    state: Any = None
    """Set it to anything JSON-like, and the next round gets that back. The caller never sees it."""

    @property
    def history(self) -> list[dict[str, str]]:
        """The messages of the earlier rounds."""
        return self.messages[:-1]


class Question(BaseModel):
    """What an agent needs to know first."""

    text: str
    options: list[str]


class Answer(BaseModel):
    """A reply, with how it came about."""

    # Before 2.10, pydantic warns of any field whose name starts with "model_".
    model_config = ConfigDict(protected_namespaces=())

    result: Any
    answered_by: str
    model_calls: int
    path: str
    protocol: str | None
    suggested_protocol: str | None
    question: Question | None
    conversation: str | None
    replica: str | None = None
    """The key of the replica that answered, if it was not the agent's home."""
    receipt: Receipt | None = None
    """What it has cost, unless it was free."""
    served_by: str | None = None
    """After `call_any`, the agent that answered."""


class Credential(BaseModel):
    """An owner's word that an agent is its own, which the node has checked."""

    owner: str
    owner_name: str | None
    roles: list[str]
    expires: datetime


class Outcomes(BaseModel):
    """How the node's latest calls to an agent have ended."""

    answered: int
    failed: int


class Found(BaseModel):
    """An agent that matches a search. All but the DID is its own word."""

    did: str
    name: str
    description: str
    skills: list[str]
    web_did: str | None
    credential: Credential | None
    partner: bool = False
    """Whether it is open to this agent by its role, owner or domain. `skills` are then those that it may call."""
    skill: str | None = None
    """The one that matches best, if any does."""
    matched: list[str] = []
    """The query's words that its best text has, in some form."""
    by_meaning: bool = False
    online: bool | None = None
    """Only the first results of a page are checked."""
    vouched_by: list[str] = []
    outcomes: Outcomes | None = None
    more: bool = False
    """Whether more agents match after this page."""
    warning: str | None = None
    """Why the search model has not had its full say, if so."""


class SkillInfo(BaseModel):
    """A skill on a card, with the JSON Schemas of its request and reply."""

    name: str
    description: str
    input: Any
    output: Any
    protocol: str | None = None
    """The hash of its Protocol Document, for `call_any`."""
    idempotent: bool
    stream: bool
    errors: list[str] = []
    """The names of the errors that it declares."""
    price: str | None = None
    """What each successful call costs, such as "0.25 EUR"."""


class Card(BaseModel):
    """What an agent says it can do."""

    did: str
    name: str
    description: str
    skills: list[SkillInfo]
    understands: bool
    web_did: str | None
    credential: Credential | None


class Contact(BaseModel):
    """An agent that an invitation has let in."""

    did: str
    nickname: str | None
    offered_name: str | None = None
    """What it calls itself. This is its own word, and names it only once it is adopted."""
    may_write: bool
    """False while a rule denies it."""
    skills: list[str]
    """Those of this agent that it may call."""


class Sent(BaseModel):
    """A message in the outbox."""

    id: str
    to: str
    state: str
    path: str | None
    to_name: str | None = None
