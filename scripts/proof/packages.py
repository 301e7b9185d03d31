"""The Debian packages that the NAT proof and the console's tests need."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import cache, require, run

TOOLS = {"ip": "iproute2", "nft": "nftables"}


def _apt(*arguments: str, cwd: Path | None = None) -> None:
    """It has no time limit, as a browser takes minutes on a slow line."""
    apt = [*(["sudo"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--yes"]

    def succeeds(*words: str) -> bool:
        return subprocess.run([*apt, *words], cwd=cwd, stdout=subprocess.DEVNULL, check=False).returncode == 0

    # A new machine has no package lists yet.
    done = succeeds(*arguments) or (succeeds("update") and succeeds(*arguments))
    require(done, f"apt-get {' '.join(arguments)} failed")


def install_tools() -> None:
    if missing := [package for tool, package in TOOLS.items() if not shutil.which(tool)]:
        print(f"nat: installing {' and '.join(missing)} with apt-get", flush=True)
        _apt("install", "--no-install-recommends", *missing)


def chromium() -> str:
    """The path of a browser, which is installed if there is none."""
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not found:
        print("console: installing chromium with apt-get", flush=True)
        _apt("install", "--no-install-recommends", "chromium", "fonts-dejavu-core")
    return found or "/usr/bin/chromium"


def miniupnpd() -> Path:
    """Unpacks the daemon, because installing its package would start it on the machine's own network.

    The libraries that it needs come with nftables.
    """
    program = cache() / "miniupnpd" / "miniupnpd"
    if not program.exists():
        print(f"nat: unpacking Debian's miniupnpd-nftables into {program.parent}", flush=True)
        program.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=program.parent) as name:
            folder = Path(name)
            _apt("download", "miniupnpd-nftables", cwd=folder)
            run(["dpkg-deb", "--extract", str(next(folder.glob("*.deb"))), name])
            (folder / "usr/sbin/miniupnpd").replace(program)
    return program
