"""build.py BINARY OUT: writes the archive, the two wheels, the npm package and their checksums."""

import hashlib
import json
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from linkage import foreign, platform_tag
from notices import notices

ROOT = Path(__file__).resolve().parents[2]
LICENCES = [ROOT / "LICENSE-APACHE", ROOT / "LICENSE-MIT"]
THIRD_PARTY = "THIRD-PARTY.txt"
# Node's names for the machines that `uname` calls otherwise.
NPM_CPUS = {"x86_64": "x64", "aarch64": "arm64"}
COMPLETIONS = {
    "bash": "bash-completion/completions/keryx",
    "fish": "fish/vendor_completions.d/keryx.fish",
    "zsh": "zsh/site-functions/_keryx",
}


def output(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.check_output(command, cwd=cwd, text=True)


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def unlink_sources(page: Path) -> None:
    """The archive has no source code, so a link into it becomes its text and the file's path."""

    def rewrite(link: re.Match[str]) -> str:
        text, path = link.groups()
        return link[0] if (page.parents[1] / path).exists() else f"{text} (`{path}` in the source)"

    page.write_text(re.sub(r"\[([^][]+)]\(\.\./([^)#]+)\)", rewrite, page.read_text()))


def archive(binary: Path, third_party: str, out: Path) -> Path:
    """Laid out as a prefix, so that it can be unpacked over /usr/local or ~/.local."""
    name = f"keryx-{output(binary, '--version').split()[1]}-{platform.machine()}-linux"
    with tempfile.TemporaryDirectory() as scratch:
        prefix = Path(scratch, name)
        (prefix / "bin").mkdir(parents=True)
        shutil.copy(binary, prefix / "bin/keryx")
        output(binary, "man", "--out", prefix / "share/man/man1")
        for shell, path in COMPLETIONS.items():
            write(prefix / "share" / path, output(binary, "completions", shell))
        doc = prefix / "share/doc/keryx"
        write(doc / THIRD_PARTY, third_party)
        kept = ["README.md", "LICENSE-*", "docs", "deploy", "examples", "testnet/scenarios"]
        for file in output("git", "ls-files", *kept, cwd=ROOT).splitlines():
            (doc / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / file, doc / file)
        for page in doc.glob("docs/*.md"):
            unlink_sources(page)
        packed = out / f"{name}.tar.gz"
        with tarfile.open(packed, "w:gz", compresslevel=6) as tar:
            tar.add(prefix, name, filter=_of_nobody_here)
    return packed


def _of_nobody_here(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False, mode=mode)


def plain_wheel(out: Path) -> Path:
    """The SDK alone, for where the binary comes another way."""
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copytree(ROOT / "sdk/python", Path(scratch, "sdk"))
        for licence in LICENCES:
            shutil.copy(licence, source)
        hatchling = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={out}"]
        output(*hatchling, cwd=source)
    return next(out.glob("keryx-*-any.whl"))


def wheel_with_binary(plain: Path, binary: Path, third_party: str) -> Path:
    """It has the same name and version, and pip prefers it on a system where it runs."""
    wheel = [sys.executable, "-m", "wheel"]
    with tempfile.TemporaryDirectory() as scratch:
        output(*wheel, "unpack", plain, "--dest", scratch)
        (tree,) = Path(scratch).iterdir()
        scripts, info = tree / f"{tree.name}.data/scripts", tree / f"{tree.name}.dist-info"
        scripts.mkdir(parents=True)
        shutil.copy(binary, scripts / "keryx")
        write(info / "licenses" / THIRD_PARTY, third_party)
        tag = f"py3-none-{platform_tag(binary)}"
        fields = (info / "WHEEL").read_text().replace("py3-none-any", tag)
        write(info / "WHEEL", fields.replace("Root-Is-Purelib: true", "Root-Is-Purelib: false"))
        output(*wheel, "pack", tree, "--dest-dir", plain.parent)
        return plain.with_name(f"{tree.name}-{tag}.whl")


def npm_package(binary: Path, third_party: str, out: Path) -> Path:
    """The TypeScript SDK and the binary. It runs no script when it is installed."""
    sdk = Path(output(ROOT / "scripts/build-typescript.sh").strip())
    manifest = json.loads((sdk / "package.json").read_text())
    del manifest["scripts"], manifest["devDependencies"]
    cpu = NPM_CPUS.get(platform.machine(), platform.machine())
    manifest |= {"bin": {"keryx": "bin/keryx"}, "os": ["linux"], "cpu": [cpu], "libc": ["glibc"]}
    manifest["files"] += ["bin", THIRD_PARTY, *(licence.name for licence in LICENCES)]
    packed = out / f"keryx-{manifest['version']}-linux-{cpu}.tgz"
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        write(tree / "package.json", json.dumps(manifest, indent=2) + "\n")
        write(tree / THIRD_PARTY, third_party)
        shutil.copytree(sdk / "dist", tree / "dist")
        for file in [sdk / "README.md", *LICENCES]:
            shutil.copy(file, tree)
        (tree / "bin").mkdir()
        shutil.copy(binary, tree / "bin/keryx")
        # Laid out as `npm pack` does it: only files, under `package/`.
        with tarfile.open(packed, "w:gz", compresslevel=6) as tar:
            for file in sorted(path for path in tree.rglob("*") if path.is_file()):
                tar.add(file, f"package/{file.relative_to(tree)}", filter=_of_nobody_here)
    return packed


def package(binary: Path, out: Path) -> list[Path]:
    out.mkdir(parents=True, exist_ok=True)
    for earlier in out.glob("keryx-*"):
        earlier.unlink()
    third_party, plain = notices(ROOT), plain_wheel(out)
    files = [
        archive(binary, third_party, out),
        plain,
        wheel_with_binary(plain, binary, third_party),
        npm_package(binary, third_party, out),
    ]
    sums = (f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files)
    write(out / "SHA256SUMS", "".join(sums))
    return files


if __name__ == "__main__":
    built, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    if needs := foreign(built):
        sys.exit(f"package: {built} is not self-contained: it needs {', '.join(needs)}")
    for made in package(built, folder):
        print(f"{made.stat().st_size / 1e6:5.1f} MB  {made}")
