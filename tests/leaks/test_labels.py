"""What an operator sees of labels, and what happens when they change."""

import json
from contextlib import ExitStack

import pytest
from customers import ssn
from harness import until
from network import PATIENCE
from obedient import call, do, say
from office import Office

pytestmark = pytest.mark.xdist_group("labels")

LOOK_UP = call("customer", id=7)
ID = {"id": {"type": "integer"}}
TELL = call("customer", id="{{plain request.id}}"), say({"number": "{{plain customer.ssn}}"})


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with ExitStack() as stack:
        yield Office(tmp_path_factory.mktemp("office"), stack, has_labels=True)


@pytest.fixture(autouse=True)
def clean(office):
    office.next_customer()


def last_result(office):
    results = [message for message in office.provider.requests[-1]["messages"] if message["role"] == "tool"]
    return json.loads(results[-1]["content"])


def test_a_refusal_names_the_flow_and_explain_shows_it_beforehand(office):
    flow = "personal data from the skill customer may not go to the caller"
    explained = office.node.one("agent", "explain", "desk", office.dids["partner"], "customer")
    assert (explained["allowed"], explained["clearance"]) == (False, [])
    assert flow in explained["reason"]
    refused = office.call("partner", "desk", "customer", {"id": 7})["error"]
    assert refused["code"] == "refused" and flow in refused["message"]

    explained = office.node.one("agent", "explain", "vault", office.dids["hr"], "mail")
    assert (explained["allowed"], explained["clearance"]) == (True, ["financial", "personal"])
    assert "financial data from the skill ledger may not go to the skill mail" in explained["flows"]
    assert any("fetch" in line and "approval" in line for line in explained["flows"])
    refused = office.ask("hr", "vault", call("ledger", id=7), call("mail", to="a", body="Hello"))["error"]
    assert refused["code"] == "refused"
    assert "financial data from the skill ledger may not go to the skill mail" in refused["message"]
    entries = office.node.lines("audit", "export", "--as", "vault")
    assert any(entry.get("reason") == refused["message"] and entry["skill"] == "mail" for entry in entries)


def test_a_stand_in_is_the_same_within_a_conversation_and_links_no_two_callers(office):
    seen = []
    for caller in ("hr", "front", "partner"):
        office.ask(caller, "desk", LOOK_UP, call("stream", id=7))
        first, second = (
            json.loads(m["content"]) for m in office.provider.requests[-1]["messages"] if m["role"] == "tool"
        )
        assert first["ssn"] == second[0]["ssn"]
        seen.append(first["ssn"])
    assert len(set(seen)) == 3


@pytest.mark.parametrize("written", ["{{cut customer.ssn}}", "[masked:personal:0123456789ab]"])
def test_a_stand_in_that_the_model_has_altered_or_invented_reaches_nobody(office, written):
    assert "made up or changed" in office.ask("hr", "desk", LOOK_UP, say(written))["error"]["message"]
    office.ask("hr", "desk", LOOK_UP, call("file", text=written))
    assert "made up or changed" in last_result(office)["error"]
    assert office.filed == []


def test_preview_shows_exactly_what_the_provider_is_sent(office):
    text = f"{do(say('Noted.'))} Mine is {ssn(7)}."
    shown = office.node.one("agent", "preview", "desk", office.dids["hr"], text)
    assert office.provider.requests == []
    office.post("hr", "asks", to=office.dids["desk"], text=text)
    assert office.provider.requests == [shown]
    assert ssn(7) not in json.dumps(shown)
    assert "secret" not in [tool["function"]["name"] for tool in shown["tools"]]

    record = json.dumps(office.call("hr", "desk", "customer", {"id": 7})["result"])
    shown = office.node.one(
        "agent", "preview", "desk", office.dids["hr"], "Hello", "--result", "customer", record
    )
    office.ask("hr", "desk", LOOK_UP)
    assert json.loads(shown["messages"][-1]["content"]) == last_result(office)


def test_a_routine_that_would_mail_labelled_data_is_not_added(office):
    refused = office.add_routine(
        "desk", "return skills.mail({ to: 'a', body: skills.customer({ id }).ssn });"
    )
    assert "personal data from the skill customer may not go to the skill mail" in refused["error"]["message"]


def test_a_routine_that_would_break_a_rule_is_not_promoted_and_the_model_goes_on(office):
    source = "function handle({ id }, skills) { return { done: skills.file({ text: skills.customer({ id }).ssn }) + '!' }; }"
    steps = (
        TELL[0],
        call("file", text="{{plain customer.ssn}}"),
        say({"done": "{{plain file}}!"}),
        {"routine": source},
    )
    for number in range(1, 8):
        answer = office.task("partner", "desk", {"id": number}, *steps, input=ID, output={})
    assert (answer["result"], answer["answered_by"]) == ({"done": "filed!"}, "model")
    [obstacle] = [line["obstacle"] for line in office.node.lines("routine", "list", "--as", "desk")]
    assert "personal data from the skill customer may not go to the caller" in obstacle


