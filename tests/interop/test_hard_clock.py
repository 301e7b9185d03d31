"""A node's wall clock jumps, by libfaketime. Its monotonic clock, and other nodes' clocks, are left alone."""

import re
import shutil

import httpx
import packages
import pytest
from harness import until
from network import PATIENCE

HOUR, DAY = 3600, 86400
JUMPS = {
    "a day on": DAY,
    "40 hours on": 40 * HOUR,
    "a year on": 365 * DAY,
    "a day back": -DAY,
    "a year back": -365 * DAY,
}
jumps = pytest.mark.parametrize("jump", JUMPS.values(), ids=JUMPS)
long_jumps = pytest.mark.parametrize("jump", [365 * DAY, -365 * DAY], ids=["a year on", "a year back"])


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path / "offset")


class Clock:
    def __init__(self, file):
        self.file = file
        self.set(0)
        self.enter = [
            "env",
            f"LD_PRELOAD={packages.libfaketime()}",
            f"FAKETIME_TIMESTAMP_FILE={file}",
            "FAKETIME_NO_CACHE=1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
            "NO_FAKE_STAT=1",
        ]

    def set(self, seconds):
        new = self.file.with_suffix(".new")
        new.write_text(f"{seconds:+d}\n")
        new.replace(self.file)

    def move(self, node, seconds):
        """Returns once the node has looked at its clock, which it does just before it runs its timers."""
        news = "the clock has jumped" if seconds else "the clock is back"
        before = node.log.count(news)
        self.set(seconds)
        until(f"{node.name} to say that {news}", lambda: node.log.count(news) > before, PATIENCE, 0.05)


def describe(node, words):
    """Has the node sign and publish a record and listings, by whatever its clock says."""
    node.one("agent", "update", "default", "--description", words)


@jumps
def test_a_node_keeps_its_mail_and_keys_and_is_found_again(capped, clock, jump):
    host = capped("host", "--serve", "relay,mailbox")
    bob = capped("bob", "--relay", host.address, join=host, enter=clock.enter)
    alice, away = capped("alice", join=host), capped("away", join=host)
    away.stop()
    bob.one("agent", "allow", "default", "anyone")
    alice.send(bob.did, "before")
    bob.send(away.did, "waiting", "stored")
    # Sealed to the key that it had before the jump.
    bob.stop()
    alice.send(bob.did, "by mailbox", "stored")
    host.keep_ports()
    host.stop()
    alice.stop()
    bob.start()
    clock.move(bob, jump)
    host.start()
    describe(bob, "tides wrong")
    until("the host", lambda: bob.status()["hosts"][0]["connected"], PATIENCE, 0.05)
    if abs(jump) == DAY:
        bob.await_published(PATIENCE)
    clock.move(bob, 0)

    describe(bob, "tides right")
    bob.await_published(PATIENCE)
    newcomer = capped("newcomer", join=host)
    assert newcomer.one("find", "tides")["description"] == "tides right"
    until("the mailbox to be emptied", lambda: len(bob.texts()) > 1, PATIENCE, 0.05)
    newcomer.send(bob.did, "after")
    assert bob.texts() == ["before", "by mailbox", "after"]
    assert bob.states() == ["stored"]


@long_jumps
def test_a_mailbox_keeps_what_it_had_and_what_it_takes_meanwhile(capped, clock, jump):
    host = capped("host", "--serve", "mailbox", enter=clock.enter)
    alice, bob = capped("alice", join=host), capped("bob", join=host)
    bob.stop()
    alice.send(bob.did, "before", "stored")
    clock.move(host, jump)
    alice.send(bob.did, "meanwhile", "stored")
    # Or it would deposit again what was lost.
    alice.stop()
    clock.move(host, 0)
    bob.start()
    until("the mail", lambda: bob.texts() == ["before", "meanwhile"], PATIENCE, 0.05)


def test_a_recipient_whose_clock_is_a_year_on_throws_no_mail_away_as_expired(capped, clock):
    host = capped("host", "--serve", "mailbox")
    alice, bob = capped("alice", join=host), capped("bob", join=host, enter=clock.enter)
    # This one has a channel open from before the jump; the other's offers are out of date, so it uses the mailbox.
    host.send(bob.did, "before")
    clock.move(bob, 365 * DAY)
    host.send(bob.did, "live")
    alice.send(bob.did, "by mailbox", "stored")
    until("the mail", lambda: bob.texts() == ["before", "live", "by mailbox"], PATIENCE, 0.05)


