"""Nodes on a private internet, and what the NAT proof asks of them."""

import json
import os
import secrets
import select
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import packages
from company import Companies
from harness import end, require, run, until
from netns import PORT, Internet, Kind, Machine
from nodes import Json, Node

# Bounds every wait for something that must happen. A passing run never waits this long.
PATIENCE = 60

SKILLS = """
[[skill]]
name = "echo"
description = "Returns the request"
command = ["cat"]
"""

UPNP = """
ext_ifname=wan
listening_ip=lan
http_port=5000
enable_natpmp=no
secure_mode=yes
uuid=00000000-0000-4000-8000-000000000001
upnp_table_name=filter
upnp_nat_table_name=filter
upnp_forward_chain=upnp
upnp_nat_chain=upnp_in
upnp_nat_postrouting_chain=upnp_out
"""


class Peer(Node):
    """A node on a machine, with an agent that echoes calls from anyone."""

    def __init__(self, binary: Path, home: Path, machine: Machine, flags: tuple[str, ...]) -> None:
        super().__init__(binary, home, flags, machine.space.enter)
        self.machine = machine
        self.echo = ""

    def public_addresses(self) -> list[str]:
        """Those in its status at which the internet sees its machine."""
        return [address for address in self.status()["addresses"] if f"/{self.machine.address}/" in address]

    def join_flags(self, transport: str = "udp") -> tuple[str, str]:
        """Names one of its addresses, as an operator would: the QUIC one (`udp`) is listed first."""
        addresses = until(f"{self.name} to list its public address", self.public_addresses, PATIENCE)
        return "--join", next(address for address in addresses if f"/{transport}/{PORT}/" in address)

    def expect(self, reachability: str, relay: bool) -> None:
        """Waits until its status says this, with its host as its mailbox and its agents published."""

        def holds() -> bool:
            status = self.status()
            hosts = [(host["connected"], host["relay"], host["mailbox"]) for host in status["hosts"]]
            require(
                status["reachability"] == reachability and hosts == [(True, relay, True)],
                f"it is {status['reachability']}, with the hosts {status['hosts']}",
            )
            return all(agent["published"] for agent in status["agents"])

        until(f"{self.name} to be {reachability} and published, with relay={relay}", holds, PATIENCE)

    def call(self, other: "Peer", seconds: int = 30) -> str:
        """Makes one call, which must succeed, and returns its path."""
        request = {"nonce": secrets.token_hex(8)}
        reply = self.one("--timeout", str(seconds), "call", other.echo, "echo", json.dumps(request))
        require(reply["result"] == request, f"{other.name} answered {request} with {reply}")
        return str(reply["path"])

    def send(self, other: "Peer", state: str) -> Json:
        return self.one("--timeout", str(PATIENCE), "send", other.did, f"from {self.name}", "--wait", state)

    def received(self, sent: Json) -> Json | None:
        return next((message for message in self.lines("inbox") if message["id"] == sent["id"]), None)

    def await_call(self, other: "Peer") -> float:
        """Calls until one succeeds, and returns how long that took."""
        started = time.monotonic()
        until(f"{self.name} to reach {other.name}", lambda: self.call(other, 10), PATIENCE, every=1)
        return time.monotonic() - started

    def await_direct(self, other: "Peer") -> None:
        until(f"{self.name} to go direct to {other.name}", lambda: self.call(other) == "direct", PATIENCE, 1)


def talk(first: Peer, second: Peer) -> None:
    """A call and a message in each direction, each of which must succeed at the first try."""
    for one, other in ((first, second), (second, first)):
        one.call(other)
        sent = one.send(other, "delivered")
        require(other.received(sent), f"{other.name} lacks a message that {one.name} says is delivered")


class World:
    """One scenario's own internet. `cleanup` ends its processes and removes its namespaces."""

    def __init__(self, binary: Path, folder: Path, cleanup: ExitStack) -> None:
        self.internet = Internet(cleanup)
        self.peers: list[Peer] = []
        self.binary, self._folder, self._cleanup = binary, folder, cleanup
        self._skills = folder / "skills.toml"
        folder.mkdir()
        self._skills.write_text(SKILLS)

    def start(self, name: str, where: Kind | Machine, *flags: str) -> Peer:
        machine = self.internet.machine(where) if isinstance(where, Kind) else where
        peer = Peer(self.binary, self._folder / name, machine, flags)
        self.peers.append(peer)
        self._cleanup.callback(peer.kill)
        peer.start()
        peer.echo = peer.one("agent", "add", "echo", "--allow", "anyone", "--skills", str(self._skills))[
            "did"
        ]
        return peer

    def host(self, where: Kind | Machine = Kind.PUBLIC, *flags: str) -> Peer:
        return self.start("host", where, "--serve", "relay,mailbox", *flags)

    def join(self, host: Peer, transport: str = "udp", /, **kinds: Kind) -> list[Peer]:
        """Starts a node of each kind with only `--join`, and checks what each finds out about itself."""
        peers = [
            self.start(name, kind, *host.join_flags("tcp" if kind is Kind.NO_UDP else transport))
            for name, kind in kinds.items()
        ]
        for peer, kind in zip(peers, kinds.values(), strict=True):
            peer.expect("public" if kind is Kind.PUBLIC else "behind_nat", relay=kind is not Kind.PUBLIC)
        return peers

    def testnet(self, *flags: str) -> Json:
        """Runs `keryx testnet up` on a machine of its own, and returns what that prints."""
        machine = self.internet.machine(Kind.PUBLIC)
        command = [str(self.binary), "--json", "testnet", "up", "--nodes", "4", "--listen", machine.address]
        process = subprocess.Popen(
            [*machine.space.enter, *command, *flags],
            stdout=subprocess.PIPE,
            env=os.environ | {"TMPDIR": str(self._folder)},
            start_new_session=True,
        )
        self._cleanup.callback(end, process)
        assert process.stdout
        require(select.select([process.stdout], [], [], PATIENCE)[0], "the testnet did not become ready")
        ready: Json = json.loads(process.stdout.readline() or "{}")
        require("join" in ready, f"the testnet said {ready}")
        return ready

    def scenario(self, name: str) -> Json:
        """Runs a shipped scenario, whose expectations must hold, and returns its figures."""
        file = Path(__file__).resolve().parents[2] / f"testnet/scenarios/{name}.toml"
        summary = run([str(self.binary), "--json", "testnet", "run", str(file)], cwd=self._folder)
        figures: Json = json.loads(summary)["points"][0]["figures"]
        return figures

    def companies(self, host: Machine) -> Companies:
        """Networks that reach the host on this machine only through their proxies."""
        return Companies(self.internet, host, self._folder, self._cleanup)

    def serve_upnp(self, machine: Machine) -> None:
        """Runs miniupnpd on the machine's router."""
        assert machine.router
        enter, settings = machine.router.enter, self._folder / "miniupnpd.conf"
        settings.write_text(UPNP)
        with settings.with_suffix(".log").open("wb") as log:
            daemon = subprocess.Popen(
                [
                    *enter,
                    packages.miniupnpd(),
                    "-d",
                    "-4",
                    "-f",
                    settings,
                    "-P",
                    settings.with_suffix(".pid"),
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._cleanup.callback(end, daemon)
        until("miniupnpd to listen", lambda: run([*enter, "ss", "-Hlun", "sport = 1900"]), PATIENCE)
