"""The keyword arguments of an agent, and of sending."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypedDict

from ._errors import InvalidInput
from ._node import Home, default_home

State = Literal["queued", "stored", "delivered", "processed"]
# As a stopping node gives its calls. It is within the 30 seconds that Kubernetes allows.
DRAIN_TIMEOUT = 20.0


class Settings(TypedDict, total=False):
    allow: str | Sequence[str]
    """DIDs, nicknames, domains, roles or "anyone", who may call the agent and send it messages.

    It replaces what a program declared before, and leaves the operator's rules alone. Without it, a program
    that serves skills declares nobody, and any other changes nothing.
    """
    description: str
    home: str | os.PathLike[str]
    """The node's folder. The default is KERYX_HOME, or else the one that `keryx` uses."""
    start: bool
    """Whether to start a node if none runs. The default is true."""
    join: str | Sequence[str]
    """For a node that is started: peers to enter the network through."""
    listen: str | Sequence[str]
    """For a node that is started: its addresses. By default it only dials out."""
    url: str
    """With `token`, a node to use in place of that in `home`. The default is KERYX_URL."""
    token: str
    """The default is KERYX_TOKEN."""
    drain_timeout: float
    """The seconds that its calls and its message get to finish, on `close` or a signal. The default is 20."""


class Delivery(TypedDict, total=False):
    wait: State
    """Returns at this state or a later one. The default is "queued"."""
    key: str
    """Names the message, so that for 7 days sending it again is harmless."""
    ttl: float
    """The seconds for which the node keeps trying."""
    timeout: float
    """Bounds the wait, and cancels nothing."""


def many(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def check_keys(given: Settings | Delivery, kind: type) -> None:
    if unknown := given.keys() - kind.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")


def drain_timeout(settings: Settings) -> float:
    timeout = settings.get("drain_timeout", DRAIN_TIMEOUT)
    if not 0 <= timeout < math.inf:
        raise ValueError("`drain_timeout` is a number of seconds, from 0")
    return timeout


def place(settings: Settings) -> Home | tuple[str, str]:
    inherited = os.environ if "home" not in settings else {}
    url, token = (
        settings.get("url", inherited.get("KERYX_URL")),
        settings.get("token", inherited.get("KERYX_TOKEN")),
    )
    if url and token:
        return url, token
    if url or token:
        raise InvalidInput("a `url` and a `token` go together")
    return Home.at(Path(settings.get("home") or default_home()))


def flags(settings: Settings) -> list[str] | None:
    flags = [f"--join={address}" for address in many(settings.get("join", ()))]
    flags += [f"--listen={address}" for address in many(settings.get("listen", ()))]
    return flags if settings.get("start", True) else None