def test_a_message_taken_while_the_clock_is_a_year_back_is_not_taken_again(capped, clock, tmp_path):
    bob = capped("bob", enter=clock.enter)
    alice = capped("alice", join=bob)
    # Both know each other's record, and have no stream yet.
    alice.one("resolve", bob.did)
    bob.keep_ports()
    bob.stop()
    sent = alice.send(bob.did, "once", "queued")
    alice.stop()
    unreceipted = shutil.copytree(alice.home, tmp_path / "unreceipted")
    bob.start()

    def deliver():
        alice.start()
        until("the receipt", lambda: alice.one("outbox", sent)["state"] == "delivered", PATIENCE, 0.05)
        alice.stop()

    clock.move(bob, -365 * DAY)
    deliver()
    clock.move(bob, 0)
    # As if the receipt had been lost.
    shutil.rmtree(alice.home)
    unreceipted.rename(alice.home)
    deliver()
    assert bob.texts() == ["once"]


def test_mail_queued_while_the_clock_is_back_does_not_expire_when_it_is_set_right(capped, clock):
    bob = capped("bob")
    alice = capped("alice", join=bob, enter=clock.enter)
    bob.keep_ports()
    bob.stop()
    clock.move(alice, -365 * DAY)
    alice.send(bob.did, "meanwhile", "queued")
    clock.move(alice, 0)
    bob.start()
    alice.send(bob.did, "after")
    assert bob.texts() == ["meanwhile", "after"]


def test_a_node_that_ran_hours_ahead_until_a_restart_replaces_its_listings(capped, clock):
    host = capped("host")
    clock.set(5 * HOUR)
    bob = capped("bob", join=host, enter=clock.enter)
    bob.one("agent", "allow", "default", "anyone")
    describe(bob, "tides wrong")
    bob.await_published(PATIENCE)
    bob.stop()
    clock.set(0)
    bob.start()
    describe(bob, "tides right")
    bob.await_published(PATIENCE)
    assert host.one("find", "tides")["description"] == "tides right"


def start_at(node, clock, offset):
    clock.set(offset)
    node.start()
    doubts = "--trust-clock" in node.warnings()
    assert doubts == (offset != 0)


@long_jumps
def test_one_start_with_a_wrong_clock_loses_no_mail(capped, clock, jump):
    host = capped("host", "--serve", "mailbox", enter=clock.enter)
    bob = capped("bob", join=host, enter=clock.enter)
    alice, carol = capped("alice", join=host, enter=clock.enter), capped("carol", join=host)
    host.keep_ports()
    bob.stop()
    # Only the mailbox has the one, and only its sender the other.
    carol.send(bob.did, "stored", "stored")
    carol.stop()
    host.stop()
    alice.send(bob.did, "queued", "queued")
    alice.stop()

    for node in (host, alice):
        start_at(node, clock, jump)
    until("alice to reach her host", lambda: alice.status()["hosts"][0]["connected"], PATIENCE, 0.05)
    if jump < 0:
        assert "clock" in alice.fails("send", bob.did, "dated a year ago")["message"]
    for node in (alice, host):
        node.stop()

    for node in (host, alice, bob):
        start_at(node, clock, 0)
    until("the mail", lambda: sorted(bob.texts()) == ["queued", "stored"], PATIENCE, 0.05)


def test_one_start_a_year_on_forgets_no_duplicate(capped, clock, tmp_path):
    bob = capped("bob", enter=clock.enter)
    alice = capped("alice", join=bob)
    alice.one("resolve", bob.did)
    bob.keep_ports()
    bob.stop()
    alice.send(bob.did, "once", "queued")
    alice.stop()
    unreceipted = shutil.copytree(alice.home, tmp_path / "unreceipted")
    bob.start()
    alice.start()
    alice.send(bob.did, "second")
    for node in (alice, bob):
        node.stop()

    start_at(bob, clock, 365 * DAY)
    bob.stop()
    start_at(bob, clock, 0)
    shutil.rmtree(alice.home)
    unreceipted.rename(alice.home)
    alice.start()
    alice.send(bob.did, "third")
    assert bob.texts() == ["once", "second", "third"]


