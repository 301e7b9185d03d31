"""A small internet made of network namespaces.

Every link is created inside a namespace and ends in another, so no packet can leave, and the
machine's own network is never touched.
"""

import os
import secrets
import shutil
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum

from harness import Failure, pause, run

# Documentation ranges, which Keryx counts as public.
PUBLIC = "198.51.100"
PUBLIC_V6 = "2001:db8"
# Both ends of UPnP refuse every reserved range, so its router needs an ordinary address.
UNRESERVED = "11.0.0"
PORT = 5379


class Kind(Enum):
    """What stands between a machine and the internet."""

    PUBLIC = "public"
    PRESERVING = "port-preserving NAT"
    RANDOM = "random-port NAT"
    NO_UDP = "UDP blocked"


class Namespace:
    def __init__(self, cleanup: ExitStack) -> None:
        pause(0)
        self.name = f"keryx-{os.getpid()}-{secrets.token_hex(4)}"
        self.enter = ["ip", "netns", "exec", self.name]
        run(["ip", "netns", "add", self.name])
        cleanup.callback(run, ["ip", "netns", "delete", self.name])
        # Duplicate address detection would keep each new link unusable for a second or two.
        self.sysctl("ipv6/conf/default/accept_dad", 0)
        self.ip("link set lo up")

    def ip(self, *commands: str) -> None:
        run(["ip", "-netns", self.name, "-batch", "-"], "\n".join(commands) + "\n")

    def nft(self, rules: str) -> None:
        run([*self.enter, "nft", "-f", "-"], rules)

    def sysctl(self, key: str, value: int) -> None:
        run([*self.enter, "tee", f"/proc/sys/net/{key}"], str(value))


class Switch(Namespace):
    """A namespace that forwards, with the bridge `lan` for others to plug into."""

    def __init__(self, cleanup: ExitStack) -> None:
        super().__init__(cleanup)
        self._ports = 0
        self.sysctl("ipv4/ip_forward", 1)
        self.sysctl("ipv6/conf/all/forwarding", 1)
        # A bridge otherwise changes its hardware address as ports are added.
        self.ip(
            f"link add lan address 02:00:00:{secrets.token_bytes(3).hex(':')} type bridge mcast_snooping 0",
            "link set lan up",
        )

    def plug(self, guest: Namespace, address: str) -> None:
        """Gives `guest` the link `wan`, with `address`."""
        self._ports += 1
        port = f"port{self._ports}"
        self.ip(
            f"link add {port} type veth peer name wan netns {guest.name}", f"link set {port} master lan up"
        )
        guest.ip("link set wan up")
        _configure(guest, address)


def _subnet(address: str) -> tuple[str, int]:
    """The gateway and the prefix length that go with an address."""
    return (
        (f"{address.rpartition(':')[0]}:1", 64) if ":" in address else (f"{address.rpartition('.')[0]}.1", 24)
    )


def _configure(guest: Namespace, address: str) -> None:
    gateway, length = _subnet(address)
    guest.ip(f"address add {address}/{length} dev wan", f"route replace default via {gateway}")


@dataclass
class Machine:
    space: Namespace
    address: str
    """Where the internet sees it."""
    router: Switch | None = None
    inside: str = ""
    """Its address behind the router."""


# Answers pass; anything else from outside is dropped in silence, as by a home router. The chains
# named `upnp` are miniupnpd's.
FIREWALL = """
table inet filter {
    chain upnp {}
    chain upnp_in {}
    chain upnp_out {}
    chain input {
        type filter hook input priority filter
        icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
        iifname "wan" drop
    }
    chain forward {
        type filter hook forward priority filter; policy drop
        ct state established,related accept
        ct status dnat accept
        iifname "lan" accept
        jump upnp
    }
    chain prerouting { type nat hook prerouting priority dstnat; jump upnp_in; }
    chain postrouting { type nat hook postrouting priority srcnat; jump upnp_out; }
}
"""
MASQUERADE = 'add rule inet filter postrouting oifname "wan" masquerade'
RULES = {
    Kind.PRESERVING: MASQUERADE,
    Kind.RANDOM: f"{MASQUERADE} fully-random",
    Kind.NO_UDP: f"{MASQUERADE}\ninsert rule inet filter forward meta l4proto udp drop",
}
# Only a program on the router itself, such as a proxy, gets out.
WALL = """
insert rule inet filter forward drop
insert rule inet filter input ct state established,related accept
"""


