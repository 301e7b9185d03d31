"""Commands and SDKs against a node elsewhere: by relay, over TLS, and behind a real nginx."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import keryx
import packages
import pytest
from harness import until
from network import PATIENCE, Member
from reader import ISOLATED, obstacle
from web import Authority, _reserved_port

Start = Callable[..., Member]
ROOT = Path(__file__).parents[2]
SKILLS = """
[[skill]]
name = "count"
description = "Counts to three"
command = ["seq", "3"]
stream = true
"""

slow = pytest.mark.skipif(not os.environ.get("KERYX_SLOW"), reason="it runs many commands; set KERYX_SLOW=1")


class Laptop:
    """Has the two variables, and empty folders in which whatever a command leaves would show."""

    def __init__(self, folder: Path, url: str, token: str) -> None:
        self.folder = folder / "laptop"
        self.home = folder / "laptop-home"
        self.temporary = folder / "t"
        self.folder.mkdir(exist_ok=True)
        self.temporary.mkdir(exist_ok=True)
        places = {"KERYX_HOME": str(self.home), "TMPDIR": str(self.temporary)}
        self.variables = places | {"KERYX_URL": url, "KERYX_TOKEN": token}

    @contextmanager
    def start(self, *arguments: str, **variables: str) -> Iterator[subprocess.Popen[str]]:
        with subprocess.Popen(
            ["keryx", "--json", *arguments],
            cwd=self.folder,
            env=os.environ | self.variables | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def lines(self, *arguments: str, code: int = 0, **variables: str) -> list[Any]:
        with self.start(*arguments, **variables) as process:
            output, _ = process.communicate(timeout=PATIENCE)
        assert process.returncode == code, output
        assert not self.home.exists()
        return [json.loads(line) for line in output.splitlines()]

    def one(self, *arguments: str, **variables: str) -> Any:
        [line] = self.lines(*arguments, **variables)
        return line

    def fails(self, *arguments: str, **variables: str) -> str:
        error = self.lines(*arguments, code=1, **variables)[-1]["error"]
        return f"{error['code']}: {error['message']}"


def next_line(process: subprocess.Popen[str]) -> Any:
    assert process.stdout
    return json.loads(process.stdout.readline())


def admin_token(server: Member) -> str:
    return str(server.one("token", "add", "--admin", "laptop")["token"])


def over_tls(node: Start, authority: Authority) -> tuple[Member, str]:
    tls = ["--tls-cert", str(authority.certificate), "--tls-key", str(authority.key)]
    server = node("server", "--listen", "127.0.0.1:0", "--remote-api", "127.0.0.1:0", *tls)
    return server, server.one("remote")["api"].replace("127.0.0.1", "localhost")


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def streams_files_and_revocation(laptop: Laptop, server: Member) -> None:
    """It ends with the laptop's token revoked."""
    laptop.one("agent", "allow", "default", server.did)
    # More than one write through Keryx carries, and than nginx takes by default.
    content = os.urandom(1_200_000)
    (laptop.folder / "sent.bin").write_bytes(content)
    with laptop.start("inbox", "--follow") as following:
        laptop.one("send", server.did, "--file", "sent.bin", "--wait", "delivered")
        message = next_line(following)
        assert message["file"].startswith(f"node:{server.home}")
        laptop.one("inbox", "save", message["id"], "saved.bin")
        assert (laptop.folder / "saved.bin").read_bytes() == content

        [token] = server.lines("token", "list")
        server.one("token", "remove", token["id"])
        assert following.wait(PATIENCE) == 1
    assert laptop.fails("status").startswith("refused: ")
    log = server.home.with_suffix(".log").read_text()
    assert re.search(f'a remote request token="{token["id"]}".*"POST".*/outbox/file', log)
    assert laptop.variables["KERYX_TOKEN"] not in log


def test_a_server_with_no_port_is_used_through_its_relay(behind_relay: Start, tmp_path: Path) -> None:
    server = behind_relay("server", "--remote")
    laptop = Laptop(tmp_path, server.one("remote")["url"], admin_token(server))
    assert laptop.one("status")["peer_id"] == server.peer_id

    (tmp_path / "skills.toml").write_text(SKILLS)
    counter = laptop.one(
        "agent", "add", "counter", "--allow", "anyone", f"--skills=node:{tmp_path}/skills.toml"
    )
    laptop.one("nickname", "add", "ann", counter["did"])
    assert [line["result"] for line in laptop.lines("call", "ann", "count", "{}")] == [1, 2, 3]

    streams_files_and_revocation(laptop, server)
    assert "(relay)" in server.home.with_suffix(".log").read_text()
    assert list(laptop.temporary.iterdir()) == []


