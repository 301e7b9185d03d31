"""Fixtures for the tests of hard input: nodes under a cap on memory. pytest.ini caps each test's time."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from network import PATIENCE, Member

MIB = 1 << 20
# An allocation beyond this fails, which ends the node. It counts threads' stacks and what is never touched.
CAP = ("prlimit", f"--data={2048 * MIB}")
# The debug binary's own code is about a quarter of this.
RESIDENT = 400 * MIB
LOOPBACK = ("--listen", "127.0.0.1:0")


class Capped(Member):
    """A node that fails its test if it panics, exits by itself or ever holds more than `RESIDENT`."""

    def kill(self) -> None:
        try:
            self._check()
        finally:
            super().kill()

    def stop(self) -> None:
        self._check()
        super().stop()

    def _check(self) -> None:
        if self.running and self.did:
            self.check_alive()
            peak = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{self.pid}/status").read_text())[0]
            assert int(peak) * 1024 < RESIDENT, f"{self.name} held {peak} kB"
        assert "panicked" not in self.log

    @property
    def log(self) -> str:
        return self.home.with_suffix(".log").read_text()

    @property
    def address(self) -> str:
        return str(self.status()["addresses"][0])

    def fed(self, body: bytes, *arguments: str) -> dict[str, Any]:
        """The last line that a command prints, given `body` on standard input."""
        done = subprocess.run([*self.command, *arguments], input=body, capture_output=True, check=False)
        last: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
        assert (done.returncode != 0) == ("error" in last), done
        return last

    def send(self, to: str, text: str, state: str = "delivered") -> str:
        sent = self.fed(text.encode(), "send", to, "--wait", state, "--timeout", str(PATIENCE))
        assert "error" not in sent, sent
        return str(sent["id"])

    def texts(self) -> list[str]:
        return [message["text"] for message in self.lines("inbox")]

    def states(self) -> list[str]:
        return [message["state"] for message in self.lines("outbox")]

    def keep_ports(self) -> None:
        """Has its next start listen where this one does."""
        at = self.flags.index("--listen") + 1
        self.flags[at] = "127.0.0.1:" + self.address.split("/")[4]


@pytest.fixture
def capped(tmp_path: Path) -> Iterator[Callable[..., Capped]]:
    """Starts a node on loopback. Its home is deleted after the test, as some are large."""
    if sys.platform != "linux":
        pytest.skip("memory is capped and measured in Linux's way")
    with ExitStack() as stack:

        def start(
            name: str, *flags: str, join: Capped | None = None, enter: Sequence[str] = (), **limits: int
        ) -> Capped:
            home = tmp_path / name
            home.mkdir(exist_ok=True)
            stack.callback(shutil.rmtree, home, ignore_errors=True)
            if limits:
                lines = "".join(f"{key} = {value}\n" for key, value in limits.items())
                subprocess.run(
                    [*enter, "tee", home / "keryx.toml"],
                    input=f"[limits]\n{lines}".encode(),
                    stdout=subprocess.DEVNULL,
                    check=True,
                )
            joining = ("--join", join.address) if join else ()
            node = Capped(
                Path(shutil.which("keryx") or "keryx"), home, [*LOOPBACK, *joining, *flags], [*enter, *CAP]
            )
            stack.callback(node.kill)
            node.start()
            if join:
                node.await_published(PATIENCE)
            return node

        yield start


def assert_refused(outcome: dict[str, Any], code: str, *words: str) -> None:
    error = outcome.get("error", outcome)
    assert error.get("code") == code and all(word in error["message"] for word in words), str(outcome)[:600]
