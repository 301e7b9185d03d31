"""Stands in for `systemctl --user`. It runs a unit's command, and keeps its state in $HOME."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from harness import until

HOME = Path.home()


def command_of(unit: Path) -> list[str]:
    [line] = [line for line in unit.read_text().splitlines() if line.startswith("ExecStart=")]
    return shlex.split(line.removeprefix("ExecStart=").replace("%%", "%").replace("$$", "$"))


def environment_of(unit: Path) -> dict[str, str]:
    lines = [line for line in unit.read_text().splitlines() if line.startswith("Environment=")]
    words = [shlex.split(line.removeprefix("Environment=").replace("%%", "%"))[0] for line in lines]
    return dict(word.split("=", 1) for word in words)


def is_running(pid_file: Path) -> bool:
    try:
        return bool(Path(f"/proc/{pid_file.read_text()}/cmdline").read_bytes())
    except OSError:
        return False


def stop(pid_file: Path) -> None:
    if pid_file.exists() and is_running(pid_file):
        os.kill(int(pid_file.read_text()), signal.SIGTERM)
        until("the service to stop", lambda: not is_running(pid_file), 60, 0.01)
    pid_file.unlink(missing_ok=True)


def main(arguments: list[str]) -> int:
    with (HOME / "calls").open("a") as calls:
        print(json.dumps(arguments), file=calls)
    if (HOME / "no-bus").exists():
        print("Failed to connect to bus: No medium found", file=sys.stderr)
        return 1
    verb, name = arguments[1], arguments[-1]
    pid_file = HOME / f"{name}.pid"
    if verb in ("stop", "restart"):
        stop(pid_file)
    if verb == "restart":
        unit = HOME / ".config/systemd/user" / name
        with (HOME / "journal").open("a") as log:
            process = subprocess.Popen(
                command_of(unit),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=HOME,
                env=environment_of(unit),
                start_new_session=True,
            )
        pid_file.write_text(str(process.pid))
    if verb == "is-active":
        return 0 if pid_file.exists() and is_running(pid_file) else 3
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
