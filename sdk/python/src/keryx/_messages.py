"""Messages in the inbox and in the history. Fields that a later node adds are ignored."""

from base64 import b64decode
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from . import _json
from ._codec import Codec
from ._errors import InvalidInput, NotFound, SchemaViolation, from_json


class Mail(BaseModel):
    """What a message has, wherever it is kept."""

    id: str
    sender: str = Field(validation_alias="from")
    sent_at: datetime
    reply_to: str | None = None
    thread: str
    content_type: str
    text: str | None = None
    base64: str | None = Field(default=None, repr=False)
    file: Path | None = None
    file_name: str | None = None
    """What the sender calls the file. This is any text: never use it as a path."""
    size: int | None = None
    """The file's length in bytes."""
    reply: Any = Field(default=None, repr=False)
    group: str | None = None
    """The id of the group that it was sent to."""
    mentions: list[str] = []
    """The DIDs of the members of that group whom it addresses."""
    vote: str | None = None
    """The id of the vote that it opens or closes."""
    topic: str | None = None
    """The topic of its sender's that it is an event of."""
    automatic: int = 0
    """How many automatic replies in a row have led to it, itself included."""
    answer_schema: Any = Field(default=None, validation_alias="schema", repr=False)
    """For a question, the JSON Schema that its answer should fit."""

    @property
    def body(self) -> bytes:
        """Its bytes. Those of a file are read from `file`."""
        if self.file:
            return self.file.read_bytes()
        if self.size is not None:
            raise NotFound("the history keeps the name and size of this file, but not its bytes")
        return b64decode(self.base64 or "") if self.text is None else self.text.encode()

    def data(self, kind: Any = Any) -> Any:
        """Its JSON, as of an event or of the answer to a question. With a `kind`, a value of that type."""
        try:
            value = _json.loads(self.body, decimals=kind is not Any)
        except (ValueError, RecursionError) as error:
            raise InvalidInput("the message is not JSON") from error
        try:
            return value if kind is Any else Codec(kind).read(value)
        except (ValueError, RecursionError) as error:
            raise SchemaViolation(
                f"the message does not have the type that was asked for: {error}"
            ) from error

    def result(self) -> Any:
        """For the reply to a durable call: its result, or else its error is raised."""
        reply = self.reply if isinstance(self.reply, dict) else {}
        if isinstance(error := reply.get("error"), dict):
            raise from_json({"code": "internal", "message": "", "retry": False} | error)
        if "result" not in reply:
            raise InvalidInput("the message is not the reply to a call")
        return reply["result"]


class Message(Mail):
    """A message in the inbox."""

    path: str


class HistoryEntry(Mail):
    """A message that the agent has sent or received."""

    direction: Literal["in", "out"]
    cursor: str
    """Its place, for `before` and `after`."""
    at: datetime
    """When this node queued or took it. In a group, its time in the group's order."""
    conversation: str = Field(validation_alias="with")
    """The other side's DID, or the group's id."""
    nickname: str | None = None
    """That of the other side. In a group, that of the author."""
    path: str | None = None
    unread: bool
    """Until `mark_read`, which is for a person. Acknowledging does not change it."""
    in_inbox: bool
    """Until it is acknowledged."""
    state: str | None = None
    """How far one that was sent has got."""
    reason: str | None = None


class ConversationSummary(BaseModel):
    """The history with one agent or group."""

    id: str = Field(validation_alias="with")
    """The other side's DID, or the group's id."""
    nickname: str | None = None
    group: str | None = None
    group_name: str | None = None
    messages: int
    unread: int
    cursor: str
    """Its place, for `before`."""
    last: HistoryEntry
    """Its newest message, cut to 1 KiB."""


class HistoryStatus(BaseModel):
    """Whether an agent keeps its history, and how much it has."""

    on: bool
    messages: int
    bytes: int
    unread: int


class Deleted(BaseModel):
    """How many messages were taken out of the history."""

    deleted: int
    in_inbox: int
    """Those of them that stay in the inbox until they are acknowledged."""
