"""Someone who types a page's examples into one shell.

The shell has namespaces of its own. Its only network is a loopback device, so examples can use fixed
ports and can reach nothing else, and whatever they started ends with it.
"""

import os
import re
import select
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from harness import Failure, end, require, run, until
from manual import ROOT, Block, shows

PATIENCE = 120
ISOLATED = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
# Pages may serve this domain. Its certificate is in chain.pem and key.pem.
DOMAIN = "shop.example"
PRELUDE = """
set -o pipefail
ip link set lo up
mount --bind ../hosts /etc/hosts
# A resolver's socket in the file system would lead out of the namespace.
[ ! -e /etc/nsswitch.conf ] || mount --bind ../nsswitch.conf /etc/nsswitch.conf
[ ! -d /var/run/nscd ] || mount -t tmpfs none /var/run/nscd

await_output() { until [ -s "$1" ]; do kill -0 $! && sleep 0.05 || return; done; }
"""
TSC = "node_modules/.bin/tsc --strict --skipLibCheck --target es2022 --module nodenext --types node"
BACKGROUND = re.compile(r"(?m)^(?P<command>.*?)(?: > (?P<file>\S+))? &(?: +#.*)?$")
FAILING = re.compile(r"(?m)^(.*\S) +# fails\b.*$")


def obstacle() -> str | None:
    """Why there can be no such shell here, if there cannot."""
    try:
        run([*ISOLATED, "true"])
    except Failure as failure:
        return f"examples run in namespaces, which are unavailable ({failure})"
    return None


class Reader:
    def __init__(self, folder: Path) -> None:
        self._folder, self._work = folder, folder / "work"
        self._logs: list[Path] = []
        for name in ("examples", "testnet/scenarios"):
            shutil.copytree(ROOT / name, self._work / name)
        (folder / "hosts").write_text(f"127.0.0.1 localhost {DOMAIN}\n")
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        certify = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1
            -subj /CN={DOMAIN} -addext subjectAltName=DNS:{DOMAIN} -addext basicConstraints=CA:FALSE
            -keyout key.pem -out chain.pem"""
        run(certify.split(), cwd=self._work)
        environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin:/sbin",
            "PYTHONPATH": str(ROOT / "sdk/python/src"),
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "LANG": "C.UTF-8",
            "SSL_CERT_FILE": str(self._work / "chain.pem"),
            "CHECKOUT": str(ROOT),
        }
        self._shell = subprocess.Popen(
            [*ISOLATED, "bash"],
            cwd=self._work,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._shell:
            end(self._shell)

    def follow(self, blocks: Sequence[Block]) -> None:
        self._try(Block("the shell's set-up", "", "sh", PRELUDE))
        for block in blocks:
            if block.file:
                (self._work / block.file).parent.mkdir(parents=True, exist_ok=True)
                (self._work / block.file).write_text(block.code)
            elif block.soon:
                until(block.place, lambda block=block: self._try(block), PATIENCE / 2, every=0.1)
            elif block.is_run:
                self._try(block)

    def _try(self, block: Block) -> bool:
        script, printed = self._folder / "block.sh", self._folder / "printed"
        stop = "trap 'echo \"$? from: $BASH_COMMAND\"; trap - ERR; return 1' ERR"
        script.write_text(f"{stop}\n{self._commands(block)}\ntrap - ERR\n")
        assert self._shell.stdin and self._shell.stdout
        paths = [shlex.quote(str(path)) for path in (script, printed)]
        self._shell.stdin.write("source {} </dev/null >{} 2>&1; echo $?\n".format(*paths).encode())
        ended = select.select([self._shell.stdout], [], [], PATIENCE)[0]
        status = self._shell.stdout.readline() if ended else b""
        text = printed.read_text()
        logs = "".join(f"\n{log.name}:\n{log.read_text()[-1000:]}" for log in self._logs if log.exists())
        require(status == b"0\n", f"{block.place} {'fails' if ended else 'hangs'}:\n{text}{logs}")
        require(shows(block.output, text), f"{block.place} does not print\n{block.output}but\n{text}")
        return True

    def _commands(self, block: Block) -> str:
        if block.language == "python":
            (self._work / "example.py").write_text(block.code)
            return "python3 example.py"
        if block.language == "ts":
            self._install_typescript()
            (self._work / "example.mts").write_text(block.code)
            return f"{TSC} example.mts\nnode example.mjs"
        code = FAILING.sub(r"status=0; \1 || status=$?; [ $status = 1 ]", block.code.replace("\\\n", ""))
        return BACKGROUND.sub(self._started, code)

    def _install_typescript(self) -> None:
        """The SDK and the packages that its own tests use, as if the reader had installed them."""
        modules = self._work / "node_modules"
        if not modules.exists():
            sdk = Path(run([str(ROOT / "scripts/build-typescript.sh")]).strip())
            modules.mkdir()
            (modules / "keryx").symlink_to(sdk)
            for package in (sdk / "node_modules").iterdir():
                (modules / package.name).symlink_to(package)

    def _started(self, line: re.Match[str]) -> str:
        """A person lets a program in the background print something before they go on."""
        self._logs.append(log := self._folder / f"background-{len(self._logs)}.log")
        output = line["file"] or shlex.quote(str(log.with_suffix(".out")))
        return f"{line['command']} >{output} 2>{shlex.quote(str(log))} &\nawait_output {output}"
