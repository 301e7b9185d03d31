"""What one caller of a bridge can see: no other caller's state, and nothing that it may not use."""

import json
import os
import shlex
import sys
import uuid
from urllib.parse import unquote

import httpx
import pytest
from harness import until
from network import HERE, PATIENCE
from test_a2a import endpoint, rpc
from test_mcp import WORKSHOP, fault, http, names

TWO_SKILLS = "".join(f'[[skill]]\nname = "{name}"\ncommand = ["cat"]\n' for name in ("echo", "diary"))


@pytest.fixture
def lone(node, tmp_path):
    """Starts a node with these limits, and with the agents ann, ben and eve to call as."""

    def start(**limits):
        (tmp_path / "lone").mkdir(mode=0o700)
        settings = "".join(f"{name} = {value}\n" for name, value in limits.items())
        (tmp_path / "lone/keryx.toml").write_text(f"[limits]\n{settings}")
        member = node("lone", "--listen", "none", "--public", "127.0.0.1:0")
        member.dids = {name: member.one("agent", "add", name)["did"] for name in ("ann", "ben", "eve")}
        return member

    return start


@pytest.fixture(params=["stdio", "http"])
def notebook(request, server, tmp_path):
    if request.param == "http":
        return server("exact_server.py").url + "/mcp"
    return shlex.join([sys.executable, str(HERE / "exact_server.py"), "stdio", str(tmp_path)])


def add(node, name, *flags):
    return node.one("agent", "add", name, *flags)["did"]


def note(node, did, caller, **request):
    return node.one("call", did, "note", json.dumps(request), "--as", caller)["result"]


def limit(node, name, tmp_path, rule):
    policy = tmp_path / f"{uuid.uuid4().hex}.toml"
    policy.write_text(f"version = 1\n{rule}\n")
    node.one("agent", "update", name, "--policy", str(policy))


def only(skill, who="anyone"):
    return f'[[rule]]\nallow = "{who}"\nskills = "{skill}"'


def skills_on(url):
    return [
        skill["id"] for skill in httpx.get(f"{url}/.well-known/agent-card.json", timeout=60).json()["skills"]
    ]


async def test_each_caller_has_its_own_state_unless_the_operator_shares_it(lone, notebook):
    node = lone()
    did = add(node, "book", "--mcp", notebook, "--allow", "anyone")
    note(node, did, "default", text="diary")
    assert [note(node, did, caller)["note"] for caller in ("eve", "default")] == [None, "diary"]
    async with http(node, did) as host:
        assert (await host.call_tool("note", {})).structured_content["note"] == "diary"

    def as_outsider(**request):
        message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"data": request}]}
        params = {"message": message, "metadata": {"skill": "note"}}
        task = rpc(f"{node.status()['public']}/a2a/book", "SendMessage", params)["result"]["task"]
        return task["artifacts"][0]["parts"][0]["data"]["note"]

    # Two people behind one address.
    assert [as_outsider(text="mine"), as_outsider()] == ["mine", None]

    node.one("agent", "update", "book", "--share-session")
    note(node, did, "ann", text="for all")
    assert note(node, did, "eve")["note"] == "for all"


def test_sessions_are_bounded_and_strangers_cannot_take_them_all(lone, notebook):
    node = lone(mcp_processes=2, mcp_sessions=2, mcp_idle_secs=86_400)
    did = add(node, "book", "--mcp", notebook, "--allow", "anyone", "--allow", node.dids["ann"])
    note(node, did, "ben", text="first")
    refusal = node.fails("call", did, "note", "{}", "--as", "eve")
    assert (refusal["code"], "limits.mcp_" in refusal["message"]) == ("overloaded", True)
    assert [note(node, did, caller)["note"] for caller in ("ann", "ben")] == [None, "first"]


