"""Push notifications, which the caller's own node posts. The clients are PyPI's a2a-sdk, in both versions."""

import asyncio
import json
import os
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import httpx
import keryx
import pytest
from a2a.client import Client
from a2a.types import (
    AuthenticationInfo,
    DeleteTaskPushNotificationConfigRequest,
    GetTaskPushNotificationConfigRequest,
    ListTaskPushNotificationConfigsRequest,
    SendMessageConfiguration,
    SendMessageRequest,
    StreamResponse,
    Task,
    TaskPushNotificationConfig,
)
from a2a.utils import errors
from a2a_client import valid
from a2a_webhook import Webhook, listening
from harness import run, until
from network import HERE, PATIENCE, Member
from test_a2a import DIALECTS, SUBMITTED, about, connect, endpoint, message, rpc, send

slow = pytest.mark.skipif(
    "KERYX_SLOW" not in os.environ, reason="it starts more nodes; set KERYX_SLOW to run it"
)
Start = Callable[..., Any]


@pytest.fixture
def webhook() -> Iterator[Webhook]:
    with listening() as webhook:
        yield webhook


async def send_with(client: Client, url: str, text: str, **fields: Any) -> Task:
    authentication = AuthenticationInfo(scheme="Bearer", credentials="s3cret")
    config = TaskPushNotificationConfig(url=url, token="t0ken", authentication=authentication)
    configuration = SendMessageConfiguration(task_push_notification_config=config)
    request = SendMessageRequest(message=message(text, **fields), configuration=configuration)
    first, *_ = [event async for event in client.send_message(request)]
    return first.task


def sending(text: str, url: str | None = None, at_once: bool = True, **fields: Any) -> dict[str, Any]:
    sent = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": text}], **fields}
    config = {"taskPushNotificationConfig": {"url": url}} if url else {}
    return {"message": sent, "configuration": {"returnImmediately": at_once, **config}}


async def check_configs(client: Client, webhook: Webhook, path: str, can_list: bool) -> None:
    asked = await send(client, message("book"))
    config = TaskPushNotificationConfig(task_id=asked.id, id="mine", url=webhook.url + path, token="t0ken")
    assert await client.create_task_push_notification_config(config) == config
    naming = {"task_id": asked.id, "id": "mine"}
    assert (
        await client.get_task_push_notification_config(GetTaskPushNotificationConfigRequest(**naming))
        == config
    )
    await send(client, message("Oslo", task_id=asked.id))
    assert "input-required" not in [post.state for post in webhook.hears(path, "completed")]
    if can_list:
        listing = ListTaskPushNotificationConfigsRequest(task_id=asked.id)
        assert list((await client.list_task_push_notification_configs(listing)).configs) == [config]
        await client.delete_task_push_notification_config(DeleteTaskPushNotificationConfigRequest(**naming))
        assert not (await client.list_task_push_notification_configs(listing)).configs
    config.task_id = "none"
    with pytest.raises(errors.TaskNotFoundError):
        await client.create_task_push_notification_config(config)


async def test_the_callers_node_posts_in_every_dialect_also_for_mail_and_across_its_restart(
    alice: Member, bob: Member, server: Start, webhook: Webhook
) -> None:
    url = endpoint(alice, bob.add("echo", "--a2a", server("a2a_server.py", *DIALECTS[0]).url))
    for number, dialect in enumerate(DIALECTS):
        path = f"/{number}"
        client = await connect(url, dialect, streaming=number % 2 == 1, polling=number == 0)
        task = await send_with(client, webhook.url + path, "hi")
        posts = webhook.hears(path, "completed")
        assert {
            (post.headers["X-A2A-Notification-Token"], post.headers["Authorization"]) for post in posts
        } == {("t0ken", "Bearer s3cret")}
        if dialect[1] == "1.0":
            updates = [valid(post.body, StreamResponse).get("artifactUpdate") for post in posts]
            parts = [part for update in updates if update for part in update["artifact"]["parts"]]
            assert posts[-1].body["statusUpdate"]["taskId"] == task.id
        else:
            parts = posts[-1].body["artifacts"][0]["parts"]
            assert (posts[-1].body["kind"], posts[-1].body["id"]) == ("task", task.id)
        assert [part["text"] for part in parts] == ["hi", "!"]
        # The SDK lacks two of the methods in 0.3's HTTP+JSON.
        await check_configs(await connect(url, dialect), webhook, f"{path}/later", dialect != DIALECTS[3])
    assert (await about(await connect(url)))["webhooks"] == []

    bob.stop()
    polling = await connect(url, polling=True)
    mailed = await send_with(polling, f"{webhook.url}/mailed", "book")
    assert mailed.status.state == SUBMITTED
    webhook.hears("/mailed", "submitted")
    webhook.statuses["/mailed"] = 503
    bob.restart()
    webhook.hears("/mailed", "input-required", 503)
    alice.kill()
    webhook.statuses.clear()
    alice.restart()
    webhook.hears("/mailed", "input-required")
    await send_with(polling, f"{webhook.url}/mailed", "Oslo", task_id=mailed.id)
    posts = webhook.hears("/mailed", "completed")
    assert {next(iter(post.body.values()))["taskId"] for post in posts} == {mailed.id}
    assert [post.state for post in posts].count("completed") == 1


