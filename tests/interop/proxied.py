"""A company's network, for test_proxy.py: tinyproxy, a web server and name servers, in namespaces of their own.

`python proxied.py FOLDER CHECK` runs inside them. Every address here is on that namespace's loopback device.
"""

import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from harness import run, until
from nodes import Node

PATIENCE = 60
PUBLIC = "192.0.2.10"
PRIVATE = "10.0.0.5"
# The web server knows the proxy's connections by this source.
PROXY_SOURCE = "192.0.2.99"
PASSWORD = "s3cret-word"
PROXY = f"http://ann:{PASSWORD}@127.0.0.1:3128"
NODES_NAMES = {"shop.example": PUBLIC, "turncoat.example": PUBLIC, "inside.example": PRIVATE}
PROXYS_NAMES = NODES_NAMES | {"turncoat.example": PRIVATE, "far.example": PUBLIC, "hidden.example": PRIVATE}


@dataclass
class Seen:
    host: str
    path: str
    address: str
    is_proxied: bool
    headers: dict[str, str]


seen: list[Seen] = []


class Site(BaseHTTPRequestHandler):
    """Notes each request. It has a REST service, and nothing else."""

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        address = self.connection.getsockname()[0]
        seen.append(
            Seen(headers["host"], self.path, address, self.client_address[0] == PROXY_SOURCE, headers)
        )
        operation = {"operationId": "stock", "responses": {"200": {"description": "The stock"}}}
        document = {
            "openapi": "3.1.0",
            "info": {"title": "Shop", "version": "1"},
            "paths": {"/stock": {"get": operation}},
        }
        answer = {"/openapi.json": document, "/stock": {"apples": 7}}.get(self.path)
        body = json.dumps(answer).encode()
        self.send_response(200 if answer else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        self.do_GET()

    def log_message(self, *_: Any) -> None:
        pass


def hosts_file(path: str, names: dict[str, str]) -> str:
    Path(path).write_text("127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in names.items()))
    return path


def set_up() -> None:
    """All that it starts ends with the namespace's first process, which this is."""
    assert os.getpid() == 1, "it must run in namespaces of its own"
    run(["ip", "link", "set", "lo", "up"])
    for address in (PUBLIC, PRIVATE, PROXY_SOURCE):
        run(["ip", "address", "add", f"{address}/32", "dev", "lo"])
    Path("nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
    Path("resolv.conf").write_text("nameserver 127.0.0.53\n")
    for name in (hosts_file("hosts", NODES_NAMES), "nsswitch.conf", "resolv.conf"):
        run(["mount", "--bind", name, f"/etc/{name}"])
    if Path("/var/run/nscd").is_dir():
        run(["mount", "-t", "tmpfs", "none", "/var/run/nscd"])

    names = ",".join(f"DNS:{name}" for name in PROXYS_NAMES)
    certify = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=company
        -addext subjectAltName={names} -addext basicConstraints=CA:FALSE -keyout key.pem -out chain.pem"""
    run(certify.split())
    os.environ.pop("SSL_CERT_DIR", None)
    os.environ["SSL_CERT_FILE"] = str(Path("chain.pem").absolute())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("chain.pem", "key.pem")
    for port in (80, 443):
        server = ThreadingHTTPServer(("0.0.0.0", port), Site)
        if port == 443:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()

    Path("tinyproxy.conf").write_text(
        f"Port 3128\nListen 127.0.0.1\nBind {PROXY_SOURCE}\nBasicAuth ann {PASSWORD}\n"
        f'LogFile "{Path("proxy.log").absolute()}"\nLogLevel Connect\nTimeout 60\nMaxClients 2000\n'
    )
    start = f"mount --bind {hosts_file('proxy-hosts', PROXYS_NAMES)} /etc/hosts && exec tinyproxy -d -c tinyproxy.conf"
    subprocess.Popen(["unshare", "--mount", "sh", "-c", start])
    until("tinyproxy to listen", lambda: ":3128" in run(["ss", "-Hltn"]), PATIENCE)


def asked() -> list[str]:
    """Each method and target in the proxy's log."""
    return re.findall(r"Request \(file descriptor \d+\): (\S+ \S+)", Path("proxy.log").read_text())


def start(name: str, *flags: str, **variables: str) -> Node:
    """Its commands have the variables too."""
    enter = ["env", *(f"{variable}={value}" for variable, value in variables.items())]
    node = Node(Path(str(shutil.which("keryx"))), Path(name).absolute(), ["--listen", "none", *flags], enter)
    node.start()
    return node


def output(node: Node, *arguments: str) -> str:
    """What a command prints, whether or not it fails."""
    done = subprocess.run([*node.command, *arguments], capture_output=True, text=True, check=False)
    assert PASSWORD not in done.stdout + done.stderr
    return done.stdout + done.stderr


def fetch(node: Node, host: str) -> tuple[str, list[Seen]]:
    """Has it fetch on a stranger's word. Returns what it says, and what the web server saw of that."""
    before = len(seen)
    return output(node, "resolve", f"did:web:{host}"), seen[before:]


def proxy_finding(node: Node) -> dict[str, str]:
    findings = [json.loads(line) for line in output(node, "doctor").splitlines()]
    [finding] = [finding for finding in findings if finding["check"] == "proxy"]
    return dict(finding)


def every_client() -> None:
    model = ["--model-url", "https://far.example/model", "--model", "m"]
    ann = start("ann", "--proxy", PROXY, *model, KERYX_LOG="debug")
    shop = ann.one(
        "agent", "add", "shop", "--openapi", "https://far.example/openapi.json", "--allow", "anyone"
    )
    assert "apples" in str(ann.one("call", shop["did"], "stock", "{}"))
    for kind in ("mcp", "a2a", "anp"):
        output(ann, "agent", "add", kind, f"--{kind}", f"https://far.example/{kind}")
    agora = ann.one("agent", "add", "agora", "--agora", "http://far.example/agora", "--allow", "anyone")
    output(ann, "ask", agora["did"], "Hello")
    hook = ann.one("agent", "add", "hook", "--on-message", "http://far.example/hook", "--allow", "anyone")
    ann.one("send", hook["did"], "Hello")
    until("the hook's request", lambda: any(one.path == "/hook" for one in seen), PATIENCE)
    assert proxy_finding(ann)["verdict"] == "ok"
    (ann.home / "keryx.toml").write_text(f'proxy = "{PROXY}"')
    output(ann, "agent", "add", "wiki", "--mcp", "https://far.example/login", "--login")

    reached = {one.path.split("/")[1] for one in seen}
    assert reached >= {"model", "openapi.json", "stock", "mcp", "a2a", "anp", "agora", "hook", "login"}, (
        reached
    )
    for one in seen:
        assert one.is_proxied, one
        assert one.headers["user-agent"].startswith("keryx/"), one
        assert "proxy-authorization" not in one.headers, one

    ann.one("agent", "add", "local", "--openapi", "http://localhost/openapi.json")
    assert (seen[-1].host, seen[-1].is_proxied) == ("localhost", False)
    output(ann, "status")
    ann.stop()
    for path in (Path("ann.log"), Path("ann.out")):
        assert PASSWORD not in path.read_text(), path
    assert (ann.home / "run.json").stat().st_mode & 0o077 == 0


def the_guard() -> None:
    bob = start("bob", https_proxy=PROXY)
    for host in ("shop.example", "turncoat.example"):
        said, [request] = fetch(bob, host)
        assert "404" in said, said
        assert (request.host, request.address, request.is_proxied) == (host, PUBLIC, True)
        assert asked()[-1] == f"CONNECT {PUBLIC}:443"
    before = asked()
    for host in ("inside.example", "hidden.example", "far.example", "localhost"):
        said, requests = fetch(bob, host)
        assert "--fetch-from" in said, said
        assert not requests
    assert asked() == before

    flags = ["--proxy-resolves", "--fetch-from", "inside.example"]
    trusting = start("trusting", *flags, ALL_PROXY=PROXY, NO_PROXY="shop.example,inside.example")
    _, [request] = fetch(trusting, "far.example")
    assert request.is_proxied
    assert asked()[-1] == "CONNECT far.example:443"
    before = asked()
    for host in ("shop.example", "inside.example"):
        _, [request] = fetch(trusting, host)
        assert not request.is_proxied
    assert "--fetch-from" in fetch(trusting, "wiki.internal")[0]
    assert asked() == before


def a_proxy_that_fails() -> None:
    for name, url, cause in [
        ("wrong", f"http://bob:{PASSWORD}@127.0.0.1:3128", "credentials"),
        ("down", f"http://ann:{PASSWORD}@127.0.0.1:3129", "cannot be reached"),
        ("socks", f"socks5://ann:{PASSWORD}@127.0.0.1:3128", "SOCKS"),
    ]:
        node = start(name, HTTPS_PROXY=url)
        finding = proxy_finding(node)
        assert finding["verdict"] == "failed", finding
        assert cause in finding["detail"], finding
        said, requests = fetch(node, "shop.example")
        assert cause in said, said
        assert not requests


def name_server(address: str, answer: str | None) -> None:
    """It gives every name one IPv4 address, or knows none."""
    server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    server.bind((address, 53))

    def serve() -> None:
        while True:
            query, client = server.recvfrom(512)
            question = query[12 : query.index(0, 12) + 5]
            has_record = answer is not None and question.endswith(b"\0\1\0\1")
            head = query[:2] + bytes([0x81, 0x80 if answer else 0x83, 0, 1, 0, has_record, 0, 0, 0, 0])
            record = b"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4" + socket.inet_aton(str(answer)) if has_record else b""
            with suppress(OSError):
                server.sendto(head + question + record, client)

    threading.Thread(target=serve, daemon=True).start()


def a_new_resolver() -> None:
    name_server("127.0.0.53", None)
    name_server("127.0.0.54", PUBLIC)
    host = Node(Path(str(shutil.which("keryx"))), Path("host").absolute(), ["--listen", f"{PUBLIC}:5379"])
    host.start()
    laptop = start("laptop", "--join", f"/dns4/host.example/tcp/5379/p2p/{host.peer_id}")
    until("the dial to fail", lambda: "does not resolve" in str(laptop.status()["hosts"]), PATIENCE)
    add = ["agent", "add", "shop", "--openapi", "https://far.example/openapi.json"]
    laptop.lines(*add, code=1)
    assert not fetch(laptop, "hidden.example")[1]

    Path("resolv.conf").write_text("# Another network\nnameserver 127.0.0.54\n")
    laptop.one(*add)
    until("the fetch to arrive", lambda: fetch(laptop, "hidden.example")[1], PATIENCE)
    until("the dial to succeed", lambda: laptop.status()["hosts"][0]["connected"], PATIENCE)


CHECKS: list[Callable[[], None]] = [every_client, the_guard, a_proxy_that_fails, a_new_resolver]

if __name__ == "__main__":
    os.chdir(sys.argv[1])
    set_up()
    {check.__name__: check for check in CHECKS}[sys.argv[2]]()
