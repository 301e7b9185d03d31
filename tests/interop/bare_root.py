"""Runs the Dockerfile's entry point without an engine: in namespaces, in a read-only root that has only what it needs."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import packages
from harness import run

ROOT = Path(__file__).parents[2]
CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")
# Debian's, as in the image.
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass
class Image:
    """What the last stage of the Dockerfile says."""

    command: list[str]
    health_check: list[str]
    env: dict[str, str]
    user: str
    volume: str
    program: str

    @classmethod
    def read(cls) -> "Image":
        stage = (ROOT / "Dockerfile").read_text().split("\nFROM ")[-1]
        lines = dict(re.findall(r"^([A-Z]+) (.*)", stage, flags=re.MULTILINE))
        return cls(
            command=json.loads(lines["ENTRYPOINT"]) + json.loads(lines["CMD"]),
            health_check=json.loads(lines["HEALTHCHECK"].partition(" CMD ")[2]),
            env={"PATH": PATH, **dict(pair.split("=", 1) for pair in lines["ENV"].split())},
            user=lines["USER"],
            volume=lines["VOLUME"],
            program=re.findall(r"^COPY --from=build \S+ (\S+)", stage, flags=re.MULTILINE)[0],
        )


class Container:
    """`root` already holds the volumes. Of them, only the image's and /tmp can be written."""

    def __init__(self, image: Image, root: Path, env: Mapping[str, str], user: str) -> None:
        self.root = root
        self.log = root.with_suffix(".log")
        variables = [f"{name}={value}" for name, value in {**image.env, **env}.items()]
        self._enter = ["env", "-i", *variables, str(shutil.which("chroot")), f"--userspec={user}", str(root)]
        steps = [
            ["ip", "link", "set", "lo", "up"],
            *self._mounts(image),
            ["exec", *self._enter, *image.command],
        ]
        script = " && ".join(map(shlex.join, steps))
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                ["unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "sh", "-c", script],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )

    def _mounts(self, image: Image) -> list[list[str]]:
        programs = {
            image.program: Path(str(shutil.which("keryx"))),
            "/usr/bin/tini": packages.tini(),
            **{f"/bin/{name}": Path("/bin", name) for name in ("sh", "cat")},
        }
        libraries = re.findall(r"(/\S+) \(0x", run(["ldd", *map(str, programs.values())]))
        files = {**programs, **{name: Path(name) for name in [*libraries, "/dev/null", str(CERTIFICATES)]}}
        root = str(self.root)
        steps = [["mount", "--bind", root, root]]
        for name, source in files.items():
            target = self.root / name.lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.touch()
            steps.append(["mount", "--bind", "-o", "ro", str(source), str(target)])
        # An engine writes this file. Nothing answers at that address here.
        (self.root / "etc/resolv.conf").write_text("nameserver 127.0.0.1\n")
        for name in ("proc", "tmp"):
            (self.root / name).mkdir(exist_ok=True)
        (self.root / "tmp").chmod(0o1777)
        steps += [["mount", "--bind", root + name, root + name] for name in (image.volume, "/tmp")]
        return [
            *steps,
            ["mount", "-t", "proc", "proc", f"{root}/proc"],
            ["mount", "-o", "remount,bind,ro", root],
        ]

    @property
    def init(self) -> int:
        """The id, outside, of its process 1."""
        return int(children(self.process.pid)[0])

    def kill(self) -> None:
        """Every process in it ends with its first."""
        if self.process.poll() is None:
            for init in children(self.process.pid):
                os.kill(int(init), signal.SIGKILL)
        self.process.wait()

    def inside(self, *command: str) -> list[str]:
        """As `docker exec` would run it."""
        return ["nsenter", f"--target={self.init}", "--mount", "--net", "--pid", *self._enter, *command]

    def beside(self, *command: str) -> list[str]:
        """A command of this machine in the container's network, as a sidecar or a probe is."""
        return ["nsenter", f"--target={self.init}", "--net", *command]


def children(pid: int) -> Sequence[str]:
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
