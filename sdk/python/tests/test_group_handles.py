"""Groups and votes."""

import asyncio
import json
import os
import subprocess

import keryx
import pytest
from harness import until
from network import PATIENCE

slow = pytest.mark.skipif(
    "KERYX_SLOW" not in os.environ, reason="it starts another node; set KERYX_SLOW to run it"
)


def received(agent, count):
    messages = []

    def has_all():
        for batch in agent.inbox_batches(follow=False):
            messages.extend(batch)
        return len(messages) >= count

    until(f"{count} messages", has_all, PATIENCE)
    return messages


def joined(agent, group):
    until("the invitation", lambda: group.id in [info.id for info in agent.groups()], PATIENCE)
    own = agent.group(group.id)
    assert own.join().state == "member"
    return own


@pytest.fixture
def trio(new_agent):
    ann, bob, cat = new_agent(), new_agent(allow="anyone"), new_agent(allow="anyone")
    group = ann.create_group("a/b & c?", [bob.did, cat.did])
    for member in bob, cat:
        joined(member, group)
    return group, ann, bob, cat


def test_messages_replies_and_files_reach_every_member(trio):
    group, ann, bob, cat = trio
    assert bob.group("a/b & c?").id == group.id
    sent = group.send("Who cooks?", mentions=bob.did, key="k", wait="delivered")
    assert (sent.state, sent.waiting_for) == ("delivered", [])
    assert group.send("Who cooks?", mentions=bob.did, key="k").id == group.sent(sent.id).id
    [question] = received(bob, 1)
    assert (question.sender, question.group, question.mentions) == (ann.did, group.id, [bob.did])
    assert bob.reply(question, "I do", wait="delivered").thread == sent.id
    assert group.send_file(b"\xff menu", name="menu", wait="delivered").state == "delivered"
    _, answer, file = received(cat, 3)
    assert (answer.text, answer.reply_to, file.file_name, file.body) == (
        "I do",
        sent.id,
        "menu",
        b"\xff menu",
    )
    assert [entry.direction for entry in ann.history(group.id)] == ["out", "in", "out"]
    with pytest.raises(keryx.InvalidInput, match="processed"):
        group.send("never sent", wait="processed")
    assert len(ann.history(group.id)) == 3


def test_the_admin_changes_roles_and_members_and_hands_over(trio):
    group, ann, bob, cat = trio
    group.add(cat.did, role="reader")
    assert {member.did: member.role for member in group.add(cat.did).roster}[cat.did] == "reader"
    info = group.update(name="two", shares_history=True)
    assert (info.name, info.shares_history) == ("two", True)
    assert (group.set_deputy(bob.did).deputy, group.set_deputy(None).deputy) == (bob.did, None)
    assert sorted(group.remove(cat.did).members) == sorted([ann.did, bob.did])
    until("the removal", lambda: cat.groups() == [], PATIENCE)
    assert [info.state for info in cat.groups(former=True)] == ["removed"]
    group.set_deputy(bob.did)
    bobs = bob.group(group.id)
    until("the deputy", lambda: bobs.info().deputy == bob.did, PATIENCE)
    assert bobs.take_over().admin == bob.did
    assert bobs.hand_over(ann.did).admin == ann.did
    assert bobs.leave().state == "left"


def test_a_vote_has_one_result_which_is_checked_with_no_node(trio, tmp_path):
    group, ann, bob, cat = trio
    vote = group.open_vote("When?", ["Friday", "Saturday"], weights={ann.did: 3}, quorum=4, ttl=600)
    with pytest.raises(keryx.Timeout, match="0 of 3"):
        ann.vote_result(vote.id, timeout=0)
    ann.cast(vote.id, "Friday")
    for member in bob, cat:
        member.cast(received(member, 1)[0].vote, "Saturday")
    for member in ann, bob, cat:
        result = member.vote_result(vote.id, timeout=PATIENCE)
        assert (result.winner, result.tally) == ("Friday", {"Friday": 3, "Saturday": 2})
    assert [one.id for one in group.votes()] == [vote.id]

    def is_verified(text):
        (tmp_path / "vote.json").write_text(text)
        command = ["keryx", "--home", tmp_path / "empty", "verify", tmp_path / "vote.json"]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0

    assert is_verified(result.export())
    assert not is_verified(json.dumps(json.loads(result.export()) | {"winner": "Saturday"}))


async def test_sends_at_once_keep_their_order_share_requests_and_fail_alone(trio, common_home, monkeypatch):
    blocking, ann, bob, _ = trio
    async with keryx.Agent(ann.name, home=common_home) as agent:
        group = await agent.group(blocking.id)
        requests = []
        items = agent._link.items

        def counted(line, *arguments, **options):
            requests.append(line)
            return items(line, *arguments, **options)

        monkeypatch.setattr(agent._link, "items", counted)
        texts = [str(number) for number in range(300)]
        sent = await asyncio.gather(*(group.send(text, wait="delivered") for text in texts))
        assert ({one.state for one in sent}, len(requests)) == ({"delivered"}, 2)

        sends = group.send("a"), group.send("bad", mentions="no-such-nickname"), group.send("b")
        first, bad, second = await asyncio.gather(*sends, return_exceptions=True)
        assert isinstance(bad, keryx.KeryxError)
        last = await group.send_all(["c", "d"], wait="delivered")
    messages = received(bob, 304)
    assert [message.text for message in messages] == [*texts, *"abcd"]
    assert [message.id for message in messages] == [one.id for one in (*sent, first, second, *last)]


@slow
async def test_a_wait_for_a_member_who_is_away_ends_with_its_timeout_or_its_agent(common_home, node):
    away = node("away", "--listen", "127.0.0.1:0")
    did = away.one("agent", "add", "away")["did"]
    away.kill()
    async with keryx.Agent("waits", home=common_home) as agent:
        group = await agent.create_group("alone", did, shares_history=True)
        with pytest.raises(keryx.Timeout):
            await group.send("one", wait="delivered", timeout=0.05)
        waiting = asyncio.create_task(group.send("two", wait="delivered"))
        await asyncio.sleep(0)
        assert (await group.send("three")).waiting_for == [did]
    with pytest.raises(keryx.Cancelled):
        await waiting


@slow
async def test_sends_go_on_once_and_in_order_when_the_node_restarts(node):
    lone = node("lone", "--listen", "127.0.0.1:0")
    async with keryx.Agent("ann", home=lone.home) as ann, keryx.Agent("bob", home=lone.home) as bob:
        await ann.accept(await bob.invite())
        group = await ann.create_group("two", bob.did, shares_history=True)
        await group.send("hello", wait="delivered")
        texts = [str(number) for number in range(600)]
        sends = [asyncio.create_task(group.send(text, wait="delivered")) for text in texts]
        await sends[0]
        lone.kill()
        await asyncio.to_thread(lone.start)
        await asyncio.gather(*sends)
        assert [entry.text for entry in await bob.history(group.id, limit=None)] == ["hello", *texts]
