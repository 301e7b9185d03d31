"""Nodes that meet by WebSocket, for test_proxy.py, in the network of proxied.py.

`python tunnelled.py FOLDER CHECK` runs inside its namespaces. `make nat` has the networks with no other way out.
"""

import json
import os
import re
import shutil
import ssl
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from socket import create_connection

import packages
import pytest
from harness import run, until
from nodes import Json, Node
from proxied import PASSWORD, PATIENCE, PRIVATE, PROXY, PROXY_SOURCE, PUBLIC, asked, output, set_up, start
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

TLS = ["--tls-cert", "chain.pem", "--tls-key", "key.pem"]
SERVE = ["--serve", "relay,mailbox"]
GREETING = b"\x13/multistream/1.0.0\n\x07/noise\n"
FORGED = "192.0.2.66"
# The first server is the one in docs/hosting.md. The others are a stranger, who sends a header of their own.
NGINX = """
daemon off; master_process off; user root; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    proxy_http_version 1.1;
    server {
        listen 8443 ssl; ssl_certificate chain.pem; ssl_certificate_key key.pem;
        location /keryx {
            proxy_pass http://127.0.0.1:5380;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection upgrade;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        }
    }
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection upgrade;
    proxy_set_header X-Forwarded-For FORGED;
    server { listen 8001; location / { proxy_bind PUBLIC; proxy_pass https://PUBLIC:8443/keryx; } }
    server { listen 8002; location / { proxy_bind PRIVATE; proxy_pass http://127.0.0.1:5380; } }
}
"""


def listening(name: str, *flags: str) -> Node:
    node = Node(
        Path(str(shutil.which("keryx"))), Path(name).absolute(), flags, ["env", "KERYX_LOG=keryx=debug"]
    )
    node.start()
    return node


def on_wss(name: str, host: str, port: int, *flags: str) -> Node:
    listen = f"/ip4/0.0.0.0/tcp/{port}/wss"
    return listening(name, "--listen", listen, "--announce", f"/dns/{host}/tcp/{port}/wss", *TLS, *flags)


def address_of(node: Node) -> str:
    [address] = [address for address in node.status()["addresses"] if "ws" in address.rpartition("/p2p/")[0]]
    return str(address)


def add_echo(node: Node) -> str:
    Path("skills.toml").write_text('[[skill]]\nname = "echo"\ndescription = "Echoes"\ncommand = ["cat"]\n')
    did = node.one("agent", "add", "echo", "--allow", "anyone", "--skills", "skills.toml")["did"]
    node.await_published(PATIENCE)
    return str(did)


def await_host(node: Node) -> None:
    def is_served() -> bool:
        status = node.status()
        [host] = status["hosts"]
        return bool(host["relay"] and host["mailbox"] and status["agents"][0]["published"])

    until(f"{node.name} to have a relay and a mailbox, and be published", is_served, PATIENCE)


def findings(node: Node) -> dict[str, Json]:
    return {line["check"]: line for line in map(json.loads, output(node, "doctor").splitlines())}


def websocket_through_the_proxy() -> None:
    host = on_wss("host", "far.example", 8443, *SERVE)
    ann = start("ann", "--join", address_of(host), HTTPS_PROXY=PROXY)
    await_host(ann)
    assert set(asked()) == {"CONNECT far.example:8443"}
    echo = add_echo(ann)

    bob = start("bob", HTTPS_PROXY=PROXY.replace("s3cret-", "s3cret%2D"))
    bob.one("accept", ann.one("invite")["invitation"])
    text = "0123456789" * 10_000
    reply = bob.one("call", echo, "echo", json.dumps(text))
    assert (reply["result"], reply["path"]) == (text, "relay")

    # The proxy would resolve both of these names to a private address.
    join = ["--join", f"/ip4/{PUBLIC}/tcp/8443/tls/sni/far.example/ws/p2p/{host.peer_id}"]
    turncoat = add_echo(on_wss("turncoat", "turncoat.example", 8444, *join))
    assert bob.one("call", turncoat, "echo", "1")["path"] == "direct"
    assert f"CONNECT {PUBLIC}:8444" in asked()
    inside = add_echo(on_wss("inside", "inside.example", 8445, *join))
    [refusal] = bob.lines("--timeout", "2", "call", inside, "echo", "1", code=1)
    assert refusal["error"]["code"] in {"unreachable", "timeout"}
    assert set(asked()) == {"CONNECT far.example:8443", f"CONNECT {PUBLIC}:8444"}
    arrival = f"connected peer={bob.peer_id} address=/ip4/"
    assert arrival in Path("turncoat.log").read_text()
    assert arrival not in Path("inside.log").read_text()


def what_blocks_a_websocket() -> None:
    host = on_wss("host", "far.example", 8443, *SERVE)
    address = address_of(host)
    certify("other", "far.example")
    cases = {
        "wants other credentials": (address, {"HTTPS_PROXY": PROXY.replace("ann", "bob")}),
        "refuses far.example:8444": (address.replace("8443", "8444"), {}),
        "a CA that this machine does not trust": (address, {"SSL_CERT_FILE": "other-chain.pem"}),
        "is for another name": (address.replace("/dns/far.example", f"/ip4/{PUBLIC}"), {}),
        "does not speak WebSocket": (address.replace("8443", "443"), {}),
    }
    for number, (cause, (join, variables)) in enumerate(cases.items()):
        node = start(f"node{number}", "--join", join, **({"HTTPS_PROXY": PROXY} | variables))
        found = findings(node)
        assert cause in found["websocket"]["detail"], found
        assert cause in found["host"]["detail"], found
        node.stop()
        assert PASSWORD not in Path(f"node{number}.log").read_text()

    for name in ("key.pem", "chain.pem"):
        Path(f"other-{name}").replace(name)
    renewed = ssl.get_server_certificate((PUBLIC, 8443))
    assert renewed.split() == Path("chain.pem").read_text().split()


