"""A skill's program, or an MCP command, that is given only some folders and ports."""

import json
import socket
import sys
from contextlib import ExitStack

import httpx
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

MCP_SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("files", log_level="ERROR")

@server.tool()
def can_read(path: str) -> bool:
    try:
        return bool(open(path).read())
    except PermissionError:
        return False

server.run()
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


def test_a_program_acts_as_its_own_agent_and_only_while_it_runs(agent):
    member = agent.member
    helper = member.one("agent", "add", "helper", "--allow", agent.did)["did"]
    script = f"""
        keryx send {helper} "$KERYX_TOKEN" --wait delivered >/dev/null || exit 1
        keryx agent add other 2>/dev/null && exit 2
        keryx inbox --as default 2>/dev/null && exit 3
        echo 1
    """
    for confine in ("", "confine = { keryx = true }"):
        agent.file.write_text(
            f'[[skill]]\nname = "try"\ncommand = {json.dumps(["sh", "-c", script])}\n{confine}\n'
        )
        member.one("agent", "update", "probe", "--skills", str(agent.file))
        assert member.one("call", agent.did, "try")["result"] == 1
        message = member.lines("inbox", "--as", "helper")[-1]
        assert message["from"] == agent.did
        headers = {"authorization": f"Bearer {message['text']}"}
        assert httpx.get(f"{member.api[0]}/v1/agents/probe", headers=headers).status_code == 401


def test_a_confined_program_gets_no_token_unasked_and_none_can_serve_its_agent(agent):
    has_token = "if 'KERYX_TOKEN' not in os.environ: raise PermissionError"
    assert agent.working('read = ["code"], network = true', [has_token]) == []
    serve = (
        "import http.client; api = http.client.HTTPConnection(os.environ['KERYX_URL'][7:]); "
        "api.request('POST', '/v1/agents/probe/serving', '{}', {'authorization': 'Bearer ' + os.environ['KERYX_TOKEN']}); "
        "assert b'may not serve' in api.getresponse().read()"
    )
    assert agent.working(None, [has_token, serve]) == [has_token, serve]


def test_an_mcp_command_has_only_its_folders_and_keeps_its_limits_through_an_update(agent):
    member, folder = agent.member, agent.folder
    (folder / "skills/code/server.py").write_text(MCP_SERVER)
    command = f"{sys.executable} {folder}/skills/code/server.py"
    readable = ",".join({sys.prefix, sys.base_prefix, str(folder / "skills/code")})

    def can_read(name):
        return member.one("call", agent.did, "can_read", json.dumps({"path": str(folder / name)}))["result"][
            "result"
        ]

    assert (
        "cannot be used" in member.fails("agent", "update", "probe", "--mcp", command, "--confine")["message"]
    )
    member.one("agent", "update", "probe", "--mcp", command, "--confine-read", readable)
    assert [can_read(name) for name in ("skills/code/server.py", "secret", "node/api.token")] == [
        True,
        False,
        False,
    ]
    member.one("agent", "update", "probe", "--mcp", f"{command} --next-version")
    member.kill()
    member.start()
    assert not can_read("secret")
    assert "home folder" in member.fails("agent", "update", "probe", "--confine-read", str(folder))["message"]
    member.one("agent", "update", "probe", "--confine=false")
    assert can_read("secret")