def test_an_unused_session_gives_way_but_a_named_callers_never_to_a_stranger(lone, notebook):
    node = lone(mcp_processes=1, mcp_sessions=1, mcp_idle_secs=60)
    named = [flag for name in ("ann", "ben") for flag in ("--allow", node.dids[name])]
    did = add(node, "book", "--mcp", notebook, "--allow", "anyone", *named)

    def outcome(caller):
        url, token = node.api
        request = {"to": did, "skill": "note", "request": {}}
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.post(f"{url}/v1/agents/{caller}/calls", json=request, headers=headers, timeout=60).json()

    note(node, did, "eve", text="gone")
    until("a stranger to give way", lambda: "result" in outcome("ann"), PATIENCE)

    def ben_gets_in():
        assert outcome("eve")["error"]["code"] == "overloaded"
        return outcome("ben").get("result")

    assert until("ann to give way", ben_gets_in, PATIENCE)["note"] is None


def test_an_idle_session_is_ended_with_time_to_clean_up(lone, notebook, tmp_path):
    node = lone(mcp_idle_secs=1)
    did = add(node, "book", "--mcp", notebook, "--allow", "anyone")
    session = note(node, did, "ann", text="diary")["session"]
    if notebook.startswith("http"):
        until("its end", lambda: session not in note(node, did, "eve")["sessions"], PATIENCE)
    else:
        until("its end", lambda: not os.path.exists(f"/proc/{session}/cwd"), PATIENCE)
        assert (tmp_path / session).exists()
    assert note(node, did, "ann")["note"] is None


async def test_naming_tools_closes_resources_and_prompts_unless_they_are_named(lone):
    node = lone()
    did = add(node, "shop", "--mcp", WORKSHOP, "--tools", "add", "--allow", "anyone")

    async def listed(host):
        return (
            [str(one.uri) for one in (await host.list_resources()).resources],
            [one.uri_template for one in (await host.list_resource_templates()).resource_templates],
            [one.name for one in (await host.list_prompts()).prompts],
        )

    def completing(**reference):
        params = {"ref": reference, "argument": {"name": "size", "value": ""}}
        request = json.dumps({"method": "completion/complete", "params": params})
        return node.one("call", did, "keryx.mcp", request)["result"]["failure"]["message"]

    async with http(node, did) as host:
        assert (host.server_capabilities.resources, host.server_capabilities.prompts) == (None, None)
        assert await listed(host) == ([], [], [])
        for uri in ("notes://today", "bytes://3"):
            assert "there is no resource" in (await fault(host.read_resource(uri))).message
        assert "there is no prompt" in (await fault(host.get_prompt("review", {"code": "x"}))).message
    assert "there is no prompt" in completing(type="ref/prompt", name="review")
    assert "there is no resource" in completing(type="ref/resource", uri="bytes://{size}")

    node.one("agent", "update", "shop", "--resources", "bytes://{size}", "--prompts", "review")
    async with http(node, did) as host:
        assert host.server_capabilities.resources
        assert await listed(host) == ([], ["bytes://{size}"], ["review"])
        assert (await host.read_resource("bytes://3")).contents[0].blob == "AAEC"
        assert (await host.get_prompt("review", {"code": "x"})).messages
        for uri in (
            "notes://today",
            "bytes://3/x",
            "bytes://..",
            "bytes://%2e%2e",
            "bytes://a%2Fb",
            "bytes://a%252Fb",
        ):
            assert "there is no resource" in (await fault(host.read_resource(uri))).message
        node.one("agent", "update", "shop", "--resources", "*")
        assert (await host.read_resource("notes://today")).contents[0].text == "Buy milk"
    assert "{+name}" in node.fails("agent", "update", "shop", "--resources", "a://b{?c}")["message"]


