"""Slow and silent connections, and a flood of new identities. Others are still served.

Peers that go silent after libp2p's handshake are played in node/src/tests/crowds.rs.
"""

import resource
import selectors
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import httpx
import pytest
from capped import MIB
from harness import until
from network import PATIENCE

pytest_plugins = ["capped"]

# Linux has all of 127.0.0.0/8 on loopback, so the crowd can have another address than the honest.
ELSEWHERE = "127.0.0.2"


class Crowd:
    """Connections to a port of a node that the test started."""

    def __init__(self, stack):
        self.stack, self.open = stack, stack.enter_context(selectors.DefaultSelector())

    def connect(self, port, count, start=b""):
        for _ in range(count):
            one = self.stack.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE, (ELSEWHERE, 0)))
            with suppress(ConnectionError):
                one.sendall(start)
            self.open.register(one, selectors.EVENT_READ, bool(start))

    def remaining(self):
        """How many the node has not closed. Each that has begun to talk says one byte more."""
        for key, _ in self.open.select(0):
            with suppress(ConnectionError):
                if key.fileobj.recv(65536):
                    continue
            self.open.unregister(key.fileobj)
        for key in self.open.get_map().values():
            with suppress(ConnectionError):
                key.fileobj.send(b"a" * key.data)
        return len(self.open.get_map())


@pytest.fixture
def crowd():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    with ExitStack() as stack:
        yield Crowd(stack)


def test_connections_that_never_finish_a_handshake_keep_no_peer_out(capped, crowd):
    bob = capped("bob")
    tcp = next(address for address in bob.status()["addresses"] if "/tcp/" in address)
    port = int(tcp.split("/")[4])
    alice = capped("alice", "--join", tcp)
    alice.await_published(PATIENCE)
    # More than the 512 that may be in a handshake at once. The slow ones promise a line of 16,000 bytes.
    crowd.connect(port, 300)
    crowd.connect(port, 300, b"\x80\x7d")
    until("the excess to be closed", lambda: crowd.remaining() <= 512, PATIENCE, 0.05)

    # One more handshake gets its answer at the first try, though every place is taken.
    hello = b"\x13/multistream/1.0.0\n"
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as honest:
        honest.sendall(hello)
        assert honest.recv(len(hello), socket.MSG_WAITALL) == hello
    alice.restart()
    alice.send(bob.did, "hello")
    until("all to be closed", lambda: crowd.remaining() == 0, PATIENCE)


def test_slow_and_silent_clients_of_the_http_ports_keep_no_other_out(capped, crowd):
    bob = capped("bob", "--public", "127.0.0.1:0", "--metrics", "127.0.0.1:0")
    bob.one("agent", "add", "shop", "--allow", "anyone")
    status = bob.status()
    # More than the 256 that the ports for outsiders hold.
    for name in ("public", "metrics", "api"):
        crowd.connect(urlsplit(status[name]).port, 20, b"GET / HTTP/1.1\r\nSlow: ")
        crowd.connect(urlsplit(status[name]).port, 280)
    assert httpx.get(status["metrics"], timeout=PATIENCE).status_code == 200
    assert httpx.get(f"{status['public']}/.well-known/agent-descriptions", timeout=PATIENCE).status_code == 200
    bob.send(bob.did, "hello")
    until("all to be closed", lambda: crowd.remaining() == 0, PATIENCE)


def test_a_flood_of_new_identities_fills_only_the_quota_for_strangers(capped):
    bob = capped("bob")
    friend, flood = capped("friend", join=bob), capped("flood", join=bob)
    bob.one("agent", "allow", "default", friend.did)
    url, token = flood.api
    with httpx.Client(base_url=f"{url}/v1/", headers={"Authorization": f"Bearer {token}"}, timeout=PATIENCE) as api:

        def stranger(number):
            api.post("agents", json={"name": f"s{number}"}).raise_for_status()
            # With what its rows weigh, 128 of these fit in 64 MiB.
            mail = {"to": bob.did, "messages": [{"text": "x" * (MIB // 2 - 1024)}]}
            return api.post(f"agents/s{number}/outbox", json=mail).raise_for_status().json()["id"]

        def outcome(number):
            sent = api.get(f"agents/s{number}/outbox/{ids[number]}").raise_for_status().json()
            return sent["state"] == "delivered" and "delivered" or "full" in (sent.get("reason") or "") and "waits"

        with ThreadPoolExecutor(4) as pool:
            ids = list(pool.map(stranger, range(140)))
        outcomes = [until("an outcome", lambda n=number: outcome(n), PATIENCE, 0.1) for number in range(140)]
    assert (outcomes.count("delivered"), outcomes.count("waits")) == (128, 12)
    friend.send(bob.did, "x" * MIB)
