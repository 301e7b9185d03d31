"""Senders, mailbox hosts and recipients on loopback, and an account of each kill -9 among them."""

import json
import random
import secrets
import signal
import socket
import subprocess
import urllib.request
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness import Failure, end, require, until
from ledger import Ledger
from nodes import Json, Node

# Bounds every wait for something that must happen. A passing run never waits this long.
PATIENCE = 120
ROLES = ("sender", "mailbox", "recipient")
LONGEST_PADDING = 1200
ACKS_AT_ONCE = 1000

_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _free_ports(count: int) -> list[int]:
    """Below the range that the kernel hands out, so that nothing takes the port of a node that is down."""
    ports = []
    for port in random.sample(range(20_000, 32_000), 1000):
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            try:
                tcp.bind(("127.0.0.1", port))
                udp.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise Failure("loopback has no free ports")


def _api(node: Node, route: str, body: Json | None = None) -> list[Json]:
    """Asks the local API about the default agent. Starting a command would be too slow to time a kill."""
    url, token = ((node.home / name).read_text().strip() for name in ("api.url", "api.token"))
    request = urllib.request.Request(
        f"{url}/v1/agents/default/{route}",
        data=json.dumps(body).encode() if body else None,
        headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
    )
    try:
        with _NO_PROXY.open(request, timeout=PATIENCE) as response:
            lines = [json.loads(line) for line in response.read().splitlines()]
    except OSError as error:
        raise Failure(f"{node.name}: {route}: {error}") from error
    require(not lines or "error" not in lines[-1], f"{node.name}: {route}: {lines[-1:]}")
    return lines


class Burst:
    """One `send --lines --id`, which is run again in full if its node dies under it."""

    def __init__(self, sender: Node, recipient: Node, ledger: Ledger, paddings: list[str]) -> None:
        self.sender, self.size = sender, len(paddings)
        self._ledger, self._first = ledger, len(ledger.texts)
        key = f"{recipient.name}-{self._first}"
        self._command = [*sender.command, "send", recipient.did, "--lines", "--id", key]
        self._input, self._output = (sender.home.with_suffix(suffix) for suffix in (".lines", ".sent"))
        self._input.write_text("".join(f"{ledger.compose(padding)}\n" for padding in paddings))
        self._launch()

    def _launch(self) -> None:
        self._accepted = self._offset = 0
        with self._input.open("rb") as stdin, self._output.open("wb") as stdout:
            self._process = subprocess.Popen(
                self._command, stdin=stdin, stdout=stdout, start_new_session=True
            )

    def accepted(self) -> int:
        """Books what the command has reported as queued, and returns how much that is."""
        with self._output.open("rb") as output:
            output.seek(self._offset)
            *lines, _unfinished = output.read().split(b"\n")
        for line in lines:
            self._offset += len(line) + 1
            if "error" not in (sent := json.loads(line)):
                self._ledger.accept(self._first + self._accepted, sent["id"])
                self._accepted += 1
        return self._accepted

    def ended(self) -> bool:
        return self._process.poll() is not None

    def finish(self) -> None:
        until(f"a send on {self.sender.name} to end", self.ended, PATIENCE, every=0.01)
        require(self.accepted() == self.size, f"a send failed: {self._output.read_text()[-300:]}")

    def resend(self) -> None:
        self.abort()
        self.accepted()
        self._launch()

    def abort(self) -> None:
        end(self._process)


@dataclass
class Kill:
    role: str
    recipient: Node
    accepted: list[tuple[Ledger, int]]
    """How many messages had been reported as queued before it."""
    in_flight: int | None = None
    """How many of those the inbox lacked when it was next read. That can only be too low."""


