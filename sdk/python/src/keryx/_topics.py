"""The part of an agent that publishes events, and subscribes to those of others."""

from datetime import datetime
from typing import Any, Unpack

from pydantic import BaseModel

from ._base import Base, given, query, segment
from ._outgoing import key_or_new, reached
from ._settings import Delivery, check_keys


class Published(BaseModel):
    """An event, and whom it was queued for."""

    topic: str
    sent_at: datetime
    subscribers: int
    missed: list[str] = []
    """The DIDs of the subscribers that it was not queued for, as they are too far behind."""
    state: str
    """The least that it has reached for all subscribers."""
    waiting_for: list[str] = []


class Subscriber(BaseModel):
    """An agent that gets the events of one of this agent's topics."""

    topic: str
    subscriber: str
    since: datetime
    waiting: int
    """The events that have yet to reach it."""
    missed: int


class Subscription(BaseModel):
    """A topic of another agent's, whose events come to this agent's inbox."""

    topic: str
    publisher: str
    state: str
    """`pending` until the publisher has agreed, then `active`, and last `ended`."""
    since: datetime
    missed: int
    reason: str | None = None


class Topics(Base):
    async def publish(self, topic: str, event: Any, **delivery: Unpack[Delivery]) -> Published:
        """Sends each subscriber an event, which is JSON-like or a pydantic model, as `send` would."""
        check_keys(delivery, Delivery)
        options = given({"key": key_or_new(delivery.get("key")), "ttl": delivery.get("ttl")})
        body = given({"topic": topic, "events": [{"data": event} | options], "wait": delivery.get("wait")})
        route = f"/events{query(timeout=delivery.get('timeout'))}"
        return Published.model_validate(reached(await self._one("POST", route, body, repeatable=True)))

    async def subscribers(self) -> list[Subscriber]:
        """Those of all its topics."""
        return [Subscriber.model_validate(line) for line in await self._items("GET", "/subscribers")]

    async def drop_subscriber(self, who: str, topic: str) -> None:
        """Ends another's subscription, and tells it. It can subscribe again while a rule allows that."""
        await self._one("DELETE", f"/subscribers/{segment(who)}{query(topic=topic)}")

    async def subscribe(self, publisher: str, topic: str) -> Subscription:
        """Has a topic's events come to the inbox. It is `pending` while the publisher is away."""
        body = {"publisher": publisher, "topic": topic}
        return Subscription.model_validate(await self._one("POST", "/subscriptions", body, repeatable=True))

    async def unsubscribe(self, publisher: str, topic: str) -> None:
        """Its events then no longer get in."""
        await self._one("DELETE", f"/subscriptions/{segment(publisher)}{query(topic=topic)}")

    async def subscriptions(self) -> list[Subscription]:
        """The topics that it has subscribed to."""
        return [Subscription.model_validate(line) for line in await self._items("GET", "/subscriptions")]
