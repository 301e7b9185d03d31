"""Contacts, history, handlers, questions and topics."""

import asyncio
import os
import queue
from datetime import UTC, datetime, timedelta
from typing import Literal

import keryx
import pytest
from harness import until
from network import PATIENCE
from pydantic import BaseModel

slow = pytest.mark.skipif(
    "KERYX_SLOW" not in os.environ, reason="it waits for timers or a restart; set KERYX_SLOW to run it"
)


class Order(BaseModel):
    dish: Literal["soup", "fish"]
    count: int


def next_message(agent):
    message = next(agent.inbox())
    agent.acknowledge(message)
    return message


def texts(entries):
    return [entry.text for entry in entries]


def test_a_contact_offers_a_name_and_can_be_limited(new_agent):
    shop, ann = new_agent(), new_agent()
    for skill in "quote", "refund":
        shop.skill(name=skill)(lambda: "done")
    ann.accept(shop.invite(), my_name="annie")
    [contact] = until("the acceptance", shop.contacts, PATIENCE)
    assert (contact.offered_name, contact.nickname) == ("annie", None)
    assert shop.name_contact(ann.did).nickname == "annie"
    assert shop.limit_contact("annie", skills=["quote"]).skills == ["quote"]
    assert ann.call(shop.did, "quote") == "done"
    with pytest.raises(keryx.Refused):
        ann.call(shop.did, "refund")


def test_a_batch_comes_until_the_loop_has_gone_past_it(new_agent):
    ann, bob = new_agent(), new_agent(allow="anyone")
    numbers = [str(number) for number in range(20)]
    for text in numbers:
        ann.send(bob.did, text, wait="delivered")
    assert next(bob.inbox_batches())[0].text == "0"
    batches = []
    for batch in bob.inbox_batches(8, follow=False):
        batches.append(texts(batch))
        bob.acknowledge(batch[0])
    assert [text for batch in batches for text in batch] == numbers
    assert 1 < max(map(len, batches)) <= 8
    assert list(bob.inbox(follow=False)) == []


def test_history_is_paged_searched_deleted_and_turned_off(new_agent, tmp_path):
    ann, bob = new_agent(allow="anyone"), new_agent(allow="anyone")
    sent = [ann.send(bob.did, text, wait="delivered") for text in ("red roses", "white wine", "red wine")]
    bob.reply(next_message(bob), "noted", wait="delivered")
    page = bob.history(ann.did, limit=2)
    assert [(entry.text, entry.direction) for entry in page] == [("red wine", "in"), ("noted", "out")]
    assert texts(bob.history(ann.did, before=page[0].cursor)) == ["red roses", "white wine"]
    assert texts(bob.history(after=page[0].cursor, limit=None)) == ["noted"]
    assert texts(bob.history(search="WINE red")) == ["red wine"]
    assert texts(bob.history(thread=sent[0].id)) == ["red roses", "noted"]
    soon = datetime.now(UTC) + timedelta(hours=1)
    assert (len(bob.history(until=soon)), bob.history(since=soon)) == (4, [])
    bob.mark_read(ann.did, through=page[0].cursor)
    [summary] = bob.conversations()
    assert (summary.id, summary.messages, summary.unread, summary.last.text) == (ann.did, 4, 0, "noted")

    file = ann.send_file(bob.did, b"menu", name="menu", wait="delivered")
    assert bob.save_file(bob.history_entry(file.id), tmp_path / "menu").read_bytes() == b"menu"
    with pytest.raises(keryx.NotFound):
        _ = ann.history_entry(file.id).body

    assert bob.delete_message(sent[1].id) == keryx.Deleted(deleted=1, in_inbox=1)
    with pytest.raises(keryx.InvalidInput):
        bob.delete_history(None)
    assert bob.delete_history(ann.did, acknowledge=True).deleted == 4
    assert ann.clear_history().deleted == 5
    assert not bob.keep_history(False).on
    ann.send(bob.did, "unkept", wait="delivered")
    assert (bob.history(), bob.history_status().messages) == ([], 0)


def test_a_handler_gets_messages_in_order_with_retries_and_the_conversation(new_agent, caplog):
    ann, bob, stranger = new_agent(allow="anyone"), new_agent(), new_agent()
    bob.grant(ann.did)
    for text in "one", "two", "quiet":
        last = ann.send(bob.did, text, wait="delivered")
    seen = []

    @bob.on_message
    def handle(message, context):
        seen.append((message.text, context.attempt, texts(context.conversation)))
        if len(seen) == 1:
            raise RuntimeError("the password is hunter2")
        return None if message.text == "quiet" else message.text.upper()

    replies = [next_message(ann), next_message(ann)]
    assert [(reply.text, reply.automatic) for reply in replies] == [("ONE", 1), ("TWO", 1)]
    until("the last", lambda: ann.history_entry(last.id).state == "processed", PATIENCE)
    with pytest.raises(keryx.Refused):
        stranger.send(bob.did, "wake up", wait="delivered")
    assert seen == [("one", 1, []), ("one", 2, []), ("two", 1, ["one"]), ("quiet", 1, ["one", "two"])]
    assert list(ann.inbox(follow=False)) == []
    assert "hunter2" in caplog.text


