"""The local API, as a program in any language meets it, and `keryx apply`."""

import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import jsonschema
import pytest
from openapi_spec_validator import validate
from test_anp import SKILLS
from test_mcp import WORKSHOP


@pytest.fixture
def lone(node):
    return node("lone", "--listen", "127.0.0.1:0")


def client(node, token=None):
    return httpx.Client(
        base_url=node.api[0], headers={"Authorization": f"Bearer {token or node.api[1]}"}, timeout=60
    )


def test_the_openapi_document_is_valid_and_true_to_the_answers(lone):
    api = client(lone)
    validate(document := api.get("/v1/openapi.json").json())
    api.post("/v1/agents/default/outbox", json={"to": lone.did, "messages": [{"text": "hi"}]})
    lone.one("send", lone.did, "again", "--wait", "delivered")
    for path in [
        "status",
        "limits",
        "agents",
        "agents/{agent}",
        "agents/{agent}/inbox",
        "agents/{agent}/outbox",
        "agents/{agent}/routines/{id}",
    ]:
        response, responses = (
            api.get("/v1/" + path.format(agent="default", id="none")),
            document["paths"][f"/v1/{path}"]["get"]["responses"],
        )
        content = responses["200" if response.is_success else "default"]["content"][
            response.headers["content-type"]
        ]
        jsonschema.validate(
            json.loads(response.text.splitlines()[0]),
            content["schema"] | {"components": document["components"]},
        )
    assert "folow" in api.get("/v1/inbox?folow=true").json()["error"]["message"]


def test_a_scoped_token_acts_as_its_agent_alone_until_it_is_revoked(lone):
    did = lone.one("agent", "add", "rené", "--allow", "anyone")["did"]
    made = lone.one("token", "add", "for the shop", "--as", "rené")
    api = client(lone, made["token"])
    for path, operations in api.get("/v1/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            status = {
                agent: api.request(
                    method, path.format(agent=agent, id="x", hash="x", did="x", group="x"), content="{"
                ).status_code
                for agent in ("rené", "default")
            }
            assert (status["rené"] == 403) == (operation["tags"] == ["admin token"]), (method, path)
            assert status["default"] == 403 or "{agent}" not in path, (method, path)
    assert client(lone, made["token"].replace("ren%C3%A9", "default")).get("/v1/limits").status_code == 401
    assert made["token"] not in json.dumps(lone.lines("token", "list", "--as", "rené"))

    with api.stream(
        "GET", "/v1/agents/rené/inbox?follow=true", headers={"Accept": "text/event-stream"}
    ) as response:
        lone.one("send", did, "one\ntwo")
        events = (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))
        assert (response.headers["content-type"], next(events)["text"]) == ("text/event-stream", "one\ntwo")
        lone.one("token", "remove", made["id"], "--as", "rené")
        with pytest.raises(httpx.RemoteProtocolError):
            next(events)
    assert api.get("/v1/limits").status_code == 401


def test_an_answer_that_comes_before_the_body_says_that_the_connection_closes(node):
    lone = node("lone", "--listen", "127.0.0.1:0", "--public", "127.0.0.1:0")
    for url in lone.api[0], lone.status()["public"]:
        with socket.create_connection(("127.0.0.1", int(url.split(":")[2]))) as connection:
            connection.sendall(b"POST /v1/stop HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n")
            assert b"connection: close" in connection.makefile("rb").read()


