"""The async agent."""

import asyncio
import concurrent.futures
import contextvars
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any, ClassVar, Self, Unpack
from urllib.parse import quote
from weakref import WeakSet

from pydantic import BaseModel

from . import _signals, _trace
from ._answerer import Answerer
from ._attachment import Attachment, working_for
from ._base import given, query
from ._codec import Codec, encode
from ._contacts import Contacts
from ._errors import InvalidInput, NotFound, Refused
from ._files import Source, name_of, send, upload
from ._group import Group
from ._group_models import GroupSent
from ._groups import Groups
from ._handler import Handler
from ._handling import Handling
from ._history import History
from ._inbox import Inbox
from ._jobs import Jobs
from ._link import PAUSE, Link
from ._messages import Message
from ._models import Answer, Card, Sent
from ._offer import Decorators, Offer
from ._outgoing import answer_to, key_or_new, outgoing, reached
from ._receipts import Receipts
from ._replicas import Replicas
from ._search import Search
from ._serving import Serving
from ._settings import Delivery, Settings, check_keys, drain_timeout, flags, many, place
from ._skill import Skill
from ._tools import tools_of
from ._topics import Topics

# For a node that has just started to meet its first peer.
JOINING = 3
FILE_ROUTE = re.compile(r"/(outbox|groups/[^/]+)/file$")