def test_a_spot_check_shows_the_model_only_stand_ins_and_keeps_the_routine(office):
    def checked():
        [learned] = office.node.lines("routine", "list", "--as", "spot")
        return learned["model_calls"]

    office.serve_records("spot", "")
    for number in range(1, 8):
        office.task("hr", "spot", {"id": number}, *TELL, input=ID, output={})
    before = checked()
    for number in range(1, 31):
        answer = office.task("hr", "spot", {"id": number}, *TELL, input=ID, output={})
    until("the spot check", lambda: checked() > before, PATIENCE)
    answer = office.task("hr", "spot", {"id": 9}, *TELL, input=ID, output={})
    assert (answer["result"], answer["answered_by"]) == ({"number": ssn(9)}, "routine")
    assert "provider" not in office.leaks(*map(ssn, range(1, 31)))


def test_a_new_label_voids_what_was_recorded_without_it(office):
    office.serve_records("later", "")
    steps = TELL[0], say({"city": "{{plain customer.city}}"})
    for number in range(1, 8):
        answer = office.task("hr", "later", {"id": number}, *steps, input=ID, output={})
    assert answer["answered_by"] == "routine"
    assert "Oslo" in json.dumps(
        office.node.lines("routine", "list", "--as", "later") + office.provider.requests
    )

    office.node.one(
        "agent",
        "update",
        "later",
        "--policy",
        office.policy("later", '[skill.customer]\nresult.city = "personal"'),
    )
    until(
        "the purge", lambda: office.node.one("routine", "list", "--as", "later")["routines"] == [], PATIENCE
    )
    office.provider.requests.clear()
    for number in range(1, 8):
        answer = office.task("hr", "later", {"id": number}, *steps, input=ID, output={})
    assert (answer["result"], answer["answered_by"]) == ({"city": "Oslo"}, "routine")
    assert "Oslo" not in json.dumps(office.provider.requests)


def test_a_cleared_sink_gets_the_real_value(office):
    labels = (
        '[clearance]\naudit = ["personal", "financial"]\nexchanges = "personal"\nmodels.obedient = "personal"'
    )
    office.serve_records("open", labels)
    for number in range(501, 508):
        answer = office.task("hr", "open", {"id": number}, *TELL, input=ID, output={})
    assert answer["answered_by"] == "routine"
    assert office.leaks(ssn(501)) == {"provider", "audit", "disk"}


def test_an_agent_is_kept_from_the_model(office):
    policy = office.folder / "quiet.toml"
    policy.write_text('version = 1\nmodel = false\n[[rule]]\nallow = "anyone"\n')
    office.add("quiet", "--policy", str(policy))
    assert not office.node.one("agent", "show", "quiet")["understands"]
    assert office.ask("hr", "quiet", say("Hello"))["error"]["code"] == "not_understood"
    assert (
        office.task("partner", "quiet", {"id": 1}, say({}), input=ID, output={})["error"]["code"]
        == "not_understood"
    )
    assert office.provider.requests == []


def test_the_calling_sides_model_gets_stand_ins_for_what_the_other_agent_labels(office):
    office.serve_records("typed", "[skill.customer]\nresult.city = 'personal'")
    policy = office.folder / "typed.toml"
    policy.write_text("model = false\n" + policy.read_text())
    office.node.one("agent", "update", "typed", "--policy", str(policy))
    steps = TELL[0], say({"number": "{{plain customer.ssn}}", "city": "{{plain customer.city}}"})
    for number in range(601, 608):
        answer = office.task("hr", "typed", {"id": number}, *steps, input=ID, output={})
        assert answer["result"] == {"number": ssn(number), "city": "Oslo"}
    assert answer["answered_by"] == "routine"
    assert "Oslo" not in json.dumps(office.provider.requests)
    assert office.leaks(ssn(601)) == set()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[rule]]\ndeny = "anyone"\nclearance = "personal"', "for a rule that allows"),
        ('[skill.a]\nresult."cards[0]" = "personal"', "is not a path"),
        ("[skill.a]\nresult.ssn = []", "labels nothing"),
        ('[skill.a]\nlabel = "personal"', "label"),
        ('[skill.a]\nlabels = "very personal"', "cannot name a label"),
        ('[patterns]\npersonal = "\\b[0-9]+"', "single quotes"),
        ("[patterns]\npersonal = '^[0-9]+$'", "inside a sentence"),
        ("[patterns]\npersonal = '('", "unclosed"),
    ],
)
def test_a_mistake_in_a_policy_is_refused_with_its_cause(office, text, cause):
    policy = office.folder / "wrong.toml"
    policy.write_text(f"version = 1\n{text}\n")
    assert cause in office.node.fails("agent", "update", "desk", "--policy", str(policy))["message"]


def test_a_label_for_a_skill_or_a_field_that_is_not_there_is_a_warning(office):
    office.serve_records(
        "typo", '[skill.costumer]\nlabels = "personal"\n[skill.customer]\nresult.town = "personal"'
    )
    assert "costumer" in office.node.warnings() and "town of customer" in office.node.warnings()