def test_one_plain_socket_serves_a_skill_and_calls_it(lone):
    did, (url, token) = lone.one("agent", "add", "raw", "--allow", "anyone")["did"], lone.api
    with (
        socket.create_connection(("127.0.0.1", int(url.split(":")[2]))) as connection,
        connection.makefile("rw") as wire,
    ):

        def exchange(frame, count):
            print(json.dumps(frame), file=wire, flush=True)
            return sorted(
                (json.loads(wire.readline()) for _ in range(count)), key=lambda frame: frame["id"] or 0
            )

        head = f"Host: localhost\r\nAuthorization: Bearer {token}\r\nConnection: upgrade\r\nUpgrade: keryx-session"
        print(f"GET /v1/session HTTP/1.1\r\n{head}\r\n\r", file=wire, flush=True)
        assert "101" in "".join(iter(wire.readline, "\n"))
        serve = {"id": 1, "request": "POST /v1/agents/raw/serving", "body": {"skills": [{"name": "twice"}]}}
        assert exchange(serve, 1) == [{"id": 1, "item": {"event": "ready"}}]
        [work] = exchange(
            {
                "id": 2,
                "request": "POST /v1/agents/default/calls",
                "body": {"to": did, "skill": "twice", "request": 4},
            },
            1,
        )
        assert (work["item"]["request"], work["item"]["caller"]) == (4, lone.did)
        frames = exchange(
            {"id": 3, "request": f"POST /v1/agents/raw/serving/{work['item']['id']}", "body": {"result": 8}},
            4,
        )
        assert (frames[0]["item"]["result"], frames[1]) == (8, {"id": 2, "done": True})
        exchange({"id": 4, "request": "GET /v1/limits", "quiet": True}, 0)
        [failure] = exchange({"id": 5, "request": "GET /v1/nothing", "quiet": True}, 1)
        assert (failure["id"], failure["error"]["code"]) == (5, "not_found")
        file = {"id": 6, "request": f"POST /v1/agents/default/outbox/file?to={did}", "body": "bytes"}
        assert "only JSON" in exchange(file, 1)[0]["error"]["message"]
        assert exchange({"request": 5}, 1)[0]["error"]["code"] == "invalid_input"
        assert wire.readline() == ""
    assert lone.fails("call", did, "twice", "4", "--timeout", "2")["code"] == "unreachable"


def test_a_program_answers_asks_once_each_and_its_state_stays_until_it_is_replaced(lone):
    api = client(lone)
    did = lone.one("agent", "add", "guide", "--allow", "anyone")["did"]
    serving = "/v1/agents/guide/serving"
    with api.stream("POST", serving, json={"skills": [], "ask": True}) as work, ThreadPoolExecutor() as pool:
        events = map(json.loads, work.iter_lines())
        assert next(events) == {"event": "ready"}

        def exchange(reply, conversation=None):
            ask = {"to": did, "text": "hi", "conversation": conversation}
            asking = pool.submit(api.post, "/v1/agents/default/asks", json=ask)
            event = next(events)
            assert api.post(f"{serving}/{event['id']}", json=reply).is_success
            return event, asking.result().json()

        first, answer = exchange({"result": "one", "state": [1]})
        assert (first["history"], first["state"], first["caller"]) == ([], None, lone.did)
        replies = [{"result": 2}, {"error": "no", "state": 3}, {"result": "", "state": None}, {}]
        rounds = [exchange(reply, answer["conversation"]) for reply in replies]
        assert [(event["state"], len(event["history"])) for event, _ in rounds] == [
            ([1], 2),
            ([1], 4),
            ([1], 4),
            (None, 6),
        ]
        assert [answer.get("result") for _, answer in rounds] == ["2", None, "", None]
        event, answer = exchange({"result": "a", "more": True})
        assert "one reply" in answer["error"]["message"]
        assert next(events) == {"event": "cancel", "id": event["id"]}
    lone.kill()
    lone.start()
    assert lone.fails("ask", did, "hi")["code"] == "unreachable"
    assert "answered by a program that is not connected" in lone.warnings()


