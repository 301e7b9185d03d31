"""The service calls of the Schema-Guided Dialogue data set, with a scripted model that errs one time in ten.

Callers use the data set's own field names, and services those of one of its SGD-X variants.
"""

import json
import os
import random
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest
from stage import Skill, Stage, Task, call_task, post
from tasks import TEXT, listing, record

DATA = Path(__file__).parents[3] / "shared/data/sgd"
SLOW = "KERYX_SLOW" in os.environ
WARM_UP = 10

pytestmark = pytest.mark.skipif(not DATA.exists(), reason="the SGD data set is not in shared/data/sgd")


def shape(service, intent):
    """The schemas of a method's request and of one result."""
    choices = {slot["name"]: slot["possible_values"] for slot in service["slots"] if slot["is_categorical"]}
    taken = [*intent["required_slots"], *intent["optional_slots"]]
    fields = {name: TEXT | ({"enum": choices[name]} if name in choices else {}) for name in taken}
    given = intent["result_slots"]
    return record(intent["optional_slots"], **fields), record(given, **dict.fromkeys(given, TEXT))


def make_task(ours, theirs, method, current):
    """`current` holds the call that is being made, whose results the skill gives."""
    index = [intent["name"] for intent in ours["intents"]].index(method)
    intent, their_intent = ours["intents"][index], theirs["intents"][index]
    there = {mine["name"]: other["name"] for mine, other in zip(ours["slots"], theirs["slots"], strict=True)}
    back = {other: mine for mine, other in there.items()}
    (request, result), (their_request, their_result) = shape(ours, intent), shape(theirs, their_intent)
    skill = their_intent["name"]

    def rename(fields, names):
        return {names[key]: value for key, value in fields.items()}

    def answer(q, call):
        return {"results": [rename(one, back) for one in call(skill, rename(q, there))["found"]]}

    def made_up(names, number, schemas):
        """As the prompt asks, it varies every field. It knows the schemas, and none of the real values."""
        options = {name: schemas.get(name, {}).get("enum") for name in names}
        return {
            name: some[number % len(some)] if some else f"Some {name} {number}"
            for name, some in options.items()
        }

    def example(number):
        optional = [
            name for name in intent["optional_slots"] if random.Random(f"{name}{number}").random() < 0.6
        ]
        return made_up([*intent["required_slots"], *optional], number, request["properties"])

    def imagined(q):
        roll = random.Random(repr(q))
        return {
            "found": [
                made_up(their_intent["result_slots"], roll.randrange(999), {}) | q
                for _ in range(roll.randint(1, 2))
            ]
        }

    served = Skill(
        lambda _: {"found": [rename(one, there) for one in current["results"]]},
        their_request,
        record(found=listing(their_result)),
        idempotent=not intent["is_transactional"],
    )
    routine = f"""const there = {json.dumps(there)}, back = {json.dumps(back)};
        const rename = (fields, names) => Object.fromEntries(Object.entries(fields).map(([key, value]) => [names[key], value]));
        return {{results: skills.{skill}(rename(q, there)).found.map((one) => rename(one, back))}}"""
    output = record(results=listing(result))
    return Task(
        intent["description"],
        request,
        output,
        {skill: served},
        answer,
        example,
        routine,
        imagined={skill: imagined},
    )


@pytest.mark.timeout(1800)
def test_real_service_calls_become_model_free_and_no_routine_is_wrong(node, tmp_path):
    ours, theirs = (json.loads((DATA / name).read_text()) for name in ("schema.json", "schema-v3.json"))
    services = {mine["service_name"]: (mine, other) for mine, other in zip(ours, theirs, strict=True)}
    methods = defaultdict(list)
    for line in (DATA / "calls.jsonl").read_text().splitlines():
        call = json.loads(line)
        methods[call["service"], call["method"]].append(call)
    chosen = list(methods.items())[:: 1 if SLOW else 15]

    later = []
    with closing(Stage(error_rate=0.1)) as stage:
        for name in ("server", "talker"):
            (tmp_path / name).mkdir()
            budgets = ("per_day", "per_caller", "for_strangers")
            (tmp_path / name / "keryx.toml").write_text(
                "[limits]\n" + "".join(f"model_tokens_{one} = 100_000_000\n" for one in budgets)
            )
        server = node("server", *stage.flags("server"))
        join = ("--join", server.status()["addresses"][0])
        talker = node("talker", *stage.flags("talker"), *join, "--negotiation", "never")
        caller = node("caller", "--listen", "127.0.0.1:0", *join)
        for number, ((service, method), calls) in enumerate(chosen):
            current = {}
            stage.task = task = make_task(*services[service], method, current)
            learning, talking = (
                stage.add(member, f"service-{number}", task.skills) for member in (server, talker)
            )
            history = ""
            for call in calls:
                current |= call
                request = call["parameters"]
                answer = call_task(caller, learning, task, request)
                if answer.get("answered_by") == "routine":
                    assert answer["result"] == {"results": call["results"]}, (method, request)
                history += "r" if answer.get("model_calls") == 0 else "m" if "result" in answer else "!"
                post(caller, "asks", {"to": talking, "text": "Please: " + json.dumps({"request": request})})
            learned = server.one("--as", f"service-{number}", "routine", "list")
            print(history, service, method, learned["obstacle"] or "")
            later += history[WARM_UP:]
    share = later.count("r") / len(later)
    saving = stage.tokens["talker"] / stage.tokens["server"]
    print(
        f"{share:.1%} of {len(later)} later calls were model-free; {saving:.1f} times cheaper than words (simulated)"
    )
    assert share >= 0.9
    # The small form has too few calls to repay its learning.
    assert saving >= 6 or not SLOW