class Agent(Decorators, Inbox, Contacts, History, Groups, Jobs, Replicas, Receipts, Search, Topics):
    """An agent of a node, made there if it is new. It opens at its first use, or with `async with`."""

    _all: ClassVar[WeakSet["Agent"]] = WeakSet()

    def __init__(self, name: str = "default", **settings: Unpack[Settings]) -> None:
        check_keys(settings, Settings)
        self.name = name
        self._settings = settings
        self._path = f"/v1/agents/{quote(name, safe='')}"
        self._link = Link(place(settings), flags(settings))
        self._offer = Offer()
        self._accepted = Offer()
        self._serving: Serving | None = None
        self._handler: Handler | None = None
        self._handling: Handling | None = None
        # Those two, and any that they have replaced and that still have work.
        self._attached: set[Attachment] = set()
        self._drain_timeout = drain_timeout(settings)
        self._closing: asyncio.Task[None] | None = None
        self._opening = asyncio.Lock()
        self._closed = asyncio.Event()
        self._did: str | None = None
        self._group_outboxes = {}

    @property
    def did(self) -> str:
        """Its address, once it is open."""
        if self._did is None:
            raise InvalidInput("the agent is not open yet; use `async with`, or `await agent.open()`")
        return self._did

    async def open(self) -> Self:
        """Returns once the node has the agent and its skills."""
        if self._did is None:
            async with self._opening:
                if self._did is None:
                    await self._register()
        declared = self._offer
        try:
            if self._serving:
                await self._serving.ready()
        except InvalidInput:
            # The skills that the node had taken go on being served.
            self._offer = self._accepted or self._offer
            if self._accepted:
                self._serve()
            raise
        self._accepted = declared
        if self._handling:
            await self._handling.ready()
        return self

    async def close(self) -> None:
        """Takes no more work, and finishes what it has. The agent and its mail stay; a node started for it stops."""
        attachment = working_for.get()
        if attachment and attachment in self._attached and attachment.is_working():
            # The work that is asking cannot wait for its own end.
            self._closing = asyncio.create_task(self.close(), context=contextvars.Context())
            return
        try:
            await self._drain()
        finally:
            tasks = [attachment.task for attachment in self._attached]
            self._serving = self._handling = self._did = None
            self._all.discard(self)
            self._closed.set()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._close_group_outboxes()
            await self._link.close()

    async def __aenter__(self) -> Self:
        try:
            return await self.open()
        except BaseException:
            await self.close()
            raise

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def serve_forever(self) -> None:
        """Serves until it is closed or cancelled. On SIGTERM or SIGINT it first finishes the work that it has."""
        with _signals.serving_forever():
            await self.open()
            if not self._attachments():
                # A signal that the program has gone on from has drained it.
                self._serve()
                self._handle()
            while self._did:
                closed = asyncio.create_task(self._closed.wait())
                try:
                    for attachment in self._attachments():
                        attachment.check()
                    tasks = [one.task for one in self._attachments() if not one.task.done()]
                    await asyncio.wait([closed, *tasks], timeout=_signals.WAKE, return_when="FIRST_COMPLETED")
                finally:
                    closed.cancel()
            if self._closing:
                await self._closing

    async def call(
        self,
        to: str,
        skill: str,
        request: Any = None,
        *,
        timeout: float | None = None,
        max_price: str | None = None,
    ) -> Any:
        """Calls a skill, and returns its reply. Those of a stream come as one list.

        `max_price`, such as "0.25 EUR", is the most that it may cost, in place of what the agent's policy pays.
        """
        call = _call(to, skill, request, max_price) | {"collect": True}
        line, body = await self._calling("calls", call, timeout)
        return (await self._link.one(line, body))["result"]

    async def call_any(
        self,
        protocol: str,
        request: Any = None,
        *,
        among: str | Sequence[str] | None = None,
        timeout: float | None = None,
        max_price: str | None = None,
    ) -> Answer:
        """Calls any agent that serves the Protocol Document with this hash. The answer's `served_by` says which.

        It is one of this agent's contacts or of its owner's agents, or else of those whom `among` names, such as
        "owner:example.com". Only "anyone" lets a stranger have the request.
        """
        call = {
            "protocol": protocol,
            "among": many(among or ()),
            "request": {} if request is None else request,
        }
        return await self._answer("calls", call | {"collect": True} | _offering(max_price), timeout)

    async def stream(
        self,
        to: str,
        skill: str,
        request: Any = None,
        *,
        timeout: float | None = None,
        max_price: str | None = None,
    ) -> AsyncGenerator[Any]:
        """Each reply as it comes, and only as fast as they are read. Leaving the loop cancels the call."""
        async with aclosing(
            self._link.stream(*await self._calling("calls", _call(to, skill, request, max_price), timeout))
        ) as answers:
            async for answer in answers:
                yield answer["result"]

    async def tools(
        self, to: str, *skills: str, timeout: float | None = None, max_price: str | None = None
    ) -> list[Callable[..., Awaitable[Any]]]:
        """Another agent's skills, or those named, as functions with signatures, type hints and docstrings."""
        tools = tools_of(await self.describe(to), skills)
        call = partial(self.call, to, timeout=timeout, max_price=max_price)
        return [tool.as_async(partial(call, tool.skill)) for tool in tools]

    async def ask(
        self,
        to: str,
        text: str,
        *,
        conversation: str | None = None,
        timeout: float | None = None,
        max_price: str | None = None,
    ) -> Answer:
        """Asks in natural language, or answers the `question` of a conversation."""
        body = {"to": to, "text": text, "conversation": conversation} | _offering(max_price)
        return await self._answer("asks", body, timeout)

    async def task(
        self,
        to: str,
        description: str,
        request: BaseModel,
        returns: Any,
        *,
        timeout: float | None = None,
        max_price: str | None = None,
    ) -> Answer:
        """Has a task done in this side's own shape. The answer's `result` has the type `returns`."""
        reply = Codec(returns)
        task = {
            "description": description,
            "input": Codec(type(request)).read_schema,
            "output": reply.read_schema,
        }
        body = {"to": to, "task": task, "request": request} | _offering(max_price)
        answer = await self._answer("calls", body, timeout)
        return answer if answer.question else answer.model_copy(update={"result": reply.read(answer.result)})

    async def send(
        self,
        to: str,
        body: str | bytes,
        *,
        reply_to: str | None = None,
        content_type: str | None = None,
        schema: Any = None,
        **delivery: Unpack[Delivery],
    ) -> Sent:
        """Sends a message, which arrives once and in order even if the recipient is away.

        With a `schema`, which is a type or a JSON Schema, it is a question that a person sees as a form.
        """
        message = outgoing(body, reply_to=reply_to, content_type=content_type, schema=schema)
        return await self._send(to, message, delivery)

    async def reply(
        self, message: Message, answer: Any, *, content_type: str | None = None, **delivery: Unpack[Delivery]
    ) -> Sent | GroupSent:
        """Answers a message in its thread, and a group's in the group. What is not text or bytes goes as JSON."""
        body, usual_type = answer_to(message, answer)
        options: dict[str, Any] = {
            "reply_to": message.id,
            "content_type": content_type or usual_type,
            **delivery,
        }
        if message.group:
            return await Group(self, message.group).send(body, **options)
        return await self.send(message.sender, body, **options)

    async def send_file(
        self,
        to: str,
        file: Source,
        *,
        name: str | None = None,
        reply_to: str | None = None,
        content_type: str | None = None,
        **delivery: Unpack[Delivery],
    ) -> Sent:
        """Sends a path, bytes or an open binary file. The node takes its own copy before this returns."""
        check_keys(delivery, Delivery)
        await self.open()
        options = {
            "to": to,
            "name": name_of(file) if name is None else name,
            "reply_to": reply_to,
            "content_type": content_type,
            "key": key_or_new(delivery.get("key")),
            "ttl": delivery.get("ttl"),
        }
        sent = await send(self._link, f"{self._path}/outbox/file", options, file)
        if (state := delivery.get("wait") or "queued") != "queued":
            line = f"POST {self._path}/outbox/wait{query(timeout=delivery.get('timeout'))}"
            sent = await self._link.one(line, {"ids": [sent["id"]], "state": state}, repeatable=True)
        return Sent.model_validate(reached(sent))

    async def send_call(
        self,
        to: str,
        skill: str,
        request: Any = None,
        *,
        max_price: str | None = None,
        **delivery: Unpack[Delivery],
    ) -> Sent:
        """A call that an absent agent runs on its return. The reply comes to the inbox; see `Message.result`."""
        text = encode({} if request is None else request).decode()
        message = {"text": text, "skill": skill, "within": self._within()} | _offering(max_price)
        return await self._send(to, message, delivery)

    async def describe(self, did: str) -> Card:
        """Another agent's card."""
        await self._await_skills_of(did)
        return Card.model_validate(
            (await self.request("GET", f"{self._path}/cards/{quote(did, safe='')}"))[0]
        )

    async def request(self, method: str, path: str, body: Any = None) -> list[Any]:
        """Any route of the local API, and each object of its answer.

        Bytes or an open binary file are sent as they are. Any other body is sent as JSON.
        """
        await self.open()
        if isinstance(body, bytearray | memoryview):
            body = bytes(body)
        takes_file = FILE_ROUTE.search(path.partition("?")[0])
        if takes_file and isinstance(body, str):
            body = body.encode()
        if isinstance(body, bytes) or hasattr(body, "read"):
            return await upload(await self._link.session(), method, path, body)
        if takes_file:
            raise InvalidInput("the body of this route is the file: give bytes, text or an open binary file")
        return await self._link.items(f"{method} {path}", body, repeatable=method == "GET")

    def _add(self, served: Skill | Answerer | Handler) -> None:
        _signals.watch(self)
        if isinstance(served, Handler):
            self._handler = served
            if self._did:
                self._handle()
            return
        self._offer = self._offer.including(served)
        if self._did:
            self._serve()

    def _attachments(self) -> list[Attachment]:
        return [attachment for attachment in (self._serving, self._handling) if attachment]

    def _handle(self) -> None:
        if self._handling:
            self._handling.leave(self._drain_timeout)
        if self._handler:
            self._handling = Handling(
                self._link, f"{self._path}/handling", self._handler, self._declare_nobody
            )
            self._keep(self._handling)

    def _serve(self) -> None:
        if self._serving:
            self._serving.leave(self._drain_timeout)
        self._serving = None
        if self._offer:
            self._serving = Serving(self._link, f"{self._path}/serving", self._offer, self._declare_nobody)
            self._keep(self._serving)

    def _keep(self, attachment: Attachment) -> None:
        self._attached.add(attachment)
        attachment.task.add_done_callback(lambda _: self._attached.discard(attachment))

    async def _drain(self) -> None:
        while self._attached:
            for attachment in self._attached:
                attachment.leave(self._drain_timeout)
            await asyncio.wait([attachment.task for attachment in self._attached])
        self._serving = self._handling = None

    def _drain_from_any_thread(self) -> concurrent.futures.Future[None] | None:
        for attachment in list(self._attached):
            if (loop := attachment.task.get_loop()).is_running():
                return asyncio.run_coroutine_threadsafe(self._drain(), loop)
        return None

    async def _declare_nobody(self) -> None:
        """So that deleting `allow` from a program closes its agent."""
        if "allow" not in self._settings:
            await self._declare(await self._link.one(f"GET {self._path}", repeatable=True), [])

    async def _declare(self, info: dict[str, Any], allow: list[str]) -> None:
        if info["declared"] is not None and set(info["declared"]) == set(allow):
            return
        try:
            await self._link.one(f"PATCH {self._path}", {"declared": allow}, repeatable=True)
        except Refused:
            # An agent's own token changes no rule. That is no matter if the rules are as the program asks.
            if not set(info["declared"] or ()) <= set(allow) <= set(info["allow"]):
                raise

    async def _register(self) -> None:
        allow = many(self._settings["allow"]) if "allow" in self._settings else None
        description = self._settings.get("description")
        await self._await_peers()
        try:
            info = await self._link.one(f"GET {self._path}", repeatable=True)
        except NotFound:
            try:
                new = {"name": self.name, "declared": allow, "description": description}
                info = await self._link.one("POST /v1/agents", new)
            except InvalidInput as refusal:
                # Another process may have made it just now.
                infos = await self._link.items("GET /v1/agents")
                if not (info := next((info for info in infos if info["name"] == self.name), None)):
                    raise refusal from None
        if allow is not None:
            await self._declare(info, allow)
        if description not in (None, info["description"]):
            await self._link.one(f"PATCH {self._path}", {"description": description}, repeatable=True)
        self._did = info["did"]
        self._closed.clear()
        self._all.add(self)
        self._serve()
        self._handle()

    async def _await_peers(self) -> None:
        for _ in range(int(JOINING / PAUSE) if self._settings.get("join") else 0):
            if (await self._link.one("GET /v1/status", repeatable=True))["routing_peers"]:
                return
            await asyncio.sleep(PAUSE)

    async def _calling(
        self, route: str, body: dict[str, Any], timeout: float | None
    ) -> tuple[str, dict[str, Any]]:
        await self._await_skills_of(body.get("to", ""))
        return f"POST {self._path}/{route}{query(timeout=timeout)}", body | {
            "within": self._within()
        } | _trace.current()

    async def _await_skills_of(self, did: str) -> None:
        """A skill that was declared a moment ago, on an agent of this loop, may not have reached the node."""
        await self.open()
        for other in [other._serving for other in list(self._all) if other._did == did]:
            if other and other.task.get_loop() is asyncio.get_running_loop():
                await other.ready()

    def _within(self) -> str | None:
        attachment = working_for.get()
        if isinstance(attachment, Serving) and attachment in self._attached:
            return attachment.within()
        return None

    async def _answer(self, route: str, body: dict[str, Any], timeout: float | None) -> Answer:
        return Answer.model_validate(await self._link.one(*await self._calling(route, body, timeout)))

    async def _send(self, to: str, message: dict[str, Any], delivery: Delivery) -> Sent:
        check_keys(delivery, Delivery)
        await self.open()
        message |= {"key": key_or_new(delivery.get("key")), "ttl": delivery.get("ttl")}
        body = {"to": to, "messages": [message], "wait": delivery.get("wait")} | _trace.current()
        sent = await self._link.one(
            f"POST {self._path}/outbox{query(timeout=delivery.get('timeout'))}", body, repeatable=True
        )
        return Sent.model_validate(reached(sent))


def _call(to: str, skill: str, request: Any, max_price: str | None) -> dict[str, Any]:
    return {"to": to, "skill": skill, "request": {} if request is None else request} | _offering(max_price)


def _offering(max_price: str | None) -> dict[str, Any]:
    """A node of an earlier release refuses the field, even if it is null."""
    return given({"max_price": max_price})
