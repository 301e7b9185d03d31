"""Answering the calls of one agent's skills, and its asks, for as long as the agent is open."""

import asyncio
import os
import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from ._answerer import Answerer
from ._attachment import Attachment, log, working_for
from ._errors import Cancelled, DeclaredError, KeryxError, SkillError
from ._link import NODE_AWAY, Link
from ._models import Context
from ._offer import Offer
from ._outgoing import automatic
from ._progress import Reporter
from ._session import Session
from ._skill import RequestRefused, Skill

_WITHHELD = "withheld, as it may have labelled data (`clearance.log` in the agent's policy)"
_current_call: ContextVar[str | None] = ContextVar("keryx_call", default=None)


class Serving(Attachment):
    activity = "serving"

    def __init__(self, link: Link, path: str, offer: Offer, prepare: Callable[[], Awaitable[None]]) -> None:
        self._offer = offer
        self._calls: dict[str, asyncio.Task[None]] = {}
        super().__init__(link, path, prepare)

    def within(self) -> str | None:
        """The call that this code is running for, so that its own calls share its deadline and hops."""
        call = _current_call.get()
        return call if call in self._calls else None

    def is_working(self) -> bool:
        return bool(self._calls)

    def _cancel_work(self) -> None:
        for call in self._calls.values():
            call.cancel()

    async def _follow(self, session: Session, naming: dict[str, Any]) -> None:
        served = self._offer.declaration() | naming | {"pings": True}
        decimals = any(skill.takes_decimals for skill in self._offer.skills.values())
        await session.follow(f"POST {self._path}", served, partial(self._take, session), decimals=decimals)

    def _take(self, session: Session, event: dict[str, Any]) -> None:
        if event["event"] in ("call", "ask"):
            self._start(session, event)
        elif event["event"] == "cancel" and event["id"] in self._calls:
            self._calls[event["id"]].cancel()
        elif event["event"] == "ping":
            session.tell(f"POST {self._path}/{event['id']}", {}, lambda _: None)
        elif event["event"] == "ready":
            self._attached(session)

    def _start(self, session: Session, call: dict[str, Any]) -> None:
        self._calls[call["id"]] = task = asyncio.create_task(self._answer(session, call))
        task.add_done_callback(lambda _: self._calls.pop(call["id"]))

    async def _answer(self, session: Session, call: dict[str, Any]) -> None:
        line = f"POST {self._path}/{call['id']}"
        answerer = self._offer.answerer if call["event"] == "ask" else None
        served = answerer or self._offer.skills[call["skill"]]
        fail = partial(_fail, session, line, served, call.get("keep_from_logs", False))
        _current_call.set(call["id"])
        working_for.set(self)
        # The connection may have been made by a handler, whose context its tasks then inherit.
        automatic.set(None)
        try:
            reporter = Reporter(session, line)
            context = Context(call["caller"], float(call["timeout"]), call.get("trace"), reporter.report)
            if isinstance(served, Answerer):
                reply = await served.reply(call, context)
            elif served.streams:
                return await _stream(session, line, served.replies(call["request"], context))
            else:
                reply = {"result": await served.reply(call["request"], context)}
                await reporter.finish()
            session.tell(line, reply, partial(_refused, fail))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            fail(error)


async def _stream(session: Session, line: str, results: AsyncGenerator[Any]) -> None:
    async with aclosing(results):
        async for result in results:
            if not await _reply(session, line, {"result": result, "more": True}):
                return
    await _reply(session, line, {})


async def _reply(session: Session, line: str, body: dict[str, Any]) -> bool:
    """False once nobody waits for the call."""
    with suppress(Cancelled, *NODE_AWAY):
        return bool(await session.items(line, body))
    return False


def _refused(fail: Callable[[BaseException], None], error: KeryxError) -> None:
    if not isinstance(error, Cancelled):
        fail(error)


def _fail(
    session: Session, line: str, served: Skill | Answerer, is_private: bool, error: BaseException
) -> None:
    """An exception's text can hold anything, such as a password, so it goes to the log and not to the caller."""
    named: dict[str, str] = {}
    if isinstance(error, DeclaredError):
        text = error.message
        named["error_name"] = error.name
    elif isinstance(error, SkillError):
        text = str(error)
    else:
        reference = os.urandom(6).hex()
        kind = "skill" if isinstance(served, Skill) else "answering function"
        if is_private:
            place = "".join(traceback.format_tb(error.__traceback__))
            cause = f"{place}{type(error).__name__}: {_WITHHELD}"
            log.error("the %s %s failed (reference %s)\n%s", kind, served.name, reference, cause)
        else:
            log.error("the %s %s failed (reference %s)", kind, served.name, reference, exc_info=error)
        what = str(error)[:1000] if isinstance(error, RequestRefused) else "its program had an error"
        text = f"{what}; that program's log has the cause, under the reference {reference}"
    session.tell(line, {"error": text[:2000].encode(errors="replace").decode(), **named}, lambda _: None)
