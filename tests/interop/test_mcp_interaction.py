"""What an MCP server says and asks while it works, for hosts of either era, through two nodes."""

import asyncio
import base64
import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import packages
import pytest
from harness import end, until
from mcp import types
from network import PATIENCE
from test_mcp import fault, http, names, stdio
from test_odd_servers import ask_as_host, lone, reply, web  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
slow = pytest.mark.skipif(not os.environ.get("KERYX_SLOW"), reason="slow; `make test-all` runs it")
HOSTS = [(stdio, "legacy"), (http, "auto"), (http, "legacy"), (stdio, "auto")]
TASKS = "io.modelcontextprotocol/tasks"


def published(name):
    return str(packages.mcp_servers() / f"mcp-server-{name}")


class Person:
    """Answers whatever a server asks of a host."""

    def __init__(self, *roots):
        self.roots = [types.Root(uri=root.as_uri()) for root in roots]
        self.told = asyncio.Queue()

    def host(self, connect, node, did, mode):
        async def sample(*_):
            return types.CreateMessageResult(
                role="assistant", model="m", content=types.TextContent(text="Hei")
            )

        async def elicit(*_):
            return types.ElicitResult(action="accept", content={"name": "Ann", "interpretation": "snake"})

        async def roots(*_):
            return types.ListRootsResult(roots=self.roots)

        return connect(
            node,
            did,
            mode=mode,
            sampling_callback=sample,
            elicitation_callback=elicit,
            list_roots_callback=roots,
            message_handler=self.told.put,
            log_level="warning",
        )

    async def hears(self, kind):
        async with asyncio.timeout(PATIENCE):
            while not isinstance(message := await self.told.get(), kind):
                pass
        return message.params


async def text(host, tool, **arguments):
    return " ".join(block.text for block in (await host.call_tool(tool, arguments)).content)


async def hears_update(person, host, mode, uri, trigger):
    if mode == "legacy":
        await host.subscribe_resource(uri)
        await trigger()
        assert str((await person.hears(types.ResourceUpdatedNotification)).uri) == uri
        await host.unsubscribe_resource(uri)
        return
    async with host.listen(resource_subscriptions=[uri]) as changes:
        await trigger()
        assert (await asyncio.wait_for(anext(changes), PATIENCE)).uri == uri


@pytest.mark.parametrize("hosts", [HOSTS[:2], pytest.param(HOSTS[2:], marks=slow)], ids=["some", "others"])
async def test_a_legacy_server_asks_and_tells_a_host_of_either_era(alice, bob, tmp_path, hosts):
    (work := tmp_path / "work").mkdir()
    did = bob.add("all", "--mcp", published("everything"), "--roots", str(work))
    for connect, mode in hosts:
        person = Person(work, tmp_path)
        async with person.host(connect, alice, did, mode) as host:
            assert "trigger-sampling-request" in await names(host)
            assert "Hei" in await text(host, "trigger-sampling-request", prompt="Greet me")
            assert "Ann" in await text(host, "trigger-elicitation-request")
            assert re.findall("file://\\S+", await text(host, "get-roots-list")) == [work.as_uri()]
            uri = "demo://resource/dynamic/text/1"
            await hears_update(
                person, host, mode, uri, lambda host=host: text(host, "toggle-subscriber-updates")
            )
    async with http(alice, did) as host:
        assert "trigger-sampling-request" not in await names(host)
    assert "withh" not in alice.warnings() + bob.warnings() and "--roots" in bob.warnings()


async def test_a_modern_server_asks_and_tells_a_host_of_either_era_and_again_after_a_restart(
    alice, bob, server
):
    did = bob.add("show", "--mcp", server("mcp_showcase.py", "modern").url)
    for connect, mode in HOSTS:
        person = Person()
        async with person.host(connect, alice, did, mode) as host:
            answers = json.loads(await text(host, "test_input_required_result_multiple_inputs"))
            assert (answers["user_name"]["content"]["name"], answers["greeting"]["model"]) == ("Ann", "m")
            assert "step2" in await text(host, "test_input_required_result_multi_round")
            if mode == "legacy":
                await host.set_logging_level("warning")
            await text(host, "test_logging_tool")
            assert (await person.hears(types.LoggingMessageNotification)).data == "loud"
            uri = "test://static-text"
            await hears_update(person, host, mode, uri, lambda host=host: text(host, "test_trigger_update"))
    assert "only an MCP host" in alice.fails("call", did, "test_input_required_result_sampling")["message"]

    person = Person()
    async with person.host(stdio, alice, did, "legacy") as host:
        await host.subscribe_resource("test://static-text")
        for member in (bob, alice):
            await asyncio.to_thread(member.stop)
            assert "drain_secs" not in member.home.with_suffix(".log").read_text()
            await asyncio.to_thread(member.start)
            await person.hears(types.ResourceUpdatedNotification)
            member.check_alive()
        await text(host, "test_trigger_prompt_change")
        await person.hears(types.PromptListChangedNotification)