class Cluster:
    """Two nodes in each role. Each sender and recipient has its mailboxes at both hosts."""

    def __init__(self, binary: Path, folder: Path, cleanup: ExitStack) -> None:
        self.kills: list[Kill] = []
        self._bursts: dict[Node, Burst] = {}
        self._roles: dict[Node, str] = {}
        ports, network = _free_ports(2 * len(ROLES)), f"chaos-{secrets.token_hex(4)}"
        cleanup.callback(self._end)

        def start(role: str, number: int, *flags: str) -> Node:
            flags += ("--listen", f"127.0.0.1:{ports.pop()}", "--network", network)
            node = Node(binary, folder / f"{role}-{number}", flags)
            self._roles[node] = role
            node.start()
            return node

        self.hosts = [start("mailbox", number, "--serve", "mailbox") for number in (1, 2)]
        addresses = [address for host in self.hosts for address in host.status()["addresses"]]
        mailboxes = [flag for address in addresses for flag in ("--mailbox", address)]
        self.senders = [start("sender", number, *mailboxes) for number in (1, 2)]
        self.recipients = [start("recipient", number, *mailboxes) for number in (1, 2)]
        for node in self.senders + self.recipients:
            node.await_published(PATIENCE)
        self.ledgers = {(sender.did, to.did): Ledger() for sender in self.senders for to in self.recipients}

    def _end(self) -> None:
        for burst in self._bursts.values():
            burst.abort()
        for node in self._roles:
            node.kill()

    def check_alive(self) -> None:
        for node in self._roles:
            node.check_alive()

    def ledger(self, sender: Node, recipient: Node) -> Ledger:
        return self.ledgers[sender.did, recipient.did]

    def burst(self, sender: Node, recipient: Node, size: int, rng: random.Random) -> Burst:
        """Starts sending. The sender's previous burst must have finished."""
        paddings = ["x" * rng.randrange(1, LONGEST_PADDING) for _ in range(size)]
        self._bursts[sender] = Burst(sender, recipient, self.ledger(sender, recipient), paddings)
        return self._bursts[sender]

    def kill(self, victim: Node, recipient: Node) -> None:
        """Kills a node, and counts what is in flight from it, through it or to it."""
        self.check_alive()
        role = self._roles[victim]
        ledgers = [
            self.ledger(sender, recipient) for sender in ([victim] if role == "sender" else self.senders)
        ]
        self.kills.append(Kill(role, recipient, [(ledger, len(ledger.ids)) for ledger in ledgers]))
        victim.kill()
        if recipient.running:
            self.harvest(recipient)

    def bring_back(self, recipient: Node) -> None:
        """Starts a recipient while all others are frozen, to read its inbox as it was left."""
        others = [node for node in self._roles if node is not recipient]
        for node in others:
            node.signal(signal.SIGSTOP)
        recipient.start()
        self.harvest(recipient)
        for node in others:
            node.signal(signal.SIGCONT)

    def harvest(self, recipient: Node) -> None:
        """Books and acknowledges what is in an inbox.

        No kill falls between the reading and the acknowledgement, so whatever shows twice is a duplicate.
        """
        messages = _api(recipient, "inbox")
        for message in messages:
            self.ledgers[message["from"], recipient.did].arrive(message)
        for kill in self.kills:
            if kill.recipient is recipient and kill.in_flight is None:
                kill.in_flight = sum(ledger.missing(accepted) for ledger, accepted in kill.accepted)
        for start in range(0, len(messages), ACKS_AT_ONCE):
            ids = [message["id"] for message in messages[start : start + ACKS_AT_ONCE]]
            _api(recipient, "inbox/ack", {"ids": ids})

    def await_stored(self, recipient: Node) -> None:
        def stored(sender: Node) -> bool:
            (last,) = _api(sender, f"outbox/{self.ledger(sender, recipient).ids[-1]}")
            require(last["state"] in ("stored", "delivered", "processed"), f"{sender.name} has {last}")
            return True

        until(
            f"mail for {recipient.name} to be stored", lambda: all(map(stored, self.senders)), PATIENCE, 0.05
        )

    def await_arrival(self, recipient: Node) -> None:
        def arrived() -> bool:
            self.harvest(recipient)
            for sender in self.senders:
                ledger = self.ledger(sender, recipient)
                missing = ledger.missing(len(ledger.ids))
                require(not missing, f"{missing} from {sender.name} are missing")
            return True

        until(f"mail to reach {recipient.name}", arrived, PATIENCE, every=0.1)
