#!/usr/bin/env python3
"""Proves that nodes reach each other through real NATs, built from network namespaces and nftables."""

import argparse
import itertools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import netns
import packages
from company import HOST_NAME
from harness import Failure, pause, require, run, until, workspace
from netns import PORT, Kind
from world import PATIENCE, Peer, World, talk

# The pairs that must go direct, in either order. The table in docs/reachability.md says the same.
DIRECT = [
    *({Kind.PUBLIC, kind} for kind in Kind),
    {Kind.PRESERVING},
    {Kind.PRESERVING, Kind.NO_UDP},
    {Kind.NO_UDP},
]
# How long a pair that should stay on the relay is watched.
WATCH = 15
# Scenarios mostly wait, so a few at once cost little.
AT_ONCE = 4


def final_path(first: Peer, second: Peer, seconds: float) -> str:
    """Watches a pair until it is direct both ways, or the time is up."""
    deadline = time.monotonic() + seconds
    while True:
        paths = {first.call(second), second.call(first)}
        if paths == {"direct"} or time.monotonic() > deadline:
            return "/".join(sorted(paths))
        pause(3)


def matrix(world: World, transport: str) -> str:
    """Each kind against each. The two nodes of a pair are never behind the same router."""
    kinds = {f"{side}-{kind.name.lower()}": kind for side in "ab" for kind in Kind}
    peers = world.join(world.host(), transport, **kinds)
    rows, columns = (dict(zip(Kind, side, strict=True)) for side in (peers[: len(Kind)], peers[len(Kind) :]))
    expected = {pair: "direct" if set(pair) in DIRECT else "relay" for pair in itertools.product(Kind, Kind)}

    def measure(pair: tuple[Kind, Kind]) -> str:
        first, second = rows[pair[0]], columns[pair[1]]
        talk(first, second)
        return final_path(first, second, PATIENCE if expected[pair] == "direct" else WATCH)

    with ThreadPoolExecutor(len(expected)) as pool:
        paths = dict(zip(expected, pool.map(measure, expected), strict=True))
    cells = [["first caller", *(kind.value for kind in Kind)]]
    cells += [[row.value, *(paths[row, column] for column in Kind)] for row in Kind]
    table = "".join("\n    " + "".join(f"{cell:<21}" for cell in line).rstrip() for line in cells)
    wrong = [
        f"{row.value} to {column.value} should be {path}"
        for (row, column), path in expected.items()
        if paths[row, column] != path
    ]
    require(not wrong, "; ".join(wrong) + table)
    return f"all {len(paths)} pairs call and send both ways{table}"


def matrix_by_quic(world: World) -> str:
    return matrix(world, "udp")


def matrix_by_tcp(world: World) -> str:
    return matrix(world, "tcp")


def relay_restart(world: World) -> str:
    host = world.host()
    alice, bob = world.join(host, alice=Kind.RANDOM, bob=Kind.NO_UDP)
    talk(alice, bob)
    host.kill()
    for peer in (alice, bob):
        await_no_relay(peer)
    host.start()
    started = time.monotonic()
    for peer in (alice, bob):
        peer.expect("behind_nat", relay=True)
    took = time.monotonic() - started
    require(alice.call(bob) == "relay", "the call did not use the relay")
    talk(alice, bob)
    return f"both reserved again {took:.0f} s after the relay came back"


def await_no_relay(peer: Peer) -> None:
    until(f"{peer.name} to miss its relay", lambda: not peer.status()["hosts"][0]["relay"], PATIENCE)


def move(world: World, kind: Kind) -> tuple[Peer, Peer, str]:
    """The mover stays silent, so that it has to notice by itself. TCP is the slower to notice."""
    mover, caller = world.join(world.host(), "tcp", mover=kind, caller=Kind.RANDOM)
    talk(caller, mover)
    world.internet.renumber(mover.machine)
    took = caller.await_call(mover)
    talk(caller, mover)
    return mover, caller, f"callable again after {took:.0f} s"


