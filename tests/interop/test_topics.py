"""Topics, through the command line of real nodes."""

import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from harness import until
from network import PATIENCE, Member

Json = dict[str, Any]
Start = Callable[..., Member]

slow = pytest.mark.skipif(
    not os.environ.get("KERYX_SLOW"), reason="it waits for nodes that are off; set KERYX_SLOW=1"
)


def add(node: Member, *names: str) -> list[str]:
    dids = [node.one("agent", "add", name)["did"] for name in names]
    node.await_published(PATIENCE)
    return dids


def events(node: Member, agent: str = "default") -> list[tuple[str, Any]]:
    return [(line["topic"], json.loads(line["text"])) for line in node.lines("inbox", "--as", agent)]


def publish(node: Member, topic: str, event: Any, *flags: str) -> Json:
    return node.one("publish", topic, json.dumps(event), *flags)


def deliver(node: Member, topic: str, event: Any, *flags: str) -> set[str]:
    sent = publish(node, topic, event, "--wait", "delivered", "--timeout", str(PATIENCE), *flags)
    return {message["to"] for message in sent["messages"]}


def subscribers(node: Member) -> set[tuple[str, str]]:
    return {(line["topic"], line["subscriber"]) for line in node.lines("topics") if "subscriber" in line}


def subscription(node: Member, agent: str = "default") -> Json:
    return node.one("topics", "--as", agent)


@pytest.fixture
def pair(node: Start) -> tuple[Member, Member]:
    shop = node("shop", "--listen", "127.0.0.1:0")
    customer = node("customer", "--listen", "127.0.0.1:0", "--join", shop.status()["addresses"][0])
    shop.await_published(PATIENCE)
    return shop, customer


def test_subscribers_get_their_topics_events_once_and_in_order_while_the_policy_allows_them(
    pair: tuple[Member, Member],
) -> None:
    shop, customer = pair
    ann, bob, cat = add(customer, "ann", "bob", "cat")
    refusal = customer.fails("subscribe", shop.did, "prices", "--as", "ann")
    assert refusal["code"] == "refused" and "--skills topic:prices" in refusal["message"]
    shop.one("agent", "allow", "default", "anyone", "--skills", "topic:prices")
    shop.one("agent", "allow", "default", ann, "--skills", "all")
    assert customer.fails("subscribe", shop.did, "margins", "--as", "bob")["code"] == "refused"
    customer.one("unsubscribe", shop.did, "margins", "--as", "bob")
    # An open topic does not open the agent's model.
    assert customer.fails("ask", shop.did, "Hello?", "--as", "bob")["code"] == "refused"
    assert publish(shop, "prices", "before anyone")["subscribers"] == 0

    for name, topic in [("ann", "prices"), ("ann", "margins"), ("bob", "prices")]:
        assert customer.one("subscribe", shop.did, topic, "--as", name)["state"] == "active"
    assert deliver(shop, "prices", 2**70, "--id", "first") == {ann, bob}
    customer.one("subscribe", shop.did, "prices", "--as", "cat")
    assert deliver(shop, "prices", 2**70, "--id", "first") == {ann, bob}
    assert shop.fails("publish", "prices", "0", "--id", "first")["code"] == "invalid_input"
    assert deliver(shop, "margins", {"box": 3}) == {ann}
    lines = "".join(f"{number}\n" for number in range(200)).encode()
    command = [*shop.command, "publish", "prices", "--lines", "--wait", "delivered"]
    subprocess.run(command, input=lines, capture_output=True, check=True)
    numbers = [("prices", number) for number in range(200)]
    assert events(customer, "ann") == [("prices", 2**70), ("margins", {"box": 3}), *numbers]
    assert events(customer, "bob") == [("prices", 2**70), *numbers]
    assert events(customer, "cat") == numbers
    assert ann not in json.dumps(customer.lines("inbox", "--as", "bob"))
    assert shop.fails("send", bob, "An offer", "--wait", "delivered")["code"] == "refused"
    assert shop.lines("inbox") == []

    shop.one("agent", "deny", "default", bob)
    shop.one("topics", "drop", cat, "prices")
    assert deliver(shop, "prices", "last") == {ann}
    for name in ("bob", "cat"):
        until(
            f"{name} to be told", lambda name=name: subscription(customer, name)["state"] == "ended", PATIENCE
        )
        assert events(customer, name)[-1] == numbers[-1]
    customer.one("unsubscribe", shop.did, "prices", "--as", "ann")
    until("the publisher to hear", lambda: subscribers(shop) == {("margins", ann)}, PATIENCE)
    customer.one("agent", "deny", "ann", shop.did)
    assert shop.fails("publish", "margins", "1", "--wait", "delivered")["code"] == "refused"
    assert subscribers(shop) == set()
    assert subscription(customer, "ann")["state"] == "ended"

    # The publisher's answers are not kept as unread mail, which would stop this.
    customer.lines(
        "inbox", "ack", *(line["id"] for line in customer.lines("inbox", "--as", "cat")), "--as", "cat"
    )
    customer.one("agent", "remove", "cat")

    assert shop.fails("publish", "prices", "{box}")["code"] == "invalid_input"
    assert shop.fails("publish", "a topic", "1")["code"] == "invalid_input"
    assert customer.fails("unsubscribe", shop.did, "prices")["code"] == "not_found"


