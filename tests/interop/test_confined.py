"""A skill's program that is given only some folders and ports."""

import json
import socket
import sys
from contextlib import ExitStack

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux")

# Runs each statement of its request, and says whether the system let it.
PROBE = """
import json, os, socket, subprocess, sys

def works(statement):
    try:
        exec(statement)
        return True
    except (PermissionError, subprocess.CalledProcessError):
        return False

print(json.dumps({statement: works(statement) for statement in json.load(sys.stdin)}))
"""


class Agent:
    def __init__(self, member, folder):
        self.member, self.folder, self.file = member, folder, folder / "skills/skills.toml"
        for name in ("skills/code", "skills/out/inner"):
            (folder / name).mkdir(parents=True)
        (folder / "skills/code/probe.py").write_text(PROBE)
        (folder / "secret").write_text("secret")
        self.did = member.one("agent", "add", "probe", "--allow", "anyone")["did"]

    def update(self, confine):
        line = f"confine = {{ {confine} }}" if confine is not None else ""
        command = json.dumps(["/usr/bin/python3", "code/probe.py"])
        self.file.write_text(f'[[skill]]\nname = "try"\ncommand = {command}\n{line}\n')
        return ["agent", "update", "probe", "--skills", str(self.file)]

    def working(self, confine, statements):
        self.member.one(*self.update(confine))
        result = self.member.one("call", self.did, "try", json.dumps(statements))["result"]
        return [statement for statement in statements if result[statement]]


@pytest.fixture
def agent(node, tmp_path):
    return Agent(node("node", "--listen", "none"), tmp_path)


def test_it_has_only_its_folders(agent):
    allowed = ["open('code/probe.py')", "open('out/a', 'w')", "open('/dev/null', 'w')"]
    others = [
        "open('../secret')",
        "open('../node/api.token')",
        "open('code/probe.py', 'a')",
        "open('skills.toml')",
        "os.truncate('../secret', 6)",
        "os.listdir('..')",
        "open(f'/proc/{os.getppid()}/environ')",
        "subprocess.check_output(['cat', '../secret'])",
    ]
    assert agent.working(None, allowed + others) == allowed + others
    assert agent.working('read = ["code"], write = ["out"]', allowed + others) == allowed


def test_it_has_only_its_ports(agent):
    with ExitStack() as stack:
        listed, other = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2))
        unix = stack.enter_context(socket.create_server(str(agent.folder / "s"), family=socket.AF_UNIX))
        first, second = listed.getsockname(), other.getsockname()
        to_listed = [f"socket.create_connection({first})"]
        by_ip = [
            f"socket.create_connection({second})",
            f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {second})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {first})",
            "s = socket.socket(); s.bind(('127.0.0.1', 0)); s.listen()",
        ]
        local = [
            f"socket.socket(socket.AF_UNIX).connect({unix.getsockname()!r})",
            "socket.socketpair(type=socket.SOCK_DGRAM)",
        ]
        every = to_listed + by_ip + local
        assert agent.working(None, every) == every
        assert agent.working('read = ["code"], network = true', every) == to_listed + by_ip
        assert agent.working(f'read = ["code"], network = [{first[1]}]', every) == to_listed
        assert agent.working('read = ["code"]', every) == []


def test_needs_that_would_undo_it_are_refused(agent):
    for confine, cause in [
        ('read = [".."]', "home folder"),
        ('read = ["../node/keys"]', "home folder"),
        ('write = ["."]', "its own confinement"),
        ('read = ["cdoe"]', "cdoe"),
        ('network = "yes"', "TCP ports"),
        ("reads = []", "reads"),
    ]:
        error = agent.member.fails(*agent.update(confine))
        assert cause in error["message"] and "line" in error["message"], error


def test_it_does_not_run_once_a_link_has_taken_the_place_of_its_folder(agent):
    swap = ["os.rmdir('out/inner'); os.symlink('../../node', 'out/inner')"]
    assert agent.working('read = ["code", "out/inner"], write = ["out"]', swap) == swap
    assert "cannot be confined" in agent.member.fails("call", agent.did, "try", "[]")["message"]


def test_a_restart_does_not_fall_back_to_the_unconfined_program(agent):
    assert agent.working(None, []) == []
    agent.member.stop()
    agent.update('read = ["cdoe"]')
    agent.member.start()
    assert "serves no skills" in agent.member.warnings()
    assert agent.member.fails("call", agent.did, "try", "[]")["code"] == "not_found"
