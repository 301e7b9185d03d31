"""The same agent and groups, for code that is not async."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, Unpack

from . import _signals
from ._agent import Agent
from ._answerer import Answerer
from ._background import Blocking, agents, blocking, iterating, run
from ._group import Group
from ._handler import Handler
from ._offer import Decorators
from ._settings import Settings
from ._skill import Skill
from ._tools import tools_of


class BlockingGroup(Blocking[Group]):
    """A `Group` whose methods block."""

    def __init__(self, group: Group) -> None:
        self.id = group.id
        """The same for every member."""
        self._inner = group

    def __repr__(self) -> str:
        return f"BlockingGroup({self.id!r})"

    info = blocking(Group.info)
    add = blocking(Group.add)
    remove = blocking(Group.remove)
    update = blocking(Group.update)
    set_deputy = blocking(Group.set_deputy)
    hand_over = blocking(Group.hand_over)
    take_over = blocking(Group.take_over)
    join = blocking(Group.join)
    leave = blocking(Group.leave)
    send = blocking(Group.send)
    send_all = blocking(Group.send_all)
    send_file = blocking(Group.send_file)
    sent = blocking(Group.sent)
    wait = blocking(Group.wait)
    open_vote = blocking(Group.open_vote)
    votes = blocking(Group.votes)


class BlockingAgent(Blocking[Agent], Decorators):
    """An `Agent` whose methods block. Its skills are served on other threads from when it is open."""

    def __init__(self, name: str = "default", **settings: Unpack[Settings]) -> None:
        self.name = name
        self._inner = Agent(name, **settings)
        agents.add(self._inner)

    @property
    def did(self) -> str:
        """Its address."""
        return self._inner._did or self.open()._inner.did

    def open(self) -> Self:
        """Returns once the node has the agent and its skills."""
        run(self._inner.__aenter__())
        return self

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()

    def serve_forever(self) -> None:
        """Serves until it is closed. On SIGTERM or SIGINT it first finishes the work that it has."""
        with _signals.serving_forever():
            run(self._inner.serve_forever(), wake=_signals.WAKE)

    def tools(
        self, to: str, *skills: str, timeout: float | None = None, max_price: str | None = None
    ) -> list[Callable[..., Any]]:
        """Another agent's skills, or those named, as functions with signatures, type hints and docstrings."""
        tools = tools_of(self.describe(to), skills)
        call = partial(self.call, to, timeout=timeout, max_price=max_price)
        return [tool.as_blocking(partial(call, tool.skill)) for tool in tools]

    def create_group(
        self, name: str, members: str | Sequence[str] = (), *, shares_history: bool = False
    ) -> BlockingGroup:
        """An encrypted group with this agent as its admin. Contacts join by themselves, and others must `join`."""
        return BlockingGroup(run(self._inner.create_group(name, members, shares_history=shares_history)))

    def group(self, group: str) -> BlockingGroup:
        """The group with this id, or the only one with this name."""
        return BlockingGroup(run(self._inner.group(group)))

    close = blocking(Agent.close)
    call = blocking(Agent.call)
    stream = iterating(Agent.stream)
    ask = blocking(Agent.ask)
    task = blocking(Agent.task)
    send = blocking(Agent.send)
    reply = blocking(Agent.reply)
    send_file = blocking(Agent.send_file)
    send_call = blocking(Agent.send_call)
    replicate = blocking(Agent.replicate)
    replicas = blocking(Agent.replicas)
    revoke_replica = blocking(Agent.revoke_replica)
    jobs = blocking(Agent.jobs)
    job = blocking(Agent.job)
    cancel_job = blocking(Agent.cancel_job)
    receipts = blocking(Agent.receipts)
    statement = blocking(Agent.statement)
    waive_receipts = blocking(Agent.waive_receipts)
    inbox = iterating(Agent.inbox)
    inbox_batches = iterating(Agent.inbox_batches)
    save_file = blocking(Agent.save_file)
    acknowledge = blocking(Agent.acknowledge)
    find = blocking(Agent.find)
    providers = blocking(Agent.providers)
    call_any = blocking(Agent.call_any)
    vouch = blocking(Agent.vouch)
    withdraw_vouch = blocking(Agent.withdraw_vouch)
    vouches = blocking(Agent.vouches)
    describe = blocking(Agent.describe)
    invite = blocking(Agent.invite)
    accept = blocking(Agent.accept)
    contacts = blocking(Agent.contacts)
    name_contact = blocking(Agent.name_contact)
    limit_contact = blocking(Agent.limit_contact)
    remove_contact = blocking(Agent.remove_contact)
    grant = blocking(Agent.grant)
    history = blocking(Agent.history)
    history_entry = blocking(Agent.history_entry)
    conversations = blocking(Agent.conversations)
    mark_read = blocking(Agent.mark_read)
    delete_history = blocking(Agent.delete_history)
    delete_message = blocking(Agent.delete_message)
    clear_history = blocking(Agent.clear_history)
    history_status = blocking(Agent.history_status)
    keep_history = blocking(Agent.keep_history)
    groups = blocking(Agent.groups)
    vote = blocking(Agent.vote)
    cast = blocking(Agent.cast)
    vote_result = blocking(Agent.vote_result)
    publish = blocking(Agent.publish)
    subscribers = blocking(Agent.subscribers)
    drop_subscriber = blocking(Agent.drop_subscriber)
    subscribe = blocking(Agent.subscribe)
    unsubscribe = blocking(Agent.unsubscribe)
    subscriptions = blocking(Agent.subscriptions)
    request = blocking(Agent.request)

    def _add(self, served: Skill | Answerer | Handler) -> None:
        async def add() -> None:
            self._inner._add(served)
            if self._inner._did:
                await self._inner.open()

        _signals.watch(self._inner)
        run(add())