def test_over_tls_nothing_acts_on_the_wrong_machine(node: Start, pytestconfig: Any, tmp_path: Path) -> None:
    server, url = over_tls(node, pytestconfig.authority)
    laptop = Laptop(tmp_path, url, admin_token(server))
    for command in [
        "restore backup",
        "passphrase remove",
        "service uninstall",
        "health",
        "console",
        f"connect {server.did} --mcp",
    ]:
        assert "must run on the node's machine, as " in laptop.fails(*command.split())
    (laptop.folder / "file").write_text(SKILLS)
    (laptop.folder / "agents.toml").write_text('[[agent]]\nname = "a"\nskills = "file"')
    assert "write node:/PATH" in laptop.fails("apply", "agents.toml")
    for option in ["--skills", "--policy", "--openapi", "--roots", "--mcp", "--on-message"]:
        assert "node:" in laptop.fails("agent", "add", "a", option, "file")

    shop = laptop.one("agent", "add", "shop")["did"]
    for existing in ["file", ".", "nowhere/shop.keryx"]:
        assert laptop.fails("agent", "export", "shop", existing).startswith("invalid_input: ")
    assert (laptop.folder / "file").read_text() == SKILLS
    laptop.one("agent", "export", "shop", "shop.keryx")
    assert (laptop.folder / "shop.keryx").stat().st_mode & 0o777 == 0o600
    assert laptop.one("agent", "import", "shop.keryx")["did"] == shop
    for _ in range(2):
        assert laptop.one("backup", "all.keryx")["file"] == str(laptop.folder / "all.keryx")
    laptop.one("restore", "all.keryx", "--home", str(tmp_path / "restored"))
    assert list((server.home / "transfers").iterdir()) == []

    assert "go together" in laptop.fails("status", KERYX_TOKEN="")
    assert "keryx remote" in laptop.fails("status", KERYX_URL=server.did)
    assert "damaged" in laptop.fails("status", KERYX_URL="keryx-node:ogBl")
    (tmp_path / "other").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", "")
        Authority(tmp_path / "other")
        assert "certificate" in laptop.fails("status")
    laptop.one("stop")
    until("the node to stop", lambda: not (server.home / "api.url").exists(), PATIENCE)
    assert laptop.fails("doctor").startswith("unreachable: ")


def test_guessing_is_limited_and_locks_out_no_other_token(node: Start) -> None:
    server = node("server", "--listen", "none", "--remote-api", "127.0.0.1:0")
    guessed, other = admin_token(server), admin_token(server)
    with httpx.Client(base_url=server.one("remote")["api"]) as client:

        def status(token: str, path: str = "/v1/status", **headers: str) -> int:
            return client.get(path, headers={"Authorization": f"Bearer {token}", **headers}).status_code

        assert [status(f"{guessed[:-3]}x{number:02}") for number in range(11)] == [401] * 10 + [429]
        assert status(guessed) == 429
        assert [status(os.urandom(32).hex()) for _ in range(20)][-1] == 429
        assert status(other) == 200
        assert status(other, Origin="https://localhost") == 403
        assert status(other, "/") == 404