def test_a_legacy_host_on_a_url_keeps_its_session_and_its_subscription_when_its_node_restarts(lone, server):  # noqa: F811
    did = lone.one(
        "agent", "add", "show", "--allow", "anyone", "--mcp", server("mcp_showcase.py", "both").url
    )["did"]
    url = lone.one("connect", did, "--mcp")["url"]
    with httpx.Client(timeout=PATIENCE) as host:

        def post(method, **params):
            return host.post(url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

        hello = post("initialize", protocolVersion="2025-11-25", capabilities={"roots": {}})
        host.headers["Mcp-Session-Id"] = hello.headers["Mcp-Session-Id"]
        assert '"result"' in post("resources/subscribe", uri="test://static-text").text
        lone.kill()
        lone.start()
        with host.stream("GET", url) as stream:
            assert any(
                "test://static-text" in line for _, line in zip(range(40), stream.iter_lines(), strict=False)
            )
        assert host.delete(url).status_code == 200
        assert post("ping").status_code == 404


async def test_a_large_file_passes_and_a_hosts_roots_open_no_other_folder(alice, bob, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (image := shared / "photo.png").write_bytes(os.urandom(1_700_000))
    (secret := tmp_path / "secret.txt").write_text("hunter2")
    did = bob.add("files", "--mcp", f"{published('filesystem')} {shared}")
    async with Person(tmp_path).host(stdio, alice, did, "legacy") as host:
        result = await host.call_tool("read_media_file", {"path": str(image)})
        assert base64.b64decode(result.content[0].data) == image.read_bytes()
        await asyncio.to_thread(
            until, "the roots to be asked for", lambda: "--roots" in bob.warnings(), PATIENCE
        )
        assert "Access denied" in await text(host, "read_text_file", path=str(secret))
    reply = alice.one("call", did, "read_media_file", json.dumps({"path": str(image)}))["result"]
    assert base64.b64decode(reply["content"][0]["data"]) == image.read_bytes()


@slow
async def test_a_legacy_servers_task_is_its_callers_alone_and_is_awaited_for_one_that_knows_no_tasks(
    alice, bob
):
    did = bob.add("all", "--mcp", published("everything"), "--share-session")
    call = {"name": "simulate-research-query", "arguments": {"topic": "owls"}}
    [begun] = ask_as_host(alice, did, ("tools/call", call | {"task": {}}))
    task = {"taskId": begun["task"]["taskId"]}
    listed, result = ask_as_host(alice, did, ("tasks/list", {}), ("tasks/result", task))
    assert (len(listed["tasks"]), "owls" in result["content"][0]["text"]) == (1, True)
    assert ask_as_host(bob, did, ("tasks/list", {}))[0]["tasks"] == []
    stolen = bob.one("call", did, "keryx.mcp", json.dumps({"method": "tasks/result", "params": task}))
    assert "no task" in stolen["result"]["failure"]["message"]
    assert "owls" in alice.one("call", did, call["name"], '{"topic": "owls"}')["result"]

    bob.one("agent", "update", "all", "--share-session=false", "--accept")
    async with Person().host(http, alice, did, "auto") as host:
        assert "snake" in await text(host, call["name"], topic="python", ambiguous=True)


async def test_a_modern_servers_task_and_its_unknown_fields_and_methods_pass(lone, web):  # noqa: F811
    tool = {
        "name": "render",
        "inputSchema": {"type": "object", "properties": {"zone": {"type": "string", "x-mcp-header": "Zone"}}},
        "securitySchemes": [{"type": "noauth"}],
        "annotations": {"cost": "high"},
    }
    form = {
        "method": "elicitation/create",
        "params": {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}},
    }
    updates = []

    def answer(request, body):
        params = (body or {}).get("params", {})
        task = {"taskId": "t1", "status": "working", "pollIntervalMs": 1}
        match (body or {}).get("method"):
            case "server/discover":
                capabilities = {"tools": {}, "extensions": {TASKS: {}}}
                return reply(body, {"supportedVersions": ["2026-07-28"], "capabilities": capabilities})
            case "tools/list":
                return reply(body, {"tools": [tool, {"description": "It has no name"}]})
            case "tools/call" if TASKS not in json.dumps(params["_meta"]):
                error = {
                    "code": -32021,
                    "message": "No",
                    "data": {"requiredCapabilities": {"extensions": {TASKS: {}}}},
                }
                return 400, {}, {"jsonrpc": "2.0", "id": body["id"], "error": error}
            case "tools/call":
                return reply(
                    body,
                    task
                    | {"resultType": "task", "got": [params.get("tint"), request.headers["Mcp-Param-Zone"]]},
                )
            case "tasks/get" if not updates:
                return reply(body, task | {"status": "input_required", "inputRequests": {"who": form}})
            case "tasks/get":
                result = {"content": [{"type": "text", "text": updates[0]["who"]["content"]["name"]}]}
                return reply(body, task | {"status": "completed", "result": result})
            case "tasks/update":
                updates.append(params["inputResponses"])
                return reply(body, {})
            case "themes/list":
                return reply(body, {"themes": ["dark"]})
        return 404, {}, None

    did = lone.one("agent", "add", "odd", "--allow", "anyone", "--mcp", web(answer))["did"]
    async with Person().host(stdio, lone, did, "legacy") as host:
        assert await text(host, "render") == "Ann"
    assert lone.one("call", did, "render", "{}")["result"] == "Ann"

    url = lone.one("connect", did, "--mcp")["url"]

    def post(method, params, **headers):
        meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {"extensions": {TASKS: {}}}}
        params |= {"_meta": {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}}
        headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": method} | {
            f"mcp-{name.replace('_', '-')}": value for name, value in headers.items()
        }
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return json.loads(
            httpx.post(url, json=body, headers=headers, timeout=PATIENCE).text.rpartition("data: ")[2]
        )

    assert post("tools/list", {})["result"]["tools"] == [tool]
    assert "no task" in post("tasks/get", {"taskId": "t1"}, name="t1")["error"]["message"]
    call = {"name": "render", "arguments": {"zone": "eu"}, "tint": "red"}
    assert post("tools/call", call, name="render", param_zone="us")["error"]["code"] == -32020
    assert post("tools/call", call, name="render", param_zone="eu")["result"]["got"] == ["red", "eu"]
    assert post("tasks/get", {"taskId": "t1"}, name="t1")["result"]["status"] == "completed"
    assert post("themes/list", {})["result"]["themes"] == ["dark"]
    lone.one("agent", "update", "odd", "--tools", "render")
    assert post("themes/list", {})["error"]["code"] == -32601


