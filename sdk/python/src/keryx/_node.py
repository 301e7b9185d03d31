"""Finding the node of a home folder, and starting one where none runs."""

import fcntl
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO, ClassVar

from ._errors import NodeNotRunning, from_json

STOPPING = 30


def default_home() -> Path:
    if home := os.environ.get("KERYX_HOME"):
        return Path(home)
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/keryx"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "keryx"


def program() -> str:
    """The binary that came in this package's wheel goes before the PATH's, as it is of the same version."""
    named = os.environ.get("KERYX_BIN")
    wheels = importlib.metadata.distributions(name="keryx")
    own = [str(file.locate()) for wheel in wheels for file in wheel.files or [] if file.name == "keryx"]
    for candidate in [named] if named else [*own, "keryx"]:
        if found := shutil.which(candidate):
            return found
    lack = (
        f"KERYX_BIN names no program: {named}"
        if named
        else "`keryx` is not on the PATH or named by KERYX_BIN"
    )
    raise NodeNotRunning(f"no node is running, and {lack}")


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


class Home:
    """One for each folder, shared by the agents of this process. Its methods block."""

    _all: ClassVar[dict[Path, "Home"]] = {}

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._users = 0
        self._child: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None
        # An operator's node is not replaced while it restarts. One that a program started is.
        self._may_start = True

    @classmethod
    def at(cls, path: Path) -> "Home":
        path = path.expanduser().resolve()
        return cls._all.setdefault(path, cls(path))

    def enter(self) -> None:
        with self._lock:
            self._users += 1

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stop()
                self._may_start = True

    def endpoint(self, flags: Sequence[str] | None) -> tuple[str, str] | None:
        """The URL and the token, unless the node is on its way. With `flags`, one may be started."""
        with self._lock:
            # A killed node leaves its file behind, and whoever has the port now must not get the token.
            if not _is_locked(self._path / "api.url"):
                if flags is None:
                    raise NodeNotRunning(f"no node is running in {self._path}; start one with `keryx run`")
                if not self._may_start or not self._start(flags):
                    return None
            self._may_start = _is_locked(self._path / "sdk.lock")
            try:
                url, token = ((self._path / name).read_text().strip() for name in ("api.url", "api.token"))
            except FileNotFoundError:
                return None
            return url, token

    def _start(self, flags: Sequence[str]) -> bool:
        """False if another program is starting one."""
        self._stop()
        binary = program()
        self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
        claim = (self._path / "sdk.lock").open("ab")
        try:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            busy = _is_locked(self._path / "lock")
        except BlockingIOError:
            busy = True
        if busy:
            claim.close()
            return False
        command = [binary, "run", "--json", "--supervised", "--on-demand", "--home", str(self._path), *flags]
        with (self._path / "node.log").open("ab") as log:
            # It ends when its standard input closes, and so even if this process is killed.
            child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, process_group=0
            )
        self._child = child, claim
        ready = json.loads((child.stdout and child.stdout.readline()) or "{}")
        if "api" in ready:
            return True
        self._stop()
        if _is_locked(self._path / "lock"):
            return False
        raise from_json(ready["error"]) if "error" in ready else NodeNotRunning(f"see {self._path}/node.log")

    def _stop(self) -> None:
        if self._child:
            (child, claim), self._child = self._child, None
            with claim, child:
                try:
                    child.communicate(timeout=STOPPING)
                except subprocess.TimeoutExpired:
                    child.kill()