@slow
def test_a_handler_that_is_late_is_cancelled_and_tried_again(new_agent):
    ann, bob = new_agent(allow="anyone"), new_agent(allow="anyone")

    @bob.on_message(timeout=1)
    async def handle(message: keryx.Message, context: keryx.MessageContext):
        if context.attempt == 1:
            await asyncio.Event().wait()
        yield "at "
        yield "last"

    ann.send(bob.did, "hello")
    assert next_message(ann).text == "at last"


@pytest.mark.parametrize("by_itself", [pytest.param(False, marks=slow), True])
def test_two_handlers_that_answer_each_other_stop(new_agent, by_itself):
    ann, bob = new_agent(allow="anyone"), new_agent(allow="anyone")
    counts = []
    for agent in ann, bob:

        @agent.on_message
        def answer(message, agent=agent):
            counts.append(message.automatic)
            if by_itself:
                agent.send(message.sender, "and you?")
            return None if by_itself else "and you?"

    def has_stopped():
        return any(
            agent.request("GET", f"/v1/agents/{agent.name}")[0]["wake_problems"] for agent in (ann, bob)
        )

    ann.send(bob.did, "how are you?")
    until("the loop guard", has_stopped, PATIENCE)
    assert 2 < len(counts) < 100
    assert counts == list(range(len(counts)))


def test_deleting_allow_closes_an_agent_that_has_a_handler(common_home, new_agent):
    name = new_agent(allow="anyone").open().name
    agent = keryx.BlockingAgent(name, home=common_home)
    agent.on_message(lambda message: "awake")
    with agent, pytest.raises(keryx.Refused):
        new_agent().send(agent.did, "wake up", wait="delivered")


def test_a_handler_that_cannot_work_says_why(new_agent):
    agent = new_agent().open()
    with pytest.raises(TypeError, match="must take a message"):
        agent.on_message(lambda: None)
    agent.request("PATCH", f"/v1/agents/{agent.name}", {"on_message": "true"})
    with pytest.raises(keryx.InvalidInput, match="on-message"):
        agent.on_message(lambda message: None)


@slow
def test_a_handler_goes_on_after_its_node_restarts(node):
    lone = node("lone", "--listen", "127.0.0.1:0")
    seen = queue.Queue()
    with keryx.BlockingAgent("bob", home=lone.home, allow="anyone") as bob:
        bob.on_message(lambda message: seen.put(message.text))
        lone.kill()
        lone.start()
        lone.one("send", bob.did, "again")
        assert seen.get(timeout=PATIENCE) == "again"


def test_the_answer_to_a_question_must_fit_its_schema(new_agent):
    ann, bob = new_agent(allow="anyone"), new_agent(allow="anyone")
    ann.send(bob.did, "What will it be?", schema=Order)
    question = next_message(bob)
    assert question.answer_schema["required"] == ["dish", "count"]
    with pytest.raises(keryx.SchemaViolation, match="dish"):
        bob.reply(question, {"dish": "cake", "count": 1})
    bob.reply(question, Order(dish="soup", count=2))
    answer = next_message(ann)
    assert (answer.data(Order), answer.data()) == (Order(dish="soup", count=2), {"dish": "soup", "count": 2})
    with pytest.raises(keryx.SchemaViolation):
        answer.data(int)

    bob.on_message(lambda message: "yes")
    ann.send(bob.did, "Wine?", schema=Literal["yes", "no"])
    assert next_message(ann).data() == "yes"


def test_events_reach_those_who_subscribe(new_agent):
    shop, ann, bob = new_agent(allow="anyone"), new_agent(), new_agent()
    assert shop.publish("orders", None).subscribers == 0
    for agent in ann, bob:
        assert agent.subscribe(shop.did, "orders").state == "active"
    assert sorted(one.subscriber for one in shop.subscribers()) == sorted([ann.did, bob.did])
    published = shop.publish("orders", Order(dish="fish", count=1), wait="delivered")
    assert (published.subscribers, published.state, published.missed) == (2, "delivered", [])
    event = next_message(ann)
    assert (event.sender, event.topic, event.data(Order).dish) == (shop.did, "orders", "fish")
    assert [(one.publisher, one.topic) for one in ann.subscriptions()] == [(shop.did, "orders")]
    ann.unsubscribe(shop.did, "orders")
    shop.drop_subscriber(bob.did, "orders")
    until("both to be gone", lambda: shop.subscribers() == [], PATIENCE)
    with pytest.raises(keryx.Refused):
        shop.subscribe(ann.did, "orders")


@slow
def test_a_second_handler_waits_for_the_first_and_a_reply_that_cannot_be_sent_holds_nothing_up(
    common_home, new_agent, caplog
):
    ann, bob = new_agent(allow="anyone"), new_agent(allow="anyone").open()
    bob.on_message(lambda message: "first")
    with keryx.BlockingAgent(bob.name, home=common_home, allow="anyone") as second:
        second.on_message(lambda message: "no JSON" if message.answer_schema else "second")
        assert "waiting to handle messages" in caplog.text
        ann.send(second.did, "who is there?")
        assert next_message(ann).text == "first"
        bob.close()
        question = ann.send(second.did, "What will it be?", schema=Order)
        ann.send(second.did, "and now?")
        assert next_message(ann).text == "second"
        assert next(second.inbox()).id == question.id