def test_a_subscription_follows_new_keys_on_both_sides_and_ends_with_a_revocation(
    pair: tuple[Member, Member],
) -> None:
    shop, customer = pair
    [ann] = add(customer, "ann")
    shop.one("agent", "allow", "default", ann, "--skills", "topic:prices")
    customer.one("subscribe", shop.did, "prices", "--as", "ann")
    new_ann = customer.one("agent", "rotate", "ann")["did"]
    customer.await_published(PATIENCE)
    deliver(shop, "prices", 1)
    until("the new key to subscribe", lambda: subscribers(shop) == {("prices", new_ann)}, PATIENCE)
    new_shop = shop.one("agent", "rotate", "default")["did"]
    assert deliver(shop, "prices", 2) == {new_ann}
    assert events(customer, "ann") == [("prices", 1), ("prices", 2)]
    assert subscription(customer, "ann")["publisher"] == new_shop
    customer.one("agent", "revoke", "ann")
    until("the revocation to end it", lambda: subscribers(shop) == set(), PATIENCE)


@slow
def test_the_two_are_never_on_together(alice: Member, bob: Member) -> None:
    alice.one("agent", "allow", "default", bob.did, "--skills", "topic:news")
    alice.stop()
    assert bob.one("subscribe", alice.did, "news")["state"] == "pending"
    until("the call to be stored", lambda: bob.one("outbox")["state"] == "stored", PATIENCE)
    bob.kill()
    alice.start()
    until("the subscription", lambda: subscribers(alice) == {("news", bob.did)}, PATIENCE)
    for number in range(3):
        publish(alice, "news", number, "--wait", "stored", "--timeout", str(PATIENCE))
    alice.kill()
    bob.start()
    until("the events", lambda: len(events(bob)) == 3, PATIENCE)
    assert events(bob) == [("news", number) for number in range(3)]
    assert subscription(bob)["state"] == "active"

    # With the request cancelled, only the refusal of an event can tell the publisher.
    bob.one("unsubscribe", alice.did, "news")
    bob.one("outbox", "cancel", bob.lines("outbox")[-1]["id"])
    alice.start()
    assert alice.fails("publish", "news", "3", "--wait", "delivered")["code"] == "refused"
    assert subscribers(alice) == set()
    assert len(events(bob)) == 3


