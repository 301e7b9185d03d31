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

# Linux has all of 127.0.0.0/8 on loopback, so a crowd can come from several addresses.
ELSEWHERE = [f"127.0.0.{host}" for host in range(2, 7)]


class Crowd:
    """Connections to a port of a node that the test started."""

    def __init__(self, stack):
        self.stack, self.open = stack, stack.enter_context(selectors.DefaultSelector())

    def connect(self, port, count, start=b"", source=ELSEWHERE[0]):
        # Linux gives `bind` other ports than `connect`. A crowd that bound its own could take one that
        # another test's node is about to listen on again.
        bound = None if source == "127.0.0.1" else (source, 0)
        for _ in range(count):
            one = self.stack.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE, bound))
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
    status, (api, token) = bob.status(), bob.api
    slow_head = b"GET / HTTP/1.1\r\nSlow: "

    for url in (status["metrics"], f"{status['public']}/.well-known/agent-descriptions"):
        # Together more than the 256 of a port.
        for source in ELSEWHERE:
            crowd.connect(urlsplit(url).port, 10, slow_head, source)
            crowd.connect(urlsplit(url).port, 60, source=source)
        # The second shares its address with some of the crowd, as behind a proxy.
        for source in ("127.0.0.1", ELSEWHERE[-1]):
            with httpx.Client(transport=httpx.HTTPTransport(local_address=source)) as honest:
                assert honest.get(url, timeout=PATIENCE).status_code == 200
    until("the excess to be closed", lambda: crowd.remaining() <= 2 * 256, PATIENCE, 0.05)

    bearer, port = {"Authorization": f"Bearer {token}"}, urlsplit(api).port
    inbox = f"{api}/v1/agents/default/inbox?follow=true"
    with httpx.stream("GET", inbox, headers=bearer, timeout=PATIENCE) as following:
        # More than the 4,096 of the local API. Its oldest connection is in use, and so stays.
        crowd.connect(port, 4096, source="127.0.0.1")
        slow_body = f"POST /v1/agents HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nAuthorization: Bearer {token}\r\n"
        crowd.connect(port, 10, f"{slow_body}Content-Length: 100000\r\n\r\n".encode(), "127.0.0.1")
        crowd.connect(port, 10, slow_head, "127.0.0.1")
        bob.send(bob.did, "hello")
        assert any("hello" in line for line in following.iter_lines())
    until("all to be closed", lambda: crowd.remaining() == 0, 2 * PATIENCE)


def test_one_address_may_fill_an_idle_port_and_still_keeps_no_other_out(capped, crowd):
    url = capped("bob", "--public", "127.0.0.1:0").status()["public"] + "/.well-known/agent-descriptions"
    with httpx.Client(transport=httpx.HTTPTransport(local_address=ELSEWHERE[1]), timeout=PATIENCE) as other:
        crowd.connect(urlsplit(url).port, 250)
        # Connections are accepted in order, so the answer shows that the node has seen the crowd.
        assert other.get(url).status_code == 200
        assert crowd.remaining() == 250

        crowd.connect(urlsplit(url).port, 100)
        until("the excess to be closed", lambda: crowd.remaining() <= 255, PATIENCE, 0.05)
        assert other.get(url).status_code == 200
    assert httpx.get(url, timeout=PATIENCE).status_code == 200


def test_a_flood_of_new_identities_fills_only_the_quota_for_strangers(capped):
    bob = capped("bob")
    friend, flood = capped("friend", join=bob), capped("flood", join=bob)
    bob.one("agent", "allow", "default", friend.did)
    url, token = flood.api
    with httpx.Client(
        base_url=f"{url}/v1/", headers={"Authorization": f"Bearer {token}"}, timeout=PATIENCE
    ) as api:

        def stranger(number):
            api.post("agents", json={"name": f"s{number}"}).raise_for_status()
            # With what its rows weigh, 128 of these fit in 64 MiB.
            mail = {"to": bob.did, "messages": [{"text": "x" * (MIB // 2 - 1024)}]}
            return api.post(f"agents/s{number}/outbox", json=mail).raise_for_status().json()["id"]

        def outcome(number):
            sent = api.get(f"agents/s{number}/outbox/{ids[number]}").raise_for_status().json()
            if "limits.stranger_bytes" in (sent.get("reason") or ""):
                return "waits"
            return "delivered" if sent["state"] == "delivered" else None

        with ThreadPoolExecutor(4) as pool:
            ids = list(pool.map(stranger, range(140)))
        outcomes = [until("an outcome", lambda n=number: outcome(n), PATIENCE, 0.1) for number in range(140)]
    assert (outcomes.count("delivered"), outcomes.count("waits")) == (128, 12)
    friend.send(bob.did, "x" * MIB)