async def test_a_server_on_the_old_sse_transport_works(lone, server):  # noqa: F811
    did = lone.one("agent", "add", "old", "--allow", "anyone", "--mcp", server("mcp_showcase.py", "sse").url)[
        "did"
    ]
    assert lone.one("call", did, "test_simple_text")["result"] == "Some text"
    async with Person().host(http, lone, did, "legacy") as host:
        assert await text(host, "test_sampling", prompt="Greet me") == "LLM response: Hei"
        assert (await fault(host.read_resource("test://none"))).code in (-32002, -32602)


def log_in(node, *arguments):
    """Follows the link that the command prints, as a browser would."""
    with subprocess.Popen(
        [*node.command, "agent", *arguments, "--login"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as command:
        try:
            link = next(line for line in command.stderr if line.startswith("http"))
            assert httpx.get(link.strip(), follow_redirects=True).status_code == 200
            return json.loads(command.communicate(timeout=PATIENCE)[0])["did"]
        finally:
            end(command)


def test_the_operator_logs_in_once_and_the_tokens_are_renewed_also_after_a_restart(lone, server):  # noqa: F811
    url = server("mcp_login_server.py").url
    assert "--login" in lone.fails("agent", "add", "wiki", "--mcp", url)["message"]
    did = log_in(lone, "add", "wiki", "--allow", "anyone", "--mcp", url)

    def grants(_=None):
        return lone.one("call", did, "history")["result"]["grants"]

    assert grants() == ["login"]
    httpx.post(url.replace("/mcp", "/expire"))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(grants, range(4))) == [["login", "refresh"]] * 4
    lone.kill()
    lone.start()
    httpx.post(url.replace("/mcp", "/expire"))
    lone.one("agent", "update", "wiki", "--accept")
    assert grants() == ["login", "refresh", "refresh"]

    httpx.post(url.replace("/mcp", "/revoke"))
    assert "is down" in lone.fails("call", did, "history")["message"]
    assert "log in again" in lone.warnings()
    log_in(lone, "update", "wiki", "--mcp", url)
    assert grants()[-1] == "login"