@contextmanager
def nginx(folder: Path, authority: Authority, upstream: str) -> Iterator[str]:
    """It has the manual's own settings, a path that redirects, and one that bears only 5 seconds of silence."""
    [location] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/remote.md").read_text(), flags=re.DOTALL)
    location = location.replace("http://127.0.0.1:5381", upstream)
    port = _reserved_port()
    places = "".join(
        f"{kind}_temp_path {folder};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    )
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid; events {{}}
        http {{ access_log {folder}/access.log; {places}
            server {{
                listen 127.0.0.1:{port} ssl;
                ssl_certificate {authority.certificate}; ssl_certificate_key {authority.key};
                {location}
                {location.replace("/keryx/", "/hasty/").replace("1d", "5s")}
                location /moved/ {{ return 307 /elsewhere; }}
        }} }}""")
    with subprocess.Popen([packages.nginx(), "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
        try:
            until("nginx to listen", lambda: listens(port), PATIENCE)
            yield f"https://localhost:{port}"
        finally:
            process.kill()


def test_behind_nginx(node: Start, pytestconfig: Any, tmp_path: Path) -> None:
    server = node("server", "--listen", "127.0.0.1:0", "--remote-api", "127.0.0.1:0")
    token = admin_token(server)
    server.one("agent", "allow", "default", server.did)

    async def use_the_sdk(url: str) -> None:
        async with keryx.Agent(url=url, token=token) as agent:
            await agent.send_file(agent.did, b"two roses", name="order.txt", wait="delivered")

    with nginx(tmp_path, pytestconfig.authority, server.one("remote")["api"]) as url:
        laptop = Laptop(tmp_path, f"{url}/keryx/", token)
        assert "redirect" in laptop.fails("status", KERYX_URL=f"{url}/moved")
        asyncio.run(use_the_sdk(f"{url}/keryx"))
        assert laptop.one("inbox", "--ack")["file_name"] == "order.txt"
        streams_files_and_revocation(laptop, server)
        asked = (tmp_path / "access.log").read_text()
        assert "GET /moved/" in asked
        assert "/elsewhere" not in asked

        server.kill()
        assert "502 Bad Gateway" in laptop.fails("status")
        with pytest.raises(keryx.NodeNotRunning, match="reverse proxy"):
            asyncio.run(use_the_sdk(f"{url}/keryx"))


@slow
def test_a_silent_stream_outlasts_a_proxys_timeout(node: Start, pytestconfig: Any, tmp_path: Path) -> None:
    server = node("server", "--listen", "none", "--remote-api", "127.0.0.1:0")
    with nginx(tmp_path, pytestconfig.authority, server.one("remote")["api"]) as url:
        laptop = Laptop(tmp_path, f"{url}/hasty", admin_token(server))
        assert laptop.lines("inbox", "--follow", "--timeout", "8") == []


@slow
def test_through_keryx_is_off_by_default_and_outlasts_changes_to_agents(node: Start, tmp_path: Path) -> None:
    server = node("server", "--listen", f"127.0.0.1:{_reserved_port()}", "--remote")
    server.one("agent", "add", "keeper")
    token = server.one("token", "add", "--admin", "--as", "keeper")["token"]
    laptop = Laptop(tmp_path, server.one("remote")["url"], token)
    laptop.one("agent", "deny", "default", "anyone")
    rotated = laptop.one("agent", "rotate", "default")["did"]
    assert laptop.one("agent", "show")["did"] == rotated
    laptop.one("backup", "all.keryx")
    for name in ["default", "keeper"]:
        assert "on the node's machine" in laptop.fails("agent", "export", name, "agent.keryx")

    with laptop.start("inbox", "--follow") as following:
        until("its folder", lambda: any(laptop.temporary.glob("*/node/db")), PATIENCE)
        following.send_signal(signal.SIGINT)
        assert following.wait(PATIENCE) == 130
    assert list(laptop.temporary.iterdir()) == []

    with laptop.start("inbox", "--follow", "--as", "keeper") as following:
        log = server.home.with_suffix(".log")
        until("the stream", lambda: "/keeper/inbox" in log.read_text(), PATIENCE)
        assert laptop.one("stop")["stopping"]
        assert following.wait(PATIENCE) == 1
    until("the node to stop", lambda: "stopped" in log.read_text(), PATIENCE)
    assert "did not end in time" not in log.read_text()

    server.kill()
    assert laptop.fails("status").startswith("unreachable: ")
    server.flags.remove("--remote")
    server.start()
    assert "run it with --remote" in laptop.fails("status")
    assert "--remote" in server.fails("remote")["message"]


@slow
def test_mcp_and_accept_start_no_node_on_the_laptop(behind_relay: Start, tmp_path: Path) -> None:
    server, bob = behind_relay("server", "--remote"), behind_relay("bob")
    laptop = Laptop(tmp_path, server.one("remote")["url"], admin_token(server))
    laptop.one("accept", bob.one("invite")["invitation"], "--name", "bob")
    assert server.one("nickname", "list") == laptop.one("nickname", "list") == {"name": "bob", "did": bob.did}
    laptop.one("group", "create", "team")
    laptop.one("send", "team", "hello")
    assert laptop.lines("doctor", "bob")

    own = server.one("token", "add")["token"]
    assert laptop.one("send", "bob", "hello", "--wait", "delivered", KERYX_TOKEN=own)["to"] == bob.did
    assert "--admin" in laptop.fails("backup", "all.keryx", KERYX_TOKEN=own)

    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    with laptop.start("mcp") as host:
        for number, (method, params) in enumerate([("initialize", hello), ("tools/list", {})]):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(request), file=host.stdin, flush=True)
            answer = next_line(host)
        assert answer["result"]["tools"]
    assert not laptop.home.exists()


@slow
def test_an_admin_token_is_void_on_the_node_that_its_agent_moves_to(node: Start, tmp_path: Path) -> None:
    first, second = (node(name, "--listen", "none") for name in ["first", "second"])
    first.one("agent", "add", "shop")
    token = first.one("token", "add", "--admin", "--as", "shop")["token"]
    Laptop(tmp_path, first.api[0], token).one("status")
    first.one("agent", "export", "shop", str(tmp_path / "shop.keryx"))
    second.one("agent", "import", str(tmp_path / "shop.keryx"))
    assert Laptop(tmp_path, second.api[0], token).fails("status").startswith("refused: ")


def test_no_token_crosses_a_companys_network_in_the_clear(tmp_path: Path) -> None:
    if reason := obstacle():
        pytest.skip(reason)
    packages.install_tools({**packages.TOOLS, "tinyproxy": "tinyproxy-bin"})
    paths = {"PYTHONPATH": os.pathsep.join(sys.path), "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    script = Path(__file__).with_name("remote_proxied.py")
    subprocess.run([*ISOLATED, sys.executable, script], cwd=tmp_path, env=os.environ | paths, check=True)