@slow
def test_an_absent_subscriber_misses_events_openly_and_holds_up_nothing(node: Start, tmp_path: Path) -> None:
    (tmp_path / "shop").mkdir(mode=0o700)
    (tmp_path / "shop/keryx.toml").write_text("[limits]\noutbox_bytes = 1048576\nbody_bytes = 262144\n")
    shop = node("shop", "--listen", "127.0.0.1:0")
    here, away = (
        node(name, "--listen", "127.0.0.1:0", "--join", shop.status()["addresses"][0])
        for name in ("here", "away")
    )
    shop.one("agent", "allow", "default", "anyone", "--skills", "topic:news")
    shop.await_published(PATIENCE)
    for subscriber in (here, away):
        subscriber.await_published(PATIENCE)
        subscriber.one("subscribe", shop.did, "news")
    away.stop()
    missed = 0
    for number in range(30):
        sent = publish(shop, "news", [number, "x" * 50_000])
        assert sent["missed"] in ([], [away.did])
        missed += len(sent["missed"])
        until("the event", lambda number=number: len(events(here)) == number + 1, PATIENCE)
    assert 20 < missed < 30
    shop.one("send", here.did, "y" * 100_000, "--wait", "delivered")

    away.start()
    until("the backlog", lambda: all(line["waiting"] == 0 for line in shop.lines("topics")), PATIENCE)
    deliver(shop, "news", [30])
    assert [event[0] for _, event in events(away)] == [*range(30 - missed), 30]
    assert subscription(away)["missed"] == missed
    assert {line["subscriber"]: line["missed"] for line in shop.lines("topics")} == {
        here.did: 0,
        away.did: missed,
    }


@slow
def test_a_subscriber_is_judged_by_its_newest_credential_and_its_owner_can_revoke_it(
    pair: tuple[Member, Member], tmp_path: Path
) -> None:
    shop, customer = pair
    key = str(tmp_path / "owner.key")
    owner = customer.one("owner", "new", key)["did"]
    ann, bob = add(customer, "ann", "bob")

    def give(name: str, did: str, role: str) -> None:
        credential = tmp_path / f"{name}.jwt"
        credential.write_text(customer.one("owner", "issue", key, did, "--role", role)["credential"])
        customer.one("agent", "update", name, "--credential", str(credential))

    shop.one("agent", "allow", "default", f"role:buyer@{owner}", "--skills", "topic:prices")
    for name, did in [("ann", ann), ("bob", bob)]:
        give(name, did, "buyer")
        customer.one("subscribe", shop.did, "prices", "--as", name)
    assert deliver(shop, "prices", 1) == {ann, bob}
    give("bob", bob, "intern")
    until(
        "the new role to be refused",
        lambda: customer.lines("outbox", "--as", "bob")[-1]["state"] == "refused",
        PATIENCE,
    )
    assert shop.fails("publish", "prices", "2", "--wait", "delivered")["code"] == "refused"
    assert events(customer, "bob") == [("prices", 1)]
    assert subscribers(shop) == {("prices", ann)}
    customer.one("owner", "revoke", key, ann)
    until("the revocation to end it", lambda: subscribers(shop) == set(), PATIENCE)


@slow
def test_a_restore_keeps_the_subscriptions_made_and_ended_since_the_backup(
    pair: tuple[Member, Member], tmp_path: Path
) -> None:
    shop, customer = pair
    shop.one("agent", "allow", "default", customer.did, "--skills", "topic:prices,topic:margins")
    customer.one("subscribe", shop.did, "margins")
    for member in pair:
        member.one("backup", str(tmp_path / f"{member.name}.backup"))
    customer.one("subscribe", shop.did, "prices")
    customer.one("unsubscribe", shop.did, "margins")
    until("the publisher to hear", lambda: subscribers(shop) == {("prices", customer.did)}, PATIENCE)
    deliver(shop, "prices", 1, "--id", "first")
    address = shop.status()["addresses"][0]
    shop.flags = ["--listen", address.split("/p2p/")[0]]
    for member in pair:
        member.stop()
        member.one("restore", str(tmp_path / f"{member.name}.backup"))
        member.start()
    assert subscribers(shop) == {("prices", customer.did)}
    assert subscription(customer)["topic"] == "prices"
    deliver(shop, "prices", 1, "--id", "first")
    assert deliver(shop, "prices", 2) == {customer.did}
    assert events(customer) == [("prices", 1), ("prices", 2)]
