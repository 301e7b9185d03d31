#!/usr/bin/env python3
"""Proves that no message is lost, duplicated or reordered while real nodes die by kill -9.

The seed fixes every choice that this script makes. It cannot fix the timing of the processes.
"""

import argparse
import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from cluster import PATIENCE, ROLES, Burst, Cluster
from harness import Failure, pause, require, until, workspace
from ledger import Faults, audit, check_audit
from nodes import Node

# A kill counts only with this many messages accepted by a sender and not yet in the inbox.
IN_FLIGHT = 100
# Fewer messages than this for each kill would seldom leave that many in flight.
FEWEST = 4 * IN_FLIGHT
# A kill comes up to this many seconds after its cue, to fall on different steps of the work.
JITTER = 0.005
# About how long a returning recipient takes to reach its hosts and start collecting.
COLLECTING = 0.04
MAILBOX_SHARE = 0.2


class Episode:
    """Both senders send `size` messages in all to one recipient, while something dies."""

    def __init__(self, cluster: Cluster, seed: float, size: int) -> None:
        self.cluster, self.rng, self.size = cluster, random.Random(seed), size
        self.recipient = self.rng.choice(cluster.recipients)
        self.senders = self.rng.sample(cluster.senders, 2)
        self.hosts = self.rng.sample(cluster.hosts, 2)

    def send(self, size: int) -> list[Burst]:
        """The first sender has the larger part, as it is the one to be killed."""
        sizes = (size - size // 4, size // 4)
        return [
            self.cluster.burst(sender, self.recipient, size, self.rng)
            for sender, size in zip(self.senders, sizes, strict=True)
        ]

    def kill(self, victim: Node) -> None:
        self.cluster.kill(victim, self.recipient)

    def kill_amid(self, bursts: list[Burst], victim: Node) -> None:
        """Delivery keeps up with sending, so the recipient is held until a backlog has formed."""
        burst = bursts[0]
        cue = self.rng.randint(burst.size // 2, burst.size)
        self.recipient.signal(signal.SIGSTOP)
        until("a send to get going", lambda: burst.accepted() >= cue or burst.ended(), PATIENCE, 0.001)
        for each in bursts:
            each.accepted()
        self.recipient.signal(signal.SIGCONT)
        pause(self.rng.uniform(0, JITTER))
        self.kill(victim)

    def finish(self, bursts: list[Burst]) -> None:
        for burst in bursts:
            burst.finish()

    def calm(self) -> None:
        self.finish(self.send(self.size))

    def sender_dies(self) -> None:
        bursts = self.send(self.size)
        self.kill_amid(bursts, self.senders[0])
        self.senders[0].start()
        bursts[0].resend()
        self.finish(bursts)

    def recipient_dies(self) -> None:
        bursts = self.send(self.size)
        self.kill_amid(bursts, self.recipient)
        self.cluster.bring_back(self.recipient)
        self.finish(bursts)

    def all_die_in_turn(self) -> None:
        """The recipient dies and stays away, a host dies amid deposits, and a sender is gone at the end."""
        bursts = self.send(self.size // 2)
        self.kill_amid(bursts, self.recipient)
        self.finish(bursts)
        self.cluster.await_stored(self.recipient)
        bursts = self.send(self.size - self.size // 2)
        self.kill_amid(bursts, self.hosts[0])
        self.hosts[0].start()
        self.finish(bursts)
        self.cluster.await_stored(self.recipient)
        self.kill(self.senders[0])
        self.cluster.bring_back(self.recipient)
        self.cluster.await_arrival(self.recipient)
        self.senders[0].start()

    def leave_mail(self) -> None:
        """Ends with the mail at the hosts, and the recipient and both senders away."""
        self.recipient.stop()
        self.finish(self.send(self.size))
        self.cluster.await_stored(self.recipient)
        for sender in self.senders:
            sender.stop()

    def collect_mail(self) -> None:
        self.cluster.await_arrival(self.recipient)
        for sender in self.senders:
            sender.start()

    def both_hosts_die(self) -> None:
        """Only the hosts' disks can supply the mail."""
        self.leave_mail()
        for host in self.hosts:
            self.kill(host)
        for host in self.hosts:
            host.start()
        self.cluster.bring_back(self.recipient)
        self.collect_mail()

    def collection_breaks(self) -> None:
        """The recipient or a host dies as the mail is being collected."""
        self.leave_mail()
        self.cluster.bring_back(self.recipient)
        pause(self.rng.uniform(0, COLLECTING))
        victim = self.rng.choice([self.recipient, self.hosts[0]])
        self.kill(victim)
        if victim is self.recipient:
            self.cluster.bring_back(victim)
        else:
            victim.start()
        self.collect_mail()


Plot = Callable[[Episode], None]
# With the number of kills in each.
PLOTS: list[tuple[Plot, int]] = [
    (Episode.sender_dies, 1),
    (Episode.recipient_dies, 1),
    (Episode.both_hosts_die, 2),
    (Episode.collection_breaks, 1),
]


def plots(rng: random.Random) -> Iterator[tuple[Plot, int]]:
    """Each round opens with the same two, so that a short run has every role and both paths too."""
    while True:
        yield Episode.all_die_in_turn, 3
        yield Episode.sender_dies, 1
        yield from rng.sample(PLOTS, len(PLOTS))


def counted(cluster: Cluster) -> Counter[str]:
    return Counter(kill.role for kill in cluster.kills if (kill.in_flight or 0) >= IN_FLIGHT)


def sent(cluster: Cluster) -> int:
    return sum(len(ledger.texts) for ledger in cluster.ledgers.values())


def play(cluster: Cluster, plot: Plot, seed: float, size: int) -> None:
    started, earlier = time.monotonic(), len(cluster.kills)
    episode = Episode(cluster, seed, size)
    try:
        plot(episode)
        cluster.await_arrival(episode.recipient)
    except Failure as failure:
        cluster.check_alive()
        raise Failure(f"in {plot.__name__}: {failure}") from None
    kills = ", ".join(f"{kill.role} ({kill.in_flight} in flight)" for kill in cluster.kills[earlier:])
    print(
        f"{sent(cluster):>7} sent, {time.monotonic() - started:4.1f} s, {plot.__name__}: {kills or 'no kill'}",
        flush=True,
    )


def wreak(cluster: Cluster, rng: random.Random, messages: int, kills: int) -> None:
    """Spreads the messages over the kills. It sends more if too many kills did not count."""
    each = max(1, kills // 5)
    for plot, planned in plots(rng):
        done = counted(cluster)
        left = max(kills - done.total(), sum(max(0, each - done[role]) for role in ROLES))
        if left == 0:
            break
        require(len(cluster.kills) < 3 * kills + 20, f"too few kills had {IN_FLIGHT} messages in flight")
        share = (messages - sent(cluster)) * planned // max(left, planned)
        play(cluster, plot, rng.random(), max(share, FEWEST * planned))
    if (rest := messages - sent(cluster)) > 0:
        play(cluster, Episode.calm, rng.random(), rest)


def await_receipts(cluster: Cluster, sender: Node) -> None:
    """Its outbox must hold exactly what it accepted, all of it delivered."""
    ids = sorted(each for to in cluster.recipients for each in cluster.ledger(sender, to).ids)

    def settled() -> bool:
        outbox = sender.lines("outbox")
        require(sorted(entry["id"] for entry in outbox) == ids, f"it lists {len(outbox)} for {len(ids)} sent")
        # Acknowledging a message takes it one state further.
        open_ = [entry for entry in outbox if entry["state"] not in ("delivered", "processed")]
        require(not open_, f"{len(open_)} are not, such as {open_[:1]}")
        return True

    until(f"the outbox of {sender.name} to be delivered", settled, PATIENCE, every=1)


def summarise(cluster: Cluster) -> tuple[Faults, Counter[str]]:
    ledgers, done = list(cluster.ledgers.values()), counted(cluster)
    faults = audit(ledgers)
    paths = Counter(message["path"] for ledger in ledgers for message in ledger.arrived)
    print(f"messages: {sent(cluster)} sent; {faults}")
    print("paths: " + ", ".join(f"{count} {path}" for path, count in sorted(paths.items())))
    print(
        f"kills: {done.total()} with at least {IN_FLIGHT} messages in flight",
        f"({', '.join(f'{done[role]} {role}' for role in ROLES)}), and {len(cluster.kills) - done.total()} more",
        flush=True,
    )
    return faults, paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the keryx binary")
    parser.add_argument("--messages", type=int, default=100_000, metavar="N", help="at least this many")
    parser.add_argument("--kills", type=int, default=100, metavar="K", help="at least this many that count")
    parser.add_argument(
        "--seed", type=int, default=random.randrange(2**32), metavar="S", help="random by default"
    )
    options = parser.parse_args()
    if not options.binary.is_file():
        parser.error(f"there is no binary at {options.binary}")
    if options.messages < 1 or options.kills < 1:
        parser.error("--messages and --kills must be positive")
    print(f"chaos: seed {options.seed}", flush=True)
    started, rng = time.monotonic(), random.Random(options.seed)
    with workspace("chaos") as folder, ExitStack() as cleanup:
        check_audit()
        cluster = Cluster(options.binary.resolve(), folder, cleanup)
        try:
            wreak(cluster, rng, options.messages, options.kills)
            for sender in cluster.senders:
                await_receipts(cluster, sender)
            # A duplicate could have come after the last message.
            for recipient in cluster.recipients:
                cluster.harvest(recipient)
            cluster.check_alive()
        finally:
            faults, paths = summarise(cluster)
        require(faults == Faults(), str(faults))
        require(paths["mailbox"] >= MAILBOX_SHARE * paths.total(), "too little went by mailbox to prove much")
    print(f"chaos: passed in {time.monotonic() - started:.0f} s, with every outbox entry delivered")


if __name__ == "__main__":
    main()
