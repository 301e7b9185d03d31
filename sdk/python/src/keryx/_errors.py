"""One exception for each error code of the node, and two for skills to raise."""

from typing import Any


class SkillError(Exception):
    """For a skill to raise. It is the one exception whose text the caller reads, as a `SkillFailed`."""


class DeclaredError(SkillError):
    """For a skill to raise, with a name from its `errors`: an outcome, such as `sold_out`, rather than a fault."""

    def __init__(self, name: str, message: str = "") -> None:
        super().__init__(name, message)
        self.name = name
        self.message = message


class Unfit(TypeError):
    """Why a callable cannot be served. The decorator puts the callable's name before it."""


class KeryxError(Exception):
    """Any failure. Its text may be another agent's."""

    code = "internal"
    retry = False
    """Whether the same request may succeed later, and is safe to repeat."""
    name: str | None = None
    """The name of the error, if a skill has failed with one that it declares."""


class InvalidInput(KeryxError):
    """The request, a file or a setting is malformed."""

    code = "invalid_input"


class NotFound(KeryxError):
    """There is no such agent, skill, message or document."""

    code = "not_found"


class Unreachable(KeryxError):
    """No path to the agent works now. Nothing ran."""

    code = "unreachable"
    retry = True


class Timeout(KeryxError):
    """The deadline passed. A skill that had started may have had its effect."""

    code = "timeout"


class Cancelled(KeryxError):
    """The caller gave up."""

    code = "cancelled"


class OutcomeUnknown(KeryxError):
    """The connection broke after the call was sent, so it may or may not have run."""

    code = "outcome_unknown"


class Refused(KeryxError):
    """The other side's policy does not let the caller in."""

    code = "refused"


class Revoked(KeryxError):
    """The identity was revoked."""

    code = "revoked"


class Expired(KeryxError):
    """The message's time ran out before it was delivered."""

    code = "expired"


class RateLimited(KeryxError):
    """The caller is over its rate."""

    code = "rate_limited"
    retry = True


class Overloaded(KeryxError):
    """The node has too much to do. Nothing ran."""

    code = "overloaded"
    retry = True


class TooLarge(KeryxError):
    """Something is over a size limit."""

    code = "too_large"


class MailboxFull(KeryxError):
    """The mailbox has no room."""

    code = "mailbox_full"
    retry = True


class StorageFull(KeryxError):
    """A disk or a quota on it is full."""

    code = "storage_full"
    retry = True


class NotUnderstood(KeryxError):
    """The agent has no way to answer this request. Nothing ran."""

    code = "not_understood"


class SchemaViolation(KeryxError):
    """The request breaks the protocol's schema. Nothing ran."""

    code = "schema_violation"


class SkillFailed(KeryxError):
    """A skill or routine failed, or its reply breaks the schema."""

    code = "skill_failed"


class BudgetExhausted(KeryxError):
    """A budget is spent."""

    code = "budget_exhausted"


class NodeNotRunning(KeryxError):
    """The node is not running, or is stopping."""

    code = "node_not_running"
    retry = True


# Taken now, so that no program's own subclass is ever raised for an error of the node.
_BY_CODE = {kind.code: kind for kind in KeryxError.__subclasses__()}


def from_json(error: dict[str, Any]) -> KeryxError:
    """A code that this version does not know gives a plain `KeryxError` that carries it."""
    raised = _BY_CODE.get(str(error["code"]), KeryxError)(error["message"])
    raised.code, raised.retry = error["code"], error["retry"]
    raised.name = error.get("name")
    return raised