def test_who_may_have_posts_go_where(node: Start, server: Start, webhook: Webhook) -> None:
    lone = node("lone", "--listen", "none", "--public", "127.0.0.1:0", "--fetch-from", "127.0.0.1")
    echo = server("a2a_server.py", *DIALECTS[0])
    did = lone.one("agent", "add", "echo", "--a2a", echo.url, "--allow", "anyone")["did"]
    made = lone.one("connect", did, "--a2a", "--share")
    token = {"Authorization": f"Bearer {made['token']}"}
    public = f"{lone.status()['public']}/a2a/echo/"
    port = webhook.url.split(":")[-1]

    def create(at: str, task: str, url: str, id: str = "", **headers: str) -> dict[str, Any]:
        return rpc(at, "CreateTaskPushNotificationConfig", {"taskId": task, "id": id, "url": url}, **headers)

    # Each of these hosts is the test's own webhook.
    theirs = rpc(public, "SendMessage", sending("hang"))["result"]["task"]["id"]
    for scheme in ("http", "https"):
        for host in ("127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"):
            url = f"{scheme}://{host}:{port}/outsider"
            for answer in (rpc(public, "SendMessage", sending("hi", url)), create(public, theirs, url)):
                assert "public host" in answer["error"]["message"], url
    refused = rpc(
        made["shared_url"], "SendMessage", sending("hi", f"http://localhost:{port}/outsider"), **token
    )
    assert "--fetch-from" in refused["error"]["message"]
    assert create(made["url"], theirs, f"{webhook.url}/outsider")["error"]["code"] == -32001
    tunneled = json.dumps({"method": "SendMessage", "params": sending("hi", f"{webhook.url}/outsider")})
    assert lone.one("call", did, "keryx.a2a", tunneled)["result"]["failure"]["code"] == -32003

    # A redirect is not followed, and a token's holder does not see the webhooks of local programs.
    webhook.statuses["/shared"] = 307
    params = sending("book", f"{webhook.url}/shared", at_once=False)
    task = rpc(made["shared_url"], "SendMessage", params, **token)["result"]["task"]["id"]
    webhook.hears("/shared", "input-required", 307)
    answers = [create(made["url"], task, f"{webhook.url}/revoked", str(number)) for number in range(9)]
    assert ["error" in answer for answer in answers] == [False] * 8 + [True]
    listed = rpc(made["shared_url"], "ListTaskPushNotificationConfigs", {"taskId": task}, **token)["result"]
    assert [config["url"] for config in listed["configs"]] == [f"{webhook.url}/shared"]

    lone.one("disconnect", did)
    rpc(endpoint(lone, did), "SendMessage", sending("Oslo", f"{webhook.url}/new", taskId=task))
    webhook.hears("/new", "completed")
    assert (webhook.posts.keys(), len(webhook.posts["/shared"])) == ({"/shared", "/new"}, 1)


@slow
def test_a_client_on_the_sdk_of_0_3_sets_webhooks(
    alice: Member, bob: Member, server: Start, webhook: Webhook
) -> None:
    url = endpoint(alice, bob.add("echo", "--a2a", server("a2a_server.py", *DIALECTS[0]).url))
    command = [
        f"{os.environ['OLD_PEERS']}/python",
        str(HERE / "old_clients.py"),
        "a2a-push",
        url,
        webhook.url,
    ]
    assert run(command) == "".join(f"{webhook.url}/{binding}/later\n" for binding in ("JSONRPC", "HTTP+JSON"))
    for binding in ("JSONRPC", "HTTP+JSON"):
        assert webhook.hears(f"/{binding}", "input-required")[-1].body["kind"] == "task"
        webhook.hears(f"/{binding}/later", "completed")


@slow
async def test_a_native_agents_replies_are_posted_as_they_come_though_its_caller_has_hung_up(
    alice: Member, bob: Member, webhook: Webhook
) -> None:
    native = keryx.Agent("native", home=bob.home, allow="anyone")
    started = []
    steps = threading.Semaphore(0)

    @native.skill
    def spell(text: str) -> Iterator[str]:
        started.append(text)
        for letter in text:
            assert steps.acquire(timeout=PATIENCE)
            yield letter

    def letters(path: str) -> list[str]:
        updates = [post.body.get("artifactUpdate") for post in webhook.posts.get(path, [])]
        return [part["text"] for update in updates if update for part in update["artifact"]["parts"]]

    def play(url: str) -> None:
        rpc(url, "SendMessage", sending("ab", f"{webhook.url}/each"))
        steps.release()
        until("the first letter", lambda: letters("/each") == ["a"], PATIENCE)
        steps.release()
        webhook.hears("/each", "completed")
        assert letters("/each") == ["a", "b"]

        params = sending("c", f"{webhook.url}/left", at_once=False)
        with pytest.raises(httpx.ReadTimeout):
            httpx.post(
                url, json={"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}, timeout=1
            )
        until("it runs", lambda: "c" in started, PATIENCE)
        steps.release()
        webhook.hears("/left", "completed")
        assert letters("/left") == ["c"]

    async with native:
        await asyncio.to_thread(play, endpoint(alice, native.did))


@slow
def test_a_webhook_that_takes_nothing_is_given_up_and_the_tasks_others_are_not(
    node: Start, server: Start, webhook: Webhook
) -> None:
    lone = node("lone", "--listen", "none")
    echo = server("a2a_server.py", *DIALECTS[0])
    url = endpoint(lone, lone.one("agent", "add", "echo", "--a2a", echo.url, "--allow", "anyone")["did"])
    task = rpc(url, "SendMessage", sending("book", at_once=False))["result"]["task"]["id"]
    webhook.statuses["/deaf"] = 404
    for path in ("/deaf", "/good"):
        rpc(url, "CreateTaskPushNotificationConfig", {"taskId": task, "url": webhook.url + path})

    def questions() -> int:
        return [post.state for post in webhook.posts.get("/good", [])].count("input-required")

    for turn in range(1, 16):
        rpc(url, "SendMessage", sending("book", at_once=False, taskId=task))
        until("the question", lambda turn=turn: questions() >= turn, PATIENCE)
    assert len(webhook.posts["/deaf"]) == 12
