"""Where a node's API is: over TLS anywhere, or in the clear on loopback."""

import ipaddress
import ssl
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

from ._errors import InvalidInput


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    authority: str
    prefix: str
    """What a reverse proxy has before `/v1`."""
    tls: ssl.SSLContext | None

    def connection(self) -> HTTPConnection:
        if self.tls:
            return HTTPSConnection(self.host, self.port, context=self.tls)
        return HTTPConnection(self.host, self.port)


def parse(url: str) -> Address:
    """No error repeats the text, which may hold a secret."""
    url = url.strip()
    if url.startswith("keryx-node:"):
        raise InvalidInput("only the `keryx` command reaches a node by that address; give its https URL")
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isprintable() and " " not in url and "@" not in parts.netloc and not parts.query
        if parts.hostname and is_plain:
            prefix = parts.path.rstrip("/")
            if parts.scheme == "https":
                context = ssl.create_default_context()
                return Address(parts.hostname, parts.port or 443, parts.netloc, prefix, context)
            if parts.scheme == "http" and _is_loopback(parts.hostname):
                return Address(parts.hostname, parts.port or 80, parts.netloc, prefix, None)
    raise InvalidInput("that is not a node's URL, which is https, or http on loopback as in its api.url")


def _is_loopback(host: str) -> bool:
    return host == "localhost" or ipaddress.ip_address(host).is_loopback
