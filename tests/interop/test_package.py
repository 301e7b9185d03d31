"""The packages, made of the tests' own binary. `make check-install` tries those that ship."""

import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import build
import check
import linkage
import pytest


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    subprocess.run(["strip", "-o", folder / "keryx", shutil.which("keryx")], check=True)
    build.package(folder / "keryx", folder / "dist")
    yield folder / "dist"
    shutil.rmtree(folder)


@pytest.mark.parametrize("way", ["archive", "wheel", "plain-wheel", "npm"])
def test_what_is_installed_runs_outside_the_checkout(dist, way, capfd):
    check.check(dist, way)
    assert ("mailbox" if way == "archive" else "\n5\n") in "\n" + capfd.readouterr().out


def test_the_binary_comes_with_its_manual_and_the_licences_of_what_it_links(dist):
    with tarfile.open(next(dist.glob("*.tar.gz"))) as tar:
        files = {name.partition("/")[2]: name for name in tar.getnames()}
        third_party = tar.extractfile(files["share/doc/keryx/THIRD-PARTY.txt"]).read()
    assert {"share/man/man1/keryx.1", "share/doc/keryx/deploy/keryx.service"} <= set(files)
    for part in (b"rocksdb/LICENSE.Apache", b"quickjs/LICENSE", b"libp2p-kad v"):
        assert part in third_party
    assert b"proptest" not in third_party
    with zipfile.ZipFile(next(dist.glob("*manylinux*.whl"))) as wheel:
        assert [wheel.read(name) for name in wheel.namelist() if "THIRD-PARTY" in name] == [third_party]
    with tarfile.open(next(dist.glob("*.tgz"))) as tar:
        assert tar.extractfile("package/THIRD-PARTY.txt").read() == third_party
        assert {"package/LICENSE-MIT", "package/dist/index.d.ts"} <= set(tar.getnames())


def test_the_manual_in_the_archive_links_only_to_what_the_archive_holds(dist, tmp_path):
    doc = check.unpack(dist, tmp_path).parent / "share/doc/keryx"
    links = [
        page.parent / target
        for page in doc.rglob("*.md")
        for target in re.findall(r"]\(([\w./-]+)[)#]", page.read_text())
    ]
    assert doc / "docs/../examples/python/pair.py" in links
    assert [link for link in links if not link.exists()] == []


def test_a_binary_that_needs_more_than_the_c_library_is_not_packaged(tmp_path):
    def compile_with(*flags):
        source = b"int main() { delete new int; }" if flags else b"int main() {}"
        command = ["c++", "-xc++", "-", "-Wl,--as-needed", "-o", tmp_path / "program", *flags]
        subprocess.run(command, input=source, check=True)
        return tmp_path / "program"

    assert linkage.foreign(compile_with()) == []
    script = Path(build.__file__)
    command = [sys.executable, script, compile_with("-Wl,-rpath,/some/cache"), tmp_path / "dist"]
    refusal = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "libstdc++.so.6, /some/cache" in refusal
    assert not (tmp_path / "dist").exists()
