"""Fixtures for the Python tests: real nodes, with a relay between them."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import end
from nodes import Node
from web import Authority, Site

HERE = Path(__file__).parent
PATIENCE = 60
# In a parallel run, each of these files stays on one worker: its tests share a fixed folder, or a costly fixture.
TOGETHER = ("test_fixtures", "test_package")
# These wait longest, for a node's own timers, so a parallel run starts them first.
LONGEST = ("test_hard_crowds", "test_hard_clock", "test_hard_disk", "test_docs")


class Member(Node):
    def add(self, name, *flags):
        did = self.one("agent", "add", name, "--allow", "anyone", *flags)["did"]
        self.await_published(PATIENCE)
        return did

    def restart(self):
        self.kill()
        self.start()
        self.await_published(PATIENCE)

    def fails(self, *arguments):
        done = subprocess.run([*self.command, *arguments], capture_output=True, check=False)
        assert done.returncode != 0, done.stdout
        return json.loads(done.stdout.splitlines()[-1])["error"]

    def warnings(self):
        return " ".join(self.status()["warnings"])

    @property
    def api(self):
        return [(self.home / name).read_text().strip() for name in ("api.url", "api.token")]


def pytest_configure(config):
    # Before any test imports aiohttp, which reads the trusted certificates once.
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    config.authority = Authority(Path(folder.name))
    for name in [
        name for name in os.environ if name.lower().endswith("_proxy") or name in ("KERYX_URL", "KERYX_TOKEN")
    ]:
        del os.environ[name]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput"):
        return
    items.sort(key=lambda item: item.path.stem not in LONGEST)
    for item in items:
        if item.path.stem in TOGETHER:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A worker cannot pass on captured output that is not valid Unicode, and would end the whole run."""
    report = yield
    report.sections = [
        (name, text.encode(errors="backslashreplace").decode()) for name, text in report.sections
    ]
    return report


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def node(tmp_path):
    """Starts a node, which is killed after the test."""
    with ExitStack() as stack:

        def start(name, *flags):
            member = Member(Path(shutil.which("keryx")), tmp_path / name, flags)
            stack.callback(member.kill)
            member.start()
            return member

        yield start


@pytest.fixture
def host(node):
    return node("host", "--listen", "127.0.0.1:0", "--serve", "relay,mailbox").status()["addresses"][0]


@pytest.fixture
def behind_relay(node, host):
    def start(name, *flags):
        member = node(name, "--listen", "none", "--relay", host, "--mailbox", host, *flags)
        member.await_published(PATIENCE)
        return member

    return start


@pytest.fixture
def alice(behind_relay):
    return behind_relay("alice", "--public", "127.0.0.1:0")


@pytest.fixture
def bob(behind_relay):
    return behind_relay("bob", "--public", "127.0.0.1:0")


@pytest.fixture
def site(pytestconfig, tmp_path):
    site = Site(pytestconfig.authority, tmp_path / "www")
    yield site
    site.close()


@pytest.fixture
def organization(pytestconfig, node):
    """Starts a node that serves a domain of its own over TLS."""

    def start(name, *flags):
        domain, public = pytestconfig.authority.public_flags()
        member = node(name, "--listen", "127.0.0.1:0", "--fetch-from", "localhost", *public, *flags)
        member.domain, member.address = domain, member.status()["addresses"][0]
        return member

    return start


@pytest.fixture
def server():
    """Runs a script of this folder that prints its URL."""
    with ExitStack() as stack:

        def start(script, *arguments):
            process = stack.enter_context(
                subprocess.Popen([sys.executable, HERE / script, *arguments], stdout=subprocess.PIPE)
            )
            stack.callback(end, process)
            process.url = process.stdout.readline().decode().strip()
            assert process.url
            return process

        yield start