def router_address_change(world: World) -> str:
    mover, _, report = move(world, Kind.PRESERVING)
    mover.expect("behind_nat", relay=True)
    return report


def node_address_change(world: World) -> str:
    mover, caller, report = move(world, Kind.PUBLIC)
    caller.await_direct(mover)

    def only_new_addresses() -> bool:
        listed = mover.status()["addresses"]
        public = [address for address in listed if f"/{netns.PUBLIC}." in address]
        require(public and public == mover.public_addresses(), f"it lists {listed}")
        return True

    until("the mover to list its new address and not its old one", only_new_addresses, PATIENCE)
    return report


def mdns(world: World) -> str:
    machine = world.internet.machine(Kind.PRESERVING)
    quiet = world.start("quiet", world.internet.neighbour(machine))
    alice = world.start("alice", machine, "--mdns")
    bob = world.start("bob", world.internet.neighbour(machine), "--mdns")
    for peer in (alice, bob):
        peer.await_published(PATIENCE)
    talk(alice, bob)
    require(quiet.status()["peers"] == 0, "a node without --mdns was found")
    return "two nodes on a LAN talk with no --join, and one without the flag stays alone"


def upnp(world: World) -> str:
    host = world.host()
    machine = world.internet.machine(Kind.PRESERVING, netns.UNRESERVED)
    world.serve_upnp(machine)
    home = world.start("home", machine, "--upnp", *host.join_flags())
    (caller,) = world.join(host, caller=Kind.RANDOM)
    until("both forwarded ports to be listed", lambda: len(home.public_addresses()) == 2, PATIENCE)
    until("home to be public", lambda: home.status()["reachability"] == "public", PATIENCE)
    home.await_published(PATIENCE)
    talk(caller, home)
    caller.await_direct(home)
    return "the router forwards both ports, and a random-port NAT goes direct"


def announce(world: World) -> str:
    """The host's own interface has a private address, and no peer could have told it another."""
    machine = world.internet.forwarded(every_port=True)
    host = world.host(machine, "--announce", f"{machine.address}:{PORT}")
    alice, bob = world.join(host, alice=Kind.RANDOM, bob=Kind.RANDOM)
    until("the host to be public", lambda: host.status()["reachability"] == "public", PATIENCE)
    talk(alice, host)
    talk(alice, bob)
    require((alice.call(host), alice.call(bob)) == ("direct", "relay"), "a call took another path")
    return "a host behind one-to-one NAT is public, and relays"


def ipv6(world: World) -> str:
    join = world.host(world.internet.machine_v6(firewall=False)).join_flags()
    server = world.start("server", world.internet.machine_v6(firewall=False), *join)
    alice, bob = (
        world.start(name, world.internet.machine_v6(firewall=True), *join) for name in ("alice", "bob")
    )
    server.expect("public", relay=False)
    for peer in (alice, bob):
        peer.expect("behind_nat", relay=True)
    for other in (server, bob):
        talk(other, alice)
        other.await_direct(alice)
    return "with no IPv4, a public node and two behind firewalls go direct"


def two_friends(world: World) -> str:
    machine = world.internet.forwarded(every_port=False)
    desktop = world.host(machine, "--announce", f"{machine.address}:{PORT}")
    laptop, visitor = world.join(desktop, laptop=Kind.RANDOM, visitor=Kind.RANDOM)
    talk(desktop, laptop)
    require(visitor.call(laptop) == "relay", "the visitor's call did not use the relay")

    laptop.stop()
    from_desktop, from_visitor = desktop.send(laptop, "stored"), visitor.send(laptop, "stored")
    # The desktop may beat its own mailbox to the laptop. The visitor, once gone, cannot.
    visitor.stop()
    laptop.start()
    message = until("the laptop to collect its mail", lambda: laptop.received(from_visitor), PATIENCE)
    require(message["path"] == "mailbox", f"the message came by {message['path']}")
    until("the desktop's message", lambda: laptop.received(from_desktop), PATIENCE)
    return "a desktop with a forwarded port is a laptop's mailbox and relay"


