"""What the node says of groups and their votes. Fields that a later node adds are ignored."""

from datetime import datetime

from pydantic import BaseModel, Field


class GroupMember(BaseModel):
    """One agent on a group's roster."""

    did: str
    role: str
    """`admin`, `member` or `reader`."""
    state: str
    """`invited`, `member`, or `left` until the admin has taken it out."""
    equivocated: bool
    """Whether it has signed two different messages as one. It lied, or its home folder was copied."""
    problem: str | None = None
    """Why the invitation has not reached it, if this agent sent that."""


class GroupInfo(BaseModel):
    """A group, as this agent knows it."""

    id: str = Field(validation_alias="group")
    """The same for every member."""
    name: str
    """What its admin calls it. This is any text."""
    state: str
    """`invited`, `joining`, `member`, `left` or `removed`."""
    admin: str
    deputy: str | None = None
    shares_history: bool
    members: list[str]
    """The DIDs of those who have joined, this agent too."""
    roster: list[GroupMember]
    """Those, and the ones that have been added and have not joined."""
    waiting: list[str]
    """What cannot happen until another member is online, each as a sentence."""


class GroupSent(BaseModel):
    """A message that this agent wrote to a group."""

    id: str
    group: str
    state: str
    """`queued`, `stored` or `delivered`: the least of all members."""
    sent_at: datetime
    thread: str
    waiting_for: list[str] = []
    """The DIDs of the members that may still lack it."""
    reason: str | None = None


class Ballot(BaseModel):
    """One voter's choice."""

    voter: str
    option: str
    weight: int


class Vote(BaseModel):
    """A vote, and how it stands."""

    id: str = Field(alias="vote")
    group: str
    opened_by: str = Field(alias="from")
    question: str
    options: list[str]
    voters: dict[str, int]
    """The weight of each DID that may vote."""
    quorum: int
    deadline: datetime
    ballots: list[Ballot]
    tally: dict[str, int]
    """The weight that each option has."""
    quorum_met: bool
    closed: bool
    closed_by: str | None = None
    winner: str | None = None
    """There is none while it is open, after a tie, or without the quorum."""
    uncounted: list[Ballot]
    """Ballots that this member has and the result lacks: they came too late, or were left out."""
    proof: str | None = Field(default=None, repr=False)

    def export(self) -> str:
        """The JSON that `keryx verify` checks, with no node, once the vote is closed."""
        return self.model_dump_json(by_alias=True)