def certify(prefix: str, name: str) -> None:
    command = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={prefix}
        -addext subjectAltName=DNS:{name} -keyout {prefix}-key.pem -out {prefix}-chain.pem"""
    run(command.split())


def another_websocket_client() -> None:
    """libp2p's handshake begins however its bytes are cut up, and what it never sends closes the connection."""
    host = listening("host", "--listen", "/ip4/127.0.0.1/tcp/5380/ws")
    with connect("ws://127.0.0.1:5380/any/path", proxy=None) as socket:
        assert socket.ping().wait(PATIENCE)
        socket.send(b"")
        socket.send([GREETING[:3], GREETING[3:9]])
        socket.send(GREETING[9:])
        answer = b""
        while len(answer) < len(GREETING):
            answer += bytes(socket.recv(PATIENCE, decode=False))
        assert answer == GREETING
    for message in (GREETING.decode(), GREETING + bytes(2 << 20)):
        with connect("ws://127.0.0.1:5380", proxy=None) as socket, pytest.raises(ConnectionClosed):
            socket.send(message)
            socket.recv(PATIENCE)
    host.check_alive()


def behind_nginx() -> None:
    address = "/dns/shop.example/tcp/8443/wss/http-path/keryx"
    flags = ["--listen", "/ip4/127.0.0.1/tcp/5380/ws", "--announce", address, "--reverse-proxy", "127.0.0.1"]
    host = listening("host", *flags, *SERVE)
    assert host.status()["addresses"] == [f"{address}/p2p/{host.peer_id}"]
    settings = NGINX.replace("FORGED", FORGED).replace("PUBLIC", PUBLIC).replace("PRIVATE", PRIVATE)
    Path("nginx.conf").write_text(settings)
    subprocess.Popen([packages.nginx(), "-p", Path.cwd(), "-c", "nginx.conf", "-e", "nginx.log"])
    until("nginx to listen", lambda: ":8002" in run(["ss", "-Hltn"]), PATIENCE)

    def seen_at(node: Node) -> set[str]:
        await_host(node)
        return set(re.findall(rf"peer={node.peer_id} address=/ip4/([\d.]+)/", Path("host.log").read_text()))

    ann = start("ann", "--join", address_of(host), HTTPS_PROXY=PROXY)
    assert seen_at(ann) == {PROXY_SOURCE}
    bob = start("bob", "--join", f"/ip4/127.0.0.1/tcp/8001/ws/p2p/{host.peer_id}")
    assert seen_at(bob) == {PUBLIC}
    assert bob.one("call", add_echo(ann), "echo", "1")["path"] == "relay"
    around = start("around", "--join", f"/ip4/127.0.0.1/tcp/8002/ws/p2p/{host.peer_id}")
    assert PRIVATE in seen_at(around)
    assert FORGED not in Path("host.log").read_text()
    astray = start("astray", "--join", address_of(host).replace("/keryx", "/other"))
    until("the status to be named", lambda: "404 Not Found" in str(astray.status()["hosts"]), PATIENCE)


def a_company_at_one_address() -> None:
    """Every node gets a connection, a reservation, a mailbox and a place in the DHT, also when all come at once."""
    size = int(os.environ.get("KERYX_CROWD", "200"))
    host = on_wss("host", "far.example", 8443, *SERVE)
    join = ["--join", address_of(host)]
    with ThreadPoolExecutor(4) as pool, ExitStack() as silent:
        # More than the host has room for in handshakes.
        for _ in range(600):
            silent.enter_context(create_connection((PUBLIC, 8443), source_address=(PROXY_SOURCE, 0)))
        nodes = list(pool.map(lambda number: start(f"node{number}", *join, HTTPS_PROXY=PROXY), range(size)))
        list(pool.map(await_host, nodes))
        host.kill()
        host.start()
        list(pool.map(await_host, nodes))
        senders, recipients = nodes[::2], nodes[1::2]

        def send(state: str) -> list[Json]:
            return list(
                pool.map(
                    lambda one, to: one.one("send", to.did, "Hello", "--wait", state), senders, recipients
                )
            )

        assert {sent["path"] for sent in send("delivered")} <= {"relay", "mailbox"}
        list(pool.map(Node.kill, recipients))
        assert {sent["state"] for sent in send("stored")} == {"stored"}
    assert set(re.findall(r" connected .*address=/ip4/([\d.]+)/", Path("host.log").read_text())) == {
        PROXY_SOURCE
    }


CHECKS: list[Callable[[], None]] = [
    websocket_through_the_proxy,
    what_blocks_a_websocket,
    another_websocket_client,
    behind_nginx,
    a_company_at_one_address,
]

if __name__ == "__main__":
    os.chdir(sys.argv[1])
    set_up()
    {check.__name__: check for check in CHECKS}[sys.argv[2]]()