def dead_bootstrap(world: World) -> str:
    host = world.host()
    alice, bob, carol = world.join(host, alice=Kind.PUBLIC, bob=Kind.PUBLIC, carol=Kind.RANDOM)
    pairs = ((alice, bob), (carol, alice))
    for pair in pairs:
        talk(*pair)
    alice.await_direct(carol)
    host.kill()
    for pair in pairs:
        talk(*pair)
    # No connection and no cache survives this: only what each has on disk.
    for peer in (alice, bob, carol):
        peer.stop()
    for peer in (alice, bob, carol):
        peer.start()
    for pair in pairs:
        talk(*pair)
    return "known peers talk with the host dead, also after they all restart"


def doctor(world: World) -> str:
    def failures(peer: Peer, *other: str) -> str:
        return str([line for line in peer.lines("doctor", *other, code=1) if line["verdict"] == "failed"])

    alone = failures(world.start("alone", Kind.PRESERVING))
    require("behind NATs" in alone and "--serve relay,mailbox" in alone, f"with no peer it says {alone}")
    join = world.start("directory", Kind.PUBLIC).join_flags()
    alice, bob = (world.start(name, Kind.RANDOM, *join) for name in ("alice", "bob"))
    until("a NAT to be noticed", lambda: "it is behind a NAT" in failures(alice), PATIENCE, every=1)
    until("both NATs to be named", lambda: "neither its node nor" in failures(alice, bob.echo), PATIENCE)
    return "two nodes behind NATs with no relay are told so, and what to do"


def only_a_proxy(world: World) -> str:
    """Of all the nodes, only the first host has a WebSocket."""
    machine = world.internet.machine(Kind.PUBLIC)
    companies = world.companies(machine)
    host = world.host(machine, *companies.host_flags)
    other_host = world.start("other-host", Kind.PUBLIC, "--serve", "relay,mailbox", *host.join_flags())
    public, carol = world.join(other_host, public=Kind.PUBLIC, carol=Kind.RANDOM)
    # It is given no WebSocket address, and so must try port 443 by itself.
    by_name = f"/dns/{HOST_NAME}/tcp/{PORT}/p2p/{host.peer_id}"
    ann = world.start("ann", companies.machine(), "--join", by_name, "--remote")
    ann.expect("behind_nat", relay=True)
    bob = world.start("bob", companies.machine())
    bob.one("accept", ann.one("invite")["invitation"])
    bob.expect("behind_nat", relay=True)
    for other in (bob, public, carol):
        talk(ann, other)
    require(ann.call(carol) == "relay", "the call did not use the other host's relay")
    require(carol.echo in str(ann.lines("find", "echo")), "a search missed an agent of the other host")
    require(ann.echo in str(carol.lines("find", "echo")), "a search missed the agent behind the proxy")

    url, token = ann.one("remote")["url"], ann.one("token", "add", "--admin")["token"]
    laptop = [*bob.machine.space.enter, f"KERYX_URL={url}", f"KERYX_TOKEN={token}", str(world.binary)]
    require(ann.peer_id in run([*laptop, "status"]), "a laptop behind a proxy does not reach its server")

    verdicts = {line["check"]: line["verdict"] for line in ann.lines("doctor")}
    found = [verdicts.get(check) for check in ("udp", "tcp", "websocket", "proxy")]
    require(found == ["warning", "warning", "ok", "ok"], f"its doctor says {verdicts}")

    for sender, recipient in ((ann, carol), (carol, ann)):
        recipient.stop()
        sent = sender.send(recipient, "stored")
        sender.stop()
        recipient.start()
        until(f"{recipient.name} to collect its mail", partial(recipient.received, sent), PATIENCE)
        sender.start()
        sender.expect("behind_nat", relay=True)
    return "behind a proxy that allows only port 443, nodes use the DHT, and any host's relay and mailbox"


