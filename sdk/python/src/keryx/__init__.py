"""Gives a Python agent an address on the Keryx network."""

from ._agent import Agent
from ._blocking import BlockingAgent, BlockingGroup
from ._errors import (
    BudgetExhausted,
    Cancelled,
    DeclaredError,
    Expired,
    InvalidInput,
    KeryxError,
    MailboxFull,
    NodeNotRunning,
    NotFound,
    NotUnderstood,
    OutcomeUnknown,
    Overloaded,
    RateLimited,
    Refused,
    Revoked,
    SchemaViolation,
    SkillError,
    SkillFailed,
    StorageFull,
    Timeout,
    TooLarge,
    Unreachable,
)
from ._group import Group
from ._group_models import Ballot, GroupInfo, GroupMember, GroupSent, Vote
from ._handler import MessageContext
from ._jobs import Job
from ._label import Label
from ._messages import ConversationSummary, Deleted, HistoryEntry, HistoryStatus, Message
from ._models import (
    Answer,
    Card,
    Contact,
    Context,
    Conversation,
    Credential,
    Found,
    Question,
    Sent,
    SkillInfo,
)
from ._receipts import Charge, Receipt, StatementLine
from ._replicas import Replica
from ._testnet import Testnet, TestnetNode
from ._topics import Published, Subscriber, Subscription
from ._trace import traced

__all__ = [
    "Agent",
    "Answer",
    "Ballot",
    "BlockingAgent",
    "BlockingGroup",
    "BudgetExhausted",
    "Cancelled",
    "Card",
    "Charge",
    "Contact",
    "Context",
    "Conversation",
    "ConversationSummary",
    "Credential",
    "DeclaredError",
    "Deleted",
    "Expired",
    "Found",
    "Group",
    "GroupInfo",
    "GroupMember",
    "GroupSent",
    "HistoryEntry",
    "HistoryStatus",
    "InvalidInput",
    "Job",
    "KeryxError",
    "Label",
    "MailboxFull",
    "Message",
    "MessageContext",
    "NodeNotRunning",
    "NotFound",
    "NotUnderstood",
    "OutcomeUnknown",
    "Overloaded",
    "Published",
    "Question",
    "RateLimited",
    "Receipt",
    "Refused",
    "Replica",
    "Revoked",
    "SchemaViolation",
    "Sent",
    "SkillError",
    "SkillFailed",
    "SkillInfo",
    "StatementLine",
    "StorageFull",
    "Subscriber",
    "Subscription",
    "Testnet",
    "TestnetNode",
    "Timeout",
    "TooLarge",
    "Unreachable",
    "Vote",
    "traced",
]
