"""Who gets in to a program's agent."""

import keryx
import pytest
from harness import until
from keryx import BlockingAgent
from network import PATIENCE

NAMES = ("ann", "ben", "cat")


@pytest.fixture
def lone(node):
    lone = node("lone", "--listen", "127.0.0.1:0")
    for name in NAMES:
        lone.one("nickname", "add", name, lone.one("agent", "add", name)["did"])
    return lone


def shop(lone, **settings):
    agent = BlockingAgent("shop", **(settings if "url" in settings else {"home": lone.home, **settings}))
    for skill in "quote", "refund":
        agent.skill(name=skill)(lambda: "done")
    return agent


def callers(lone, agent, skill="quote"):
    def gets_in(name):
        with BlockingAgent(name, home=lone.home) as caller:
            try:
                return caller.call(agent.did, skill) == "done"
            except keryx.Refused:
                return False

    return list(filter(gets_in, NAMES))


def test_allow_replaces_what_the_program_declared_and_leaves_the_operators_rules(lone):
    with shop(lone, allow="anyone") as agent:
        assert callers(lone, agent) == ["ann", "ben", "cat"]
    lone.one("agent", "allow", "shop", "ben")
    for allow, expected in [("ann", ["ann", "ben"]), (["ben", "cat"], ["ben", "cat"]), ([], ["ben"])]:
        with shop(lone, allow=allow) as agent:
            assert callers(lone, agent) == expected
    lone.one("agent", "deny", "shop", "ann")
    with shop(lone, allow=["ann", "cat"]) as agent:
        assert callers(lone, agent) == ["ben", "cat"]


def test_deleting_allow_closes_an_agent_but_a_program_that_only_calls_changes_nothing(lone):
    with shop(lone, allow="anyone") as agent:
        with BlockingAgent("shop", home=lone.home) as script:
            script.call(agent.did, "quote")
        assert callers(lone, agent) == ["ann", "ben", "cat"]
    with BlockingAgent("shop", home=lone.home) as agent:
        agent.skill(name="quote")(lambda: "done")
        assert callers(lone, agent) == []
    lone.one("agent", "allow", "shop", "anyone")
    with shop(lone) as agent:
        assert callers(lone, agent) == ["ann", "ben", "cat"]


def test_a_program_whose_token_cannot_close_its_agent_does_not_serve_it_open(lone):
    with shop(lone, allow="anyone"):
        scoped = {"url": lone.api[0], "token": lone.one("token", "add", "--as", "shop")["token"]}
    with shop(lone, allow="anyone", **scoped) as agent:
        assert callers(lone, agent) == ["ann", "ben", "cat"]
    for settings in {"allow": "ann"}, {}:
        with pytest.raises(keryx.Refused, match="api.token"):
            shop(lone, **settings, **scoped).open()


def test_invitations_and_grants_give_only_the_skills_that_they_name(lone):
    with shop(lone) as agent, BlockingAgent("ann", home=lone.home) as ann:
        assert ann.accept(agent.invite(skills=["quote"]), name="florist") == agent.did
        [contact] = until("the acceptance", agent.contacts, PATIENCE)
        assert (contact.did, contact.nickname, contact.skills) == (ann.did, "ann", ["quote"])
        assert [(one.nickname, one.skills) for one in ann.contacts()] == [("florist", [])]
        agent.grant("ben", skills=["refund"])
        assert (callers(lone, agent, "quote"), callers(lone, agent, "refund")) == (["ann"], ["ben"])
        agent.remove_contact("ann")
        assert (agent.contacts(), callers(lone, agent, "quote")) == ([], [])
