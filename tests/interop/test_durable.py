"""Durable calls to a skill whose program is away wait for it, in order, and hold up no other call."""

import json

import httpx
from harness import until
from network import PATIENCE


def test_calls_to_an_absent_program_step_aside(node, tmp_path):
    skills = tmp_path / "skills.toml"
    skills.write_text('[[skill]]\nname = "echo"\ndescription = "Echoes"\ncommand = ["cat"]\n')
    bob = node("bob", "--listen", "127.0.0.1:0")
    did = bob.one("agent", "add", "shop", "--allow", "anyone", "--skills", str(skills))["did"]
    url, token = bob.api
    api = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=PATIENCE)

    def serving():
        return api.stream("POST", "/v1/agents/shop/serving", json={"skills": [{"name": "away"}]})

    def call(skill, request, *flags):
        return bob.one("call", did, skill, str(request), "--durable", "--wait", "delivered", *flags)["id"]

    def reply(call):
        def find():
            return next((mail["reply"] for mail in bob.lines("inbox") if mail["reply_to"] == call), None)

        return until("the reply", find, PATIENCE, 0.05)

    with api:
        with serving() as program:
            next(program.iter_lines())
        until(
            "the program to be gone",
            lambda: bob.fails("call", did, "away", "0", "--timeout", "2")["code"] == "unreachable",
            PATIENCE,
            0.05,
        )
        call("away", 1)
        brief = call("away", 2, "--ttl", "3")
        call("away", 3)
        assert reply(call("echo", 4))["result"] == 4
        assert reply(brief)["error"]["code"] == "expired"

        with serving() as program:
            calls = (
                event for event in map(json.loads, filter(None, program.iter_lines())) if "request" in event
            )
            for expected in (1, 3):
                event = next(calls)
                assert event["request"] == expected
                api.post(f"/v1/agents/shop/serving/{event['id']}", json={"result": None}).raise_for_status()
