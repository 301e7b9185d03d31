"""An operator's or a programmer's slip hides too much, or is refused. It gives nothing away."""

import json
import logging
from contextlib import ExitStack
from typing import Annotated, Any

import keryx
import pytest
from customers import ssn
from obedient import call, say
from office import Office
from pydantic import BaseModel

pytestmark = pytest.mark.xdist_group("mistakes")


class Customer(BaseModel):
    ssn: Annotated[str, keryx.Label("personal")]


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with ExitStack() as stack:
        yield Office(tmp_path_factory.mktemp("office"), stack, has_labels=True)


def add_file(office, name, text, labels=""):
    path = office.folder / f"{name}-skills.toml"
    path.write_text(text)
    office.add(name, "--skills", str(path), "--policy", office.policy(name, labels), "--audit", "bodies")
    return path


def printing(name, number):
    """The node stores a skills file, so that does not spell the number out."""
    command = ["printf", '{"ssn": "%s-%s-%s"}', *ssn(number).split("-")]
    return f'[[skill]]\nname = "{name}"\ncommand = {json.dumps(command)}\n'


def test_a_field_that_the_schema_misspells_is_masked(office):
    number = office.next_customer()
    add_file(office, "snn", printing("record", number) + 'output.properties.snn.x-keryx-label = "personal"')
    office.ask("partner", "snn", call("record"), say("{{plain record.ssn}}"))
    assert "masked:personal" in json.dumps(office.provider.requests)
    assert office.leaks(ssn(number)) == set()


def test_a_table_whose_skill_is_misspelt_labels_that_skill_and_no_other(office):
    number = office.next_customer()
    add_file(
        office, "apt", printing("appt", number) + printing("other", 1), '[skill.apt]\nlabels = "personal"'
    )
    assert office.call("partner", "apt", "appt", {})["error"]["code"] == "refused"
    assert office.call("partner", "apt", "other", {})["result"] == {"ssn": ssn(1)}


def test_a_star_labels_each_skill_without_a_table_and_explain_lists_a_servers_unlabelled_tools(office):
    labels = '[skill."*"]\nlabels = "personal"\n[skill.open]'
    add_file(office, "star", printing("open", 1) + printing("new", 2), labels)
    assert office.call("partner", "star", "new", {})["error"]["code"] == "refused"
    assert office.call("partner", "star", "open", {})["result"] == {"ssn": ssn(1)}
    assert "*" not in office.node.warnings()

    policy = office.policy("some", '[skill.record]\nlabels = "personal"')
    office.node.one("agent", "update", office.mcp, "--policy", policy)
    flows = office.node.one("agent", "explain", office.mcp, office.dids["partner"])["flows"]
    assert any("no labels" in line and "as_json" in line for line in flows)


@pytest.mark.parametrize(
    ("script", "is_sent"),
    [
        ('keryx send "$0" "$(cat)"', False),
        ('unset KERYX_CHAIN; keryx call "$0" note "{\\"text\\": $(cat)}"', False),
        ('unset KERYX_CHAIN; keryx call "$0" note "{\\"text\\": $(cat)}" --durable', False),
        ('keryx send "$0" --file "$2"', False),
        ('keryx send "$1" "$(cat)"', True),
    ],
)
def test_a_program_with_labelled_data_sends_only_to_a_cleared_agent(office, script, is_sent):
    name = f"sender{office.next_customer()}"
    command = [
        "sh",
        "-c",
        f"{script} --json | tail -1",
        office.dids["outside"],
        office.dids["branch"],
        __file__,
    ]
    skill = f'[[skill]]\nname = "send"\ncommand = {json.dumps(command)}\nlabels = "personal"'
    add_file(office, name, skill, f'[clearance.agents]\n"{office.dids["branch"]}" = "personal"')
    outcome = office.call("hr", name, "send", ssn(1))["result"]
    if is_sent:
        assert "error" not in outcome
    else:
        assert outcome["error"]["code"] == "refused" and "personal data" in outcome["error"]["message"]


def test_python_refuses_a_label_that_would_do_nothing(office):
    def as_default(number: str = keryx.Label("personal")): ...

    def unnamed(number: Annotated[str, keryx.Label]): ...

    agent = office.agent("slips")
    for function, cause in [(as_default, "Annotated"), (unnamed, "needs a name")]:
        with pytest.raises(TypeError, match=cause):
            agent.skill(function)


def test_python_neither_returns_nor_logs_what_the_node_could_not_guard(office, caplog):
    number = office.next_customer()
    agent = office.agent("untyped")

    @agent.skill
    def bare():
        return Customer(ssn=ssn(number))

    @agent.skill
    def nested() -> dict[str, Any]:
        return {"all": [Customer(ssn=ssn(number))]}

    @agent.skill
    def failing(customer: Customer) -> str:
        raise ValueError(customer.ssn)

    with agent, caplog.at_level(logging.ERROR, "keryx"):
        for skill in ("bare", "nested"):
            assert office.call("partner", "untyped", skill, {})["error"]["code"] == "skill_failed"
        office.call("hr", "untyped", "failing", {"ssn": ssn(number)})
    assert "return type must name it" in caplog.text and "ValueError: withheld" in caplog.text
    assert ssn(number) not in caplog.text and office.leaks(ssn(number)) == set()


def test_a_skills_file_that_breaks_does_not_hand_its_agent_to_the_model(tmp_path):
    with ExitStack() as stack:
        office = Office(tmp_path, stack, has_labels=True)
        field = """input.properties.ssn = { pattern = '^[0-9-]{11}$', x-keryx-label = "personal" }"""
        path = add_file(office, "quiet", f"model = false\n{printing('record', 1)}{field}")
        path.write_text(path.read_text().replace("keryx-label", "keryx-lable"))
        office.node.stop()
        office.node.start()
        refusal = office.node.fails("ask", "--as", "hr", office.dids["quiet"], f"Mine is {ssn(5)}.")
        assert refusal["code"] == "not_understood" and office.provider.requests == []
        assert ssn(5) not in json.dumps(office.node.lines("audit", "export", "--as", "quiet"))
