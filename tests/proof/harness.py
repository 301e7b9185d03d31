"""What every proof needs: bounded waits, commands, and stopping cleanly on a signal."""

import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

# A signal only sets this. Each wait then raises, so that no clean-up is ever cut short.
_interrupted = threading.Event()


class Failure(Exception):
    """Something that must hold does not."""


class Interrupted(BaseException):
    """A signal asked the proof to stop."""


def require(holds: object, problem: str) -> None:
    if not holds:
        raise Failure(problem)


def pause(seconds: float) -> None:
    if _interrupted.wait(seconds):
        raise Interrupted


def until(what: str, probe: Callable[[], T | None], seconds: float, every: float = 0.5) -> T:
    """Polls until `probe` returns something true. A `Failure` from it means "not yet".

    The pauses start short, as most things hold soon, and grow to `every`.
    """
    deadline = time.monotonic() + seconds
    interval = min(every, 0.03)
    while True:
        reason = ""
        try:
            if found := probe():
                return found
        except Failure as failure:
            reason = f": {failure}"
        require(time.monotonic() < deadline, f"waited {seconds:.0f} s for {what}{reason}")
        pause(interval)
        interval = min(every, interval * 1.5)


def run(command: Sequence[str], stdin: str = "", cwd: Path | None = None) -> str:
    """Runs a short command, which a Ctrl-C does not reach, and returns its output."""
    try:
        done = subprocess.run(
            command,
            input=stdin,
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=120,
            start_new_session=True,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(str(error)) from error
    require(done.returncode == 0, f"`{' '.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout


def end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def cache() -> Path:
    """The folder that scripts/setup.sh uses too."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("KERYX_CACHE") or base / "keryx")


@contextmanager
def workspace(name: str) -> Iterator[Path]:
    """A folder for homes and logs, which is kept only after a failure. Exits on one, or on a signal."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: _interrupted.set())
    folder = Path(tempfile.mkdtemp(prefix=f"keryx-{name}-"))
    try:
        yield folder
    except Failure as failure:
        raise SystemExit(f"{name}: FAILED: {failure}\n{name}: homes and logs are in {folder}") from None
    except Interrupted:
        shutil.rmtree(folder)
        raise SystemExit(f"{name}: interrupted") from None
    shutil.rmtree(folder)