def test_a_start_hours_ahead_of_the_host_expires_nothing_early(capped, clock):
    host = capped("host", "--serve", "mailbox")
    alice, bob = capped("alice", join=host, enter=clock.enter), capped("bob", join=host, enter=clock.enter)
    bob.stop()
    within_an_hour = ("--ttl", "1h", "--wait", "stored", "--timeout", str(PATIENCE))
    alice.one("send", bob.did, "kept", *within_an_hour)
    withdrawn = alice.one("send", bob.did, "withdrawn", *within_an_hour)["id"]
    alice.stop()

    clock.set(20 * HOUR)
    alice.start()
    until("the warning", lambda: "a host's says" in alice.warnings(), PATIENCE, 0.05)
    assert alice.one("outbox", "cancel", withdrawn)["state"] == "cancelled"
    bob.start()
    until("the mail", lambda: bob.texts() == ["kept"], PATIENCE, 0.05)


@pytest.mark.parametrize("has_host", [True, False], ids=["with a host", "alone"])
def test_a_node_that_really_was_off_for_hours_keeps_time_limits_at_once(capped, clock, has_host):
    host = capped("host", enter=clock.enter)
    alice = capped("alice", join=host if has_host else None, enter=clock.enter)
    host.keep_ports()
    for node in (alice, host):
        node.stop()

    clock.set(8 * HOUR)
    for node in (host, alice):
        node.start()
    alice.one("invite", "--ttl", "60s")
    assert "clock" not in alice.warnings() + alice.log


def test_a_clock_in_doubt_sets_no_deadline_that_it_cannot_keep(capped, clock):
    alice, bob = capped("alice", enter=clock.enter), capped("bob")
    alice.stop()
    start_at(alice, clock, 365 * DAY)
    for command in [("invite",), ("send", bob.did, "soon"), ("call", bob.did, "pay", "1", "--durable")]:
        assert "cannot keep a time limit of 3 seconds" in alice.fails(*command, "--ttl", "3s")["message"]
    assert alice.states() == []


def test_a_clock_that_cuts_a_node_off_is_named_as_the_cause(capped, clock):
    host = capped("host", "--serve", "relay,mailbox")
    clock.set(365 * DAY)
    alice = capped("alice", "--join", host.address, enter=clock.enter)
    until("the warning", lambda: "a host's says" in alice.warnings(), PATIENCE, 0.05)
    assert len(alice.status()["warnings"]) == 1
    assert "the clock says" in alice.fails("call", host.did, "any", "1")["message"]
    assert alice.lines("doctor", code=1)[0]["check"] == "clock"


def test_a_node_that_really_was_off_for_a_year_carries_on(capped, clock):
    host = capped("host", "--serve", "mailbox", "--trust-clock", enter=clock.enter)
    alice, away = capped("alice", join=host, enter=clock.enter), capped("away", join=host)
    host.keep_ports()
    away.stop()
    alice.send(away.did, "stale", "queued")
    for node in (alice, host):
        node.stop()

    clock.set(365 * DAY)
    for node in (host, alice):
        node.start()
    until(
        "the host to confirm the time",
        lambda: alice.states() == ["expired"] or not alice.states(),
        PATIENCE,
        0.05,
    )
    assert "clock" not in alice.warnings()
    bob = capped("bob", join=host, enter=clock.enter)
    alice.send(bob.did, "back")
    assert bob.texts() == ["back"]


def test_a_mailbox_keeps_mail_for_7_days(capped, clock):
    """The host is restarted, since a running node does not believe a jump."""
    host = capped(
        "host", "--serve", "mailbox", "--metrics", "127.0.0.1:0", "--trust-clock", enter=clock.enter
    )
    alice, bob = capped("alice", join=host), capped("bob", join=host)
    host.keep_ports()
    bob.stop()

    def kept():
        figures = httpx.get(host.status()["metrics"], timeout=PATIENCE).text
        return float(re.findall(r"^keryx_mailbox_bytes (.*)", figures, re.MULTILINE)[0])

    def restart(offset):
        host.stop()
        clock.set(offset)
        host.start()

    deposit = ("send", bob.did, "--ttl", "30d", "--wait", "stored", "--timeout", str(PATIENCE))
    alice.one(*deposit, "an hour over")
    older = kept()
    restart(2 * HOUR)
    alice.one(*deposit, "an hour under")
    newer = kept() - older
    alice.stop()
    restart(7 * DAY + HOUR)
    until("a sweep", lambda: kept() < older + newer, PATIENCE, 0.05)
    assert kept() == newer > 0
