"""A webhook on loopback, which keeps what it is sent."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from harness import until
from network import PATIENCE


@dataclass
class Post:
    headers: Message
    body: dict[str, Any]
    status: int

    @property
    def state(self) -> str | None:
        """As version 0.3 writes it."""
        status = self.body.get("statusUpdate", self.body).get("status")
        return status and status["state"].removeprefix("TASK_STATE_").lower().replace("_", "-")


@dataclass
class Webhook:
    url: str = ""
    # Each by path.
    posts: dict[str, list[Post]] = field(default_factory=dict)
    statuses: dict[str, int] = field(default_factory=dict)

    def hears(self, path: str, state: str, status: int = 200) -> list[Post]:
        """Waits for a post of that state which got that status, and returns all that did."""

        def probe() -> list[Post] | None:
            posts = [post for post in self.posts.get(path, []) if post.status == status]
            return posts if any(post.state == state for post in posts) else None

        return until(f"{state} at {path}", probe, PATIENCE, every=0.05)


@contextmanager
def listening() -> Iterator[Webhook]:
    webhook = Webhook()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = webhook.statuses.get(self.path, 200)
            webhook.posts.setdefault(self.path, []).append(Post(self.headers, body, status))
            self.send_response(status)
            self.send_header("Location", "/redirected")
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        webhook.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield webhook
        finally:
            server.shutdown()
