"""A real `keryx run` process, and the commands that talk to it."""

import json
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import Failure, end, pause, require, until

Json = dict[str, Any]

STARTUP = 60
# Longer than any `--timeout` that a proof gives, so it ends only a command that hangs.
COMMAND = 150


class Node:
    """`enter` is a command prefix, such as the one that enters a network namespace."""

    def __init__(self, binary: Path, home: Path, flags: Sequence[str], enter: Sequence[str] = ()) -> None:
        self.name = home.name
        self.home = home
        self.flags = list(flags)
        self.command = [*enter, str(binary), "--home", str(home), "--json"]
        self.did = ""
        self.peer_id = ""
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._process is not None

    @property
    def pid(self) -> int:
        if not self._process:
            raise Failure(f"{self.name} is not running")
        return self._process.pid

    def start(self) -> None:
        """Returns once the node has said that it is ready."""
        ready, log = self.home.with_suffix(".out"), self.home.with_suffix(".log")
        with ready.open("wb") as stdout, log.open("ab") as stderr:
            self._process = process = subprocess.Popen(
                [*self.command, "run", *self.flags],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        until(
            f"{self.name} to start",
            lambda: ready.read_text().endswith("\n") or process.poll() is not None,
            STARTUP,
            every=0.01,
        )
        status = json.loads(ready.read_text() or "{}")
        require("peer_id" in status, f"{self.name} did not start: {status or f'see {log}'}")
        self.peer_id = status["peer_id"]
        self.did = next(agent["did"] for agent in status["agents"] if agent["name"] == "default")

    def signal(self, number: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(number)

    def check_alive(self) -> None:
        code = self._process.poll() if self._process else None
        require(code is None, f"{self.name} exited by itself, with {code}")

    def kill(self) -> None:
        """kill -9, if it runs."""
        if self._process:
            end(self._process)
            self._process = None

    def stop(self) -> None:
        """Asks it to stop, which it must do cleanly."""
        if process := self._process:
            process.terminate()
            until(f"{self.name} to stop", lambda: process.poll() is not None, STARTUP, every=0.01)
            self._process = None
            require(process.returncode == 0, f"{self.name} stopped with {process.returncode}")

    def lines(self, *arguments: str, code: int = 0) -> list[Json]:
        """Runs a command that must exit with `code`, and returns what it printed."""
        deadline, what = time.monotonic() + COMMAND, f"{self.name}: `{' '.join(arguments)[:120]}`"
        with subprocess.Popen(
            [*self.command, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            try:
                while True:
                    pause(0)
                    require(time.monotonic() < deadline, f"{what} hangs")
                    try:
                        stdout, stderr = process.communicate(timeout=0.2)
                        break
                    except subprocess.TimeoutExpired:
                        continue
            finally:
                process.kill()
        if process.returncode != code:
            raise Failure(
                f"{what} exited with {process.returncode}: {(stdout + stderr).decode().strip()[-600:]}"
            )
        return [json.loads(line) for line in stdout.splitlines()]

    def one(self, *arguments: str) -> Json:
        lines = self.lines(*arguments)
        require(len(lines) == 1, f"{self.name}: `{arguments[0]}` printed {len(lines)} lines")
        return lines[0]

    def status(self) -> Json:
        return self.one("status")

    def await_published(self, seconds: float) -> None:
        until(
            f"the agents of {self.name} to be published",
            lambda: all(agent["published"] for agent in self.status()["agents"]),
            seconds,
        )