class Internet:
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._last = 1
        self._core = Switch(cleanup)
        self._core.ip(
            f"address add {PUBLIC}.1/24 dev lan",
            f"address add {UNRESERVED}.1/24 dev lan",
            f"address add {PUBLIC_V6}::1/64 dev lan",
            # A packet for somebody's private address vanishes, without an error to hurry the dialler.
            "route add blackhole 0.0.0.0/0",
            "route add blackhole ::/0",
        )

    def _number(self) -> int:
        self._last += 1
        return self._last

    def _public(self, address: str) -> Machine:
        space = Namespace(self._cleanup)
        self._core.plug(space, address)
        return Machine(space, address)

    def _routed(self, outside: str, inside: str, rules: str) -> Machine:
        router, space = Switch(self._cleanup), Namespace(self._cleanup)
        gateway, length = _subnet(inside)
        router.nft(f"{FIREWALL}{rules}\n")
        router.ip(f"address add {gateway}/{length} dev lan")
        self._core.plug(router, outside)
        router.plug(space, inside)
        return Machine(space, outside, router, inside)

    def machine(self, kind: Kind, network: str = PUBLIC) -> Machine:
        """A machine with an IPv4 address, and a router of its own unless it is public."""
        number = self._number()
        if kind is Kind.PUBLIC:
            return self._public(f"{network}.{number}")
        return self._routed(f"{network}.{number}", f"192.168.{number}.2", RULES[kind])

    def machine_v6(self, firewall: bool) -> Machine:
        """A machine with only IPv6. Its router, if it has one, filters and does not translate."""
        number = self._number()
        outside = f"{PUBLIC_V6}::{number}"
        if not firewall:
            return self._public(outside)
        self._core.ip(f"route add {PUBLIC_V6}:{number}::/64 via {outside}")
        machine = self._routed(outside, f"{PUBLIC_V6}:{number}::2", "")
        machine.address = machine.inside
        return machine

    def walled_in(self) -> Machine:
        """A machine whose router forwards nothing, DNS included."""
        number = self._number()
        return self._routed(f"{PUBLIC}.{number}", f"192.168.{number}.2", WALL)

    def neighbour(self, machine: Machine) -> Machine:
        """Another machine behind the same router."""
        assert machine.router
        space, inside = Namespace(self._cleanup), f"{machine.inside.rpartition('.')[0]}.{self._number()}"
        machine.router.plug(space, inside)
        return Machine(space, machine.address, machine.router, inside)

    def forwarded(self, every_port: bool) -> Machine:
        """A machine behind NAT that gets Keryx's port from outside, or all ports: one-to-one NAT."""
        machine = self.machine(Kind.PRESERVING)
        assert machine.router
        ports = "" if every_port else f"meta l4proto {{ tcp, udp }} th dport {PORT}"
        machine.router.nft(
            f'add rule inet filter prerouting iifname "wan" {ports} dnat ip to {machine.inside}\n'
        )
        return machine

    def renumber(self, machine: Machine) -> None:
        """Replaces the public address: the router's if there is one, or else the machine's own."""
        edge = machine.router or machine.space
        edge.ip(f"address delete {machine.address}/24 dev wan")
        machine.address = f"{PUBLIC}.{self._number()}"
        _configure(edge, machine.address)


def obstacle() -> str | None:
    """Why no namespace can be made here, if none can."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "it needs root on Linux"
    if not shutil.which("unshare"):
        return "it needs `unshare`, from util-linux"
    try:
        run(["unshare", "--net", "--mount", "true"])
    except Failure as failure:
        return f"network namespaces are unavailable ({failure})"
    return None
