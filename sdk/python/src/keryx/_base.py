"""What each part of an agent needs of the whole."""

from typing import Any, Self
from urllib.parse import quote, urlencode

from ._link import Link


class Base:
    _link: Link
    _path: str
    _did: str | None

    async def open(self) -> Self:
        raise NotImplementedError

    async def _items(
        self, method: str, route: str, body: Any = None, *, repeatable: bool = False
    ) -> list[Any]:
        """The answer of a route under the agent's path. A GET is always repeatable."""
        await self.open()
        line = f"{method} {self._path}{route}"
        return await self._link.items(line, body, repeatable=repeatable or method == "GET")

    async def _one(self, method: str, route: str, body: Any = None, *, repeatable: bool = False) -> Any:
        return (await self._items(method, route, body, repeatable=repeatable))[0]


def segment(text: str) -> str:
    """Any text as one part of a path."""
    return quote(text, safe="", errors="replace")


def given(fields: dict[str, Any]) -> dict[str, Any]:
    """Without those that are None, which the node gives its defaults."""
    return {name: value for name, value in fields.items() if value is not None}


def query(**fields: Any) -> str:
    pairs = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in fields.items()
        if value is not None
    }
    return f"?{urlencode(pairs, errors='replace')}" if pairs else ""
