"""check.py DIST [WAY…]: installs Keryx in each way, outside the checkout, and runs what was installed."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NPM_PEERS = ["tsx@4.23.18", "zod@4.6.7"]


def run(*command: str | Path, cwd: Path, env: dict[str, str] | None = None) -> None:
    subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, check=True)


def as_newcomer(*command: str | Path, scratch: Path, path: str = "") -> None:
    """With nothing of the builder's environment, so that no other `keryx` or library is found."""
    run(*command, cwd=scratch, env={"HOME": str(scratch), "PATH": f"{path or scratch}:/usr/bin:/bin"})


def unpack(dist: Path, scratch: Path) -> Path:
    (archive,) = dist.glob("*.tar.gz")
    run("sha256sum", "--check", "--quiet", "SHA256SUMS", cwd=dist)
    run("tar", "--extract", "--strip-components=1", "--file", archive, cwd=scratch)
    return scratch / "bin"


def pip_install(wheel: Path, scratch: Path) -> Path:
    run(sys.executable, "-m", "venv", "venv", cwd=scratch)
    run("venv/bin/pip", "install", "--quiet", "--disable-pip-version-check", wheel, cwd=scratch)
    (scratch / "pair.py").write_bytes((ROOT / "examples/python/pair.py").read_bytes())
    return scratch / "venv/bin"


def archive(dist: Path, scratch: Path) -> None:
    as_newcomer(unpack(dist, scratch) / "keryx", "demo", scratch=scratch)


def wheel(dist: Path, scratch: Path) -> None:
    """The environment is not activated, so the SDK must find the binary by itself."""
    programs = pip_install(next(dist.glob("*manylinux*.whl")), scratch)
    as_newcomer(programs / "keryx", "demo", scratch=scratch)
    as_newcomer(programs / "python", "pair.py", scratch=scratch)


def plain_wheel(dist: Path, scratch: Path) -> None:
    programs = pip_install(next(dist.glob("*-any.whl")), scratch)
    as_newcomer(programs / "python", "pair.py", scratch=scratch, path=str(unpack(dist, scratch)))


def npm(dist: Path, scratch: Path) -> None:
    """Only Node is on the PATH, so the SDK must find the binary by itself."""
    (scratch / "package.json").write_text("{}")
    options = ["--silent", "--no-audit", "--no-fund", "--prefer-offline", "--ignore-scripts"]
    run("npm", "install", *options, next(dist.glob("*.tgz")), *NPM_PEERS, cwd=scratch)
    shutil.copy(ROOT / "examples/typescript/pair.mts", scratch)
    (scratch / "node").symlink_to(shutil.which("node") or "node")
    as_newcomer("node_modules/.bin/keryx", "--version", scratch=scratch)
    as_newcomer("node_modules/.bin/tsx", "pair.mts", scratch=scratch)


def cargo(_: Path, scratch: Path) -> None:
    """Of the last commit. It builds RocksDB too."""
    run("cargo", "install", "--locked", "--git", ROOT.as_uri(), "--root", scratch, "keryx", cwd=scratch)
    as_newcomer(scratch / "bin/keryx", "demo", scratch=scratch)


def clone(_: Path, scratch: Path) -> None:
    """The README's two commands, on the last commit and with an empty cache."""
    run("git", "clone", "--quiet", ROOT, "keryx", cwd=scratch)
    env = {name: value for name, value in os.environ.items() if name != "CARGO_TARGET_DIR"}
    for target in ("demo", "test"):
        run("make", target, cwd=scratch / "keryx", env={**env, "KERYX_CACHE": str(scratch / "cache")})


WAYS: dict[str, Callable[[Path, Path], None]] = {
    "archive": archive,
    "wheel": wheel,
    "plain-wheel": plain_wheel,
    "npm": npm,
    "cargo": cargo,
    "clone": clone,
}


def check(dist: Path, way: str) -> None:
    with tempfile.TemporaryDirectory(prefix="keryx-install-") as scratch:
        WAYS[way](dist, Path(scratch))


if __name__ == "__main__":
    ways = sys.argv[2:] or list(WAYS)
    if unknown := set(ways) - set(WAYS):
        sys.exit(f"check-install: no way is called {', '.join(unknown)}; there are {', '.join(WAYS)}")
    for name in ways:
        started = time.monotonic()
        try:
            check(Path(sys.argv[1]).resolve(), name)
        except subprocess.CalledProcessError as error:
            sys.exit(f"check-install: {name}: {error}")
        print(f"check-install: {name} works ({time.monotonic() - started:.0f} s)", flush=True)