def direct_before_websocket(world: World) -> str:
    machine = world.internet.machine(Kind.PUBLIC)
    websocket = f"/ip4/{machine.address}/tcp/80/ws"
    host = world.host(machine, "--listen", f"{machine.address}:{PORT}", "--listen", websocket)
    join = ["--join", f"{websocket}/p2p/{host.peer_id}", *host.join_flags("tcp")]
    ann = world.start("ann", Kind.NO_UDP, *join)
    ann.expect("behind_nat", relay=True)
    verdicts = {line["check"]: line["verdict"] for line in ann.lines("doctor")}
    found = [verdicts.get(check) for check in ("udp", "tcp", "websocket")]
    require(found == ["warning", "ok", "ok"], f"its doctor says {verdicts}")
    sockets = run([*ann.machine.space.enter, "ss", "-Htn", "state", "established", "dst", machine.address])
    require(f"{machine.address}:{PORT}" in sockets, f"it has the connections {sockets}")
    require(f"{machine.address}:80" not in sockets, f"it has the connections {sockets}")
    bob = world.start("bob", Kind.RANDOM, *join)
    bob.expect("behind_nat", relay=True)
    require("udp" not in [line["check"] for line in bob.lines("doctor")], "an open way is said to be blocked")
    return "a node that can use TCP leaves the WebSocket alone, and is told that UDP is blocked"


def two_testnets(world: World) -> str:
    first = world.testnet()
    second = world.testnet("--join", first["join"])
    visitor = world.start("visitor", Kind.RANDOM, "--join", second["join"])
    visitor.await_published(PATIENCE)
    for testnet in (first, second):
        require(visitor.one("call", testnet["echo"], "echo", "7")["result"] == 7, "a wrong echo")
    until("both testnets in one table", lambda: visitor.status()["routing_peers"] >= 8, PATIENCE)
    return "testnets on two machines are one network, which a node behind a NAT joins"


def testnet_behind_nats(world: World) -> str:
    relayed = world.scenario("nat")["call.relayed"]["mean"]
    return f"a scenario's own namespaces carry every call, {relayed:.0%} of them by relay"


Scenario = Callable[[World], str]
# The slowest come first.
SCENARIOS: list[Scenario] = [
    only_a_proxy,
    matrix_by_quic,
    matrix_by_tcp,
    router_address_change,
    node_address_change,
    relay_restart,
    upnp,
    announce,
    ipv6,
    two_friends,
    dead_bootstrap,
    doctor,
    direct_before_websocket,
    testnet_behind_nats,
    two_testnets,
    mdns,
]


def play(scenario: Scenario, binary: Path, folder: Path) -> tuple[bool, str]:
    started = time.monotonic()
    try:
        with ExitStack() as cleanup:
            world = World(binary, folder / scenario.__name__, cleanup)
            passed, report = True, scenario(world)
            for peer in world.peers:
                peer.check_alive()
    except Failure as failure:
        passed, report = False, str(failure)
    took = time.monotonic() - started
    return passed, f"{'ok' if passed else 'FAILED'} {scenario.__name__} ({took:.0f} s): {report}"


def main() -> None:
    names = [scenario.__name__ for scenario in SCENARIOS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the keryx binary")
    parser.add_argument("--only", action="append", choices=names, help="run this scenario; may be repeated")
    options = parser.parse_args()
    if reason := netns.obstacle():
        print(f"nat: skipped, because {reason}")
        return
    if not options.binary.is_file():
        parser.error(f"there is no binary at {options.binary}")
    chosen = [scenario for scenario in SCENARIOS if scenario.__name__ in (options.only or names)]
    with workspace("nat") as folder, ThreadPoolExecutor(AT_ONCE) as pool:
        packages.install_tools({**packages.TOOLS, "tinyproxy": "tinyproxy-bin"})
        plays = [pool.submit(play, scenario, options.binary.resolve(), folder) for scenario in chosen]
        failed = 0
        for done in as_completed(plays):
            passed, report = done.result()
            failed += not passed
            print(report, flush=True)
        print(f"nat: {len(chosen) - failed} passed, {failed} failed", flush=True)
        require(not failed, f"{failed} of {len(chosen)} scenarios")


if __name__ == "__main__":
    main()
