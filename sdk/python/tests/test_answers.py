"""A function answers `ask`, and each conversation is its caller's alone."""

import asyncio
import string
import threading
from decimal import Decimal

import keryx
import pytest
from pydantic import BaseModel


class Sum(BaseModel):
    a: int
    b: int


def test_a_conversation_has_its_history_and_state_and_no_other_caller_reaches_it(new_agent):
    guide, ann, ben = new_agent(allow="anyone"), new_agent(), new_agent()
    seen = []

    @guide.skill
    def price(amount: Decimal) -> None: ...

    @guide.answer
    def answer(text: str, conversation: keryx.Conversation, context: keryx.Context) -> str:
        seen.append((context.caller, conversation.id, conversation.history, repr(conversation.state)))
        conversation.state = {"last": text, "share": 0.5}
        if text == "fail":
            raise ValueError("hunter2")
        return text.upper()

    first = ann.ask(guide.did, "secret")
    assert (first.result, ann.describe(guide.did).understands) == ("SECRET", True)
    with pytest.raises(keryx.SkillFailed, match="reference") as failure:
        ann.ask(guide.did, "fail", conversation=first.conversation)
    assert "hunter2" not in str(failure.value)
    with pytest.raises(keryx.NotFound, match="no conversation"):
        ben.ask(guide.did, "what did she say?", conversation=first.conversation)
    with pytest.raises(keryx.InvalidInput, match="no text"):
        ben.ask(guide.did, " ")
    ben.ask(guide.did, "hello")
    ann.ask(guide.did, "anew")

    did = guide.did
    guide.close()
    with pytest.raises(keryx.Unreachable, match="not connected"):
        ann.ask(did, "anyone there?", conversation=first.conversation, timeout=4)
    guide.open()
    assert ann.ask(did, "again", conversation=first.conversation).conversation == first.conversation

    earlier = [{"role": "user", "content": "secret"}, {"role": "assistant", "content": "SECRET"}]
    later = (ann.did, seen[0][1], earlier, "{'last': 'secret', 'share': 0.5}")
    assert [seen[1], seen[4]] == [later, later]
    assert [(caller, history, state) for caller, _, history, state in (seen[0], seen[2], seen[3])] == [
        (caller.did, [], "None") for caller in (ann, ben, ann)
    ]
    assert len({id for _, id, *_ in seen}) == 3


def test_any_kind_of_function_answers_and_none_gives_an_empty_success(new_agent):
    agent = new_agent(allow="anyone")

    async def pieces(conversation: keryx.Conversation, style: str = "!"):
        yield conversation.messages[-1]["content"]
        yield style

    def refuses(text):
        raise keryx.SkillError("not today")

    for function, expected in [
        (string.capwords, "Hi"),
        (pieces, "hi!"),
        (lambda text="": iter(text * 2), "hihi"),
        (lambda text: Sum(a=1, b=2), '{"a":1,"b":2}'),
    ]:
        agent.answer(function)
        assert agent.ask(agent.did, "hi").result == expected
    for function, cause in [(refuses, "not today"), (lambda text: None, "no answer")]:
        agent.answer(function)
        with pytest.raises(keryx.SkillFailed, match=cause):
            agent.ask(agent.did, "hi")

    def counts(number: int): ...

    for function, cause in [(lambda: "", "must take"), (lambda text, who: "", "'who'"), (counts, "'number'")]:
        with pytest.raises(TypeError, match=cause):
            agent.answer(function)


def test_a_task_is_answered_too_and_a_full_conversation_says_so(new_agent):
    agent = new_agent(allow="anyone")
    replies = iter(["```json\n5\n```", "five", "x" * 300_000])
    texts = []
    agent.answer(lambda text: texts.append(text) or next(replies))

    answer = agent.task(agent.did, "Adds two numbers", Sum(a=2, b=3), int)
    assert (answer.result, answer.conversation) == (5, None)
    assert "Adds two numbers" in texts[0] and texts[0].endswith('{"a":2,"b":3}')
    with pytest.raises(keryx.SkillFailed, match="JSON"):
        agent.task(agent.did, "Adds two numbers", Sum(a=2, b=3), int)
    long = agent.ask(agent.did, "hi")
    assert len(long.result) == 300_000
    with pytest.raises(keryx.TooLarge, match="256 KiB"):
        agent.ask(agent.did, "more", conversation=long.conversation)


def test_a_caller_with_some_skills_keeps_them_and_cannot_ask(new_agent):
    shop, ann = new_agent(), new_agent()
    shop.skill(name="price")(lambda: 5)
    shop.skill(name="refund")(lambda: True)
    shop.answer(lambda text: "refunded")
    shop.grant(ann.did, skills=["price"])

    card = ann.describe(shop.did)
    assert ([skill.name for skill in card.skills], card.understands) == (["price"], False)
    assert ann.call(shop.did, "price") == 5
    with pytest.raises(keryx.Refused):
        ann.ask(shop.did, "Refund me")


def test_an_answer_is_cancelled_with_its_caller_and_its_own_asks_share_its_hops(new_agent, caplog):
    agent = new_agent(allow="anyone")
    cancelled = threading.Event()

    @agent.answer
    async def slow(text: str) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with pytest.raises(keryx.Timeout):
        agent.ask(agent.did, "hi", timeout=2)
    cancelled.wait()
    agent.answer(lambda text: agent.ask(agent.did, text).result)
    with pytest.raises(keryx.SkillFailed):
        agent.ask(agent.did, "hi")
    assert "limits.hops" in caplog.text