async def test_a_host_is_listed_only_the_tools_that_it_may_call_also_while_the_agent_is_away(
    alice, bob, server, tmp_path
):
    did = bob.add("book", "--mcp", server("exact_server.py").url + "/mcp")
    async with http(alice, did) as host:
        assert await names(host) == ["echo", "note"]
        limit(bob, "book", tmp_path, '[[rule]]\ndeny = "anyone"\nskills = "note"')
        assert await names(host) == ["echo"]
        described = alice.one("call", did, "keryx.mcp", '{"method": "keryx/describe", "params": {}}')
        assert "note" not in json.dumps(described)
        bob.one("agent", "deny", "book", alice.did)
        assert (await fault(host.list_tools())).data["keryx"]["code"] == "refused"
        bob.stop()
        assert await names(host) == []


def test_an_a2a_servers_skills_are_for_callers_that_may_call_them_all(lone, server, tmp_path):
    node = lone()
    did = add(node, "far", "--a2a", server("exact_server.py").url, "--allow", node.dids["ann"])
    limit(node, "far", tmp_path, only("echo"))
    assert skills_on(endpoint(node, did, "--as", "ann")) == ["echo", "diary"]
    for url in (endpoint(node, did, "--as", "eve"), f"{node.status()['public']}/a2a/far"):
        assert skills_on(url) == ["message"]
    # The server would choose the skill by the text.
    asked = ("call", did, "echo", '{"text": "Read me the diary"}', "--timeout", "3", "--as")
    assert node.fails(*asked, "eve")["code"] == "refused"
    assert node.one(*asked, "ann")["result"]["text"] == "Read me the diary"
    limit(node, "far", tmp_path, 'approval = "diary"')
    assert "nobody approved" in node.fails(*asked, "ann")["message"]


async def test_every_bridge_shows_only_the_skills_that_its_caller_may_call(lone, tmp_path):
    node = lone()
    (tmp_path / "skills.toml").write_text(TWO_SKILLS)
    did = add(node, "desk", "--skills", str(tmp_path / "skills.toml"))
    limit(node, "desk", tmp_path, only("echo"))
    public = node.status()["public"]
    async with http(node, did) as host:
        assert await names(host) == ["echo"]
    assert skills_on(endpoint(node, did)) == skills_on(f"{public}/a2a/desk") == ["echo"]
    negotiation = {"protocolHash": "negotiation", "body": "Hi"}
    for response in [
        httpx.get(f"{public}/anp/desk/interface.json"),
        httpx.get(f"{public}/agora/desk/wellknown"),
        httpx.post(f"{public}/agora/desk", json=negotiation),
    ]:
        assert ("echo" in unquote(response.text), "diary" in unquote(response.text)) == (True, False), (
            response.url
        )


def test_a_round_of_agoras_negotiation_is_logged_as_a_success(lone, tmp_path):
    node = lone()
    (tmp_path / "skills.toml").write_text(TWO_SKILLS)
    add(node, "desk", "--skills", str(tmp_path / "skills.toml"), "--allow", "anyone", "--audit", "on")
    negotiation = {"protocolHash": "negotiation", "body": "Hi"}
    assert httpx.post(f"{node.status()['public']}/agora/desk", json=negotiation).json()["status"] == "success"

    def replies():
        return [line for line in node.lines("audit", "export", "--as", "desk") if line["event"] == "reply"]

    assert "cancelled" not in json.dumps(until("the entry", replies, PATIENCE))


def test_one_address_cannot_push_out_the_agora_conversations_of_another(lone):
    node = lone()
    add(node, "desk", "--allow", "anyone")
    url = f"{node.status()['public']}/agora/desk"
    opening = {"protocolHash": "negotiation", "body": "Hi", "multiround": True}
    with (
        httpx.Client(transport=httpx.HTTPTransport(local_address="127.0.0.2")) as quiet,
        httpx.Client() as busy,
    ):
        kept = quiet.post(url, json=opening).json()["conversationId"]
        first, *_ = [busy.post(url, json=opening).json()["conversationId"] for _ in range(520)]
        assert quiet.post(f"{url}/conversations/{kept}", json={"body": "More"}).status_code == 200
        assert busy.post(f"{url}/conversations/{first}", json={"body": "More"}).status_code == 404