def test_apply_declares_hundreds_of_agents_and_changes_only_what_differs(lone, tmp_path, monkeypatch):
    def apply(text, *flags):
        file.write_text(text)
        return {
            line["name"]: (line["action"], line["changes"]) for line in lone.lines("apply", str(file), *flags)
        }

    file = tmp_path / "agents.toml"
    monkeypatch.setenv("SHOP_KEY", "s3cret")
    many = "".join(f'[[agent]]\nname = "a{number}"\nallow = "anyone"\n' for number in range(300))
    text = (
        many
        + f'[[agent]]\nname = "shop"\nallow = ["anyone"]\nmcp = "{WORKSHOP}"\nenv = {{ SECRET = "${{SHOP_KEY}}" }}\n'
    )
    for flags, count in [(["--dry-run"], 1), ([], 302)]:
        assert [action for action, _ in apply(text, *flags).values()] == ["created"] * 301
        assert len(lone.lines("agent", "list")) == count
    assert lone.one("call", lone.one("agent", "show", "shop")["did"], "about")["result"]["secret"] == "s3cret"

    changed = text.replace('"a7"\nallow = "anyone"', '"a7"\ndescription = "Seven"')
    for broken, cause in [
        ('name = "a1"', "twice"),
        ('name = "no good"', "no good"),
        ('name = "x"\nskils = "y"', "line 9"),
    ]:
        file.write_text(f"{changed}[[agent]]\n{broken}\n")
        assert cause in lone.fails("apply", str(file))["message"]
    for flags in [["--dry-run"], []]:
        differing = {name: what for name, what in apply(changed, *flags).items() if what[0] != "unchanged"}
        assert differing == {"a7": ("updated", ["description", "allow"])}
    assert {action for action, _ in apply(changed).values()} == {"unchanged"}
    monkeypatch.delenv("SHOP_KEY")
    assert "SHOP_KEY" in lone.fails("apply", str(file))["message"]


def test_a_setting_that_would_do_nothing_is_refused(lone, tmp_path):
    api, agent = client(lone), {"name": "shop", "forget": ["anyone"]}
    for path, body, cause in [
        ("agents", agent, "`forget`"),
        ("apply", {"agents": [agent]}, "`forget`"),
        ("backup", {"file": str(tmp_path / "out"), "name": "shop"}, "`name`"),
        ("agents/default/export", {"file": str(tmp_path / "out"), "name": "shop"}, "`name`"),
    ]:
        assert cause in api.post(f"/v1/{path}", json=body).json()["error"]["message"]
    assert ([agent["name"] for agent in lone.lines("agent", "list")], (tmp_path / "out").exists()) == (
        ["default"],
        False,
    )


def test_a_policy_that_misspells_a_skill_is_warned_of_when_it_is_given(lone, tmp_path):
    def said(*arguments):
        command = ["keryx", "--home", lone.home, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr

    for name in "count-words", "count-wrods":
        (tmp_path / name).write_text(f'version = 1\n[[rule]]\ndeny = "anyone"\nskills = "{name}"\n')
    (tmp_path / "agents").write_text(f'[[agent]]\nname = "b"\nskills = "{SKILLS}"\npolicy = "count-wrods"\n')
    warning = "skills that it does not have: count-wrods"
    assert warning in said("agent", "add", "a", "--skills", SKILLS, "--policy", "count-wrods")
    assert said("apply", "agents").count(warning) == 1
    assert "Warning" not in said("agent", "update", "a", "--policy", "count-words")
    assert warning in said("agent", "update", "a", "--policy", "count-wrods")


def test_apply_takes_one_tool_as_a_string_and_a_search_shows_no_tunnel(lone, tmp_path):
    file = tmp_path / "agents.toml"
    file.write_text(f'[[agent]]\nname = "shop"\nallow = "anyone"\nmcp = "{WORKSHOP}"\ntools = "about"\n')
    assert lone.one("find", lone.one("apply", str(file))["did"])["skills"] == ["about"]


def test_an_mcp_endpoint_reads_a_body_within_the_nodes_bounds(lone):
    url = lone.one("connect", lone.did, "--mcp")["url"]
    response = httpx.post(url, content=b" " * ((4 << 20) + 1), timeout=60)
    assert (response.status_code, response.json()["error"]["code"]) == (413, "too_large")


def test_an_agora_server_that_stalls_in_its_reply_is_given_up_on(lone, server):
    url = server("junk_server.py").url
    did = lone.one(
        "agent", "add", "slow", "--allow", "anyone", "--agora", f"{url}/stall", "--backend-timeout", "1"
    )["did"]
    assert "backend_timeout" in lone.fails("ask", did, "hi", "--timeout", "60")["message"]
