"""PyPI's a2a-sdk, unmodified, at both ends of two nodes with a relay between them."""

import asyncio
import os
import uuid
from collections.abc import Iterator

import httpx
import keryx
import pytest
import test_odd_servers as odd
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.helpers import (
    get_artifact_text,
    get_data_parts,
    new_data_part,
    new_raw_part,
    new_text_part,
    new_url_part,
)
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils import errors
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from a2a_client import valid
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from harness import run, until
from network import HERE, PATIENCE

web = odd.web
DIALECTS = [(binding, version) for version in ("1.0", "0.3") for binding in ("JSONRPC", "HTTP+JSON")]
SUBMITTED, WORKING, COMPLETED, CANCELED, INPUT_REQUIRED, FAILED = (
    TaskState.Value(f"TASK_STATE_{name}")
    for name in ["SUBMITTED", "WORKING", "COMPLETED", "CANCELED", "INPUT_REQUIRED", "FAILED"]
)


async def connect(url, dialect=DIALECTS[0], headers=None, **options):
    http = httpx.AsyncClient(timeout=60, headers=headers)
    card = await A2ACardResolver(http, url).get_agent_card()
    [chosen] = [
        one for one in card.supported_interfaces if (one.protocol_binding, one.protocol_version) == dialect
    ]
    card.ClearField("supported_interfaces")
    card.supported_interfaces.append(chosen)
    config = ClientConfig(
        **{"streaming": False} | options, httpx_client=http, supported_protocol_bindings=[dialect[0]]
    )
    return ClientFactory(config).create(card)


def endpoint(node, did, *flags):
    return node.one("connect", did, "--a2a", *flags)["url"]


def message(*parts, **fields):
    parts = [new_text_part(part) if isinstance(part, str) else part for part in parts]
    return Message(**{"message_id": uuid.uuid4().hex} | fields, role=Role.ROLE_USER, parts=parts)


async def events(client, sent):
    return [event async for event in client.send_message(SendMessageRequest(message=sent))]


async def send(client, sent):
    return (await events(client, sent))[0].task


async def about(client):
    return get_data_parts((await events(client, message("about")))[0].message.parts)[0]


async def reaches(client, task, state):
    while (task := await client.get_task(GetTaskRequest(id=task.id))).status.state != state:
        assert task.status.state in (SUBMITTED, WORKING, INPUT_REQUIRED), task
        await asyncio.sleep(0.05)
    return task


def rpc(url, method, params, **headers):
    return httpx.post(
        url, json={"jsonrpc": "2.0", "id": 7, "method": method, "params": params}, headers=headers, timeout=60
    ).json()


@pytest.mark.parametrize("served", DIALECTS, ids=" ".join)
async def test_every_dialect_reaches_every_other_unchanged(alice, bob, server, served):
    echo = server("a2a_server.py", *served)
    did = bob.add("echo", "--a2a", echo.url, "--header", "X-Secret: s3cret", "--file-bytes", "twice")
    url = endpoint(alice, did)
    assert [found["did"] for found in alice.lines("find", "parrot")] == [did]
    for dialect in DIALECTS:
        client, polling, streaming = [
            await connect(url, dialect, {"Keryx-File-Bytes": "twice"}, **how)
            for how in ({}, {"polling": True}, {"streaming": True})
        ]
        seen = await about(client)
        assert (seen["caller"], seen["secret"]) == (alice.did, "s3cret")

        text = new_text_part("héllo")
        text.metadata.update({"snake_case": {"kind": "id"}})
        files = [
            new_raw_part(bytes(range(256)), "image/png", "a.png"),
            new_url_part("https://files.example/b", "text/csv"),
        ]
        sent = message(
            text,
            new_data_part({"n": [1.5, None], "task_id": "x"}),
            new_data_part([1]),
            *files,
            metadata={"k": "v"},
        )
        task = await send(client, sent)
        [artifact] = task.artifacts
        assert (task.status.state, list(artifact.parts)) == (COMPLETED, [*sent.parts, new_text_part("!")])
        assert (artifact.artifact_id, artifact.name, artifact.metadata["of"]) == (
            "echo",
            "The echo",
            sent.message_id,
        )
        assert (task.history[0].message_id, task.history[0].metadata["k"]) == (sent.message_id, "v")
        direct = rpc(f"{echo.url}/J", "GetTask", {"id": task.id}, **{"A2A-Version": "1.0"})
        assert task.context_id.startswith(direct["result"]["contextId"] + ".keryx-")

        streamed = await events(streaming, message("hi"))
        kinds = ["task", "status_update", "artifact_update", "artifact_update", "status_update"]
        assert [event.WhichOneof("payload") for event in streamed] == kinds
        assert streamed[3].artifact_update.append and streamed[3].artifact_update.last_chunk

        asked = await send(client, message("book"))
        assert (asked.status.state, asked.status.message.parts[0].text) == (INPUT_REQUIRED, "Where to?")
        booked = await send(client, message("Oslo", task_id=asked.id, context_id=asked.context_id))
        assert (booked.id, booked.status.state) == (asked.id, COMPLETED)
        assert len((await client.get_task(GetTaskRequest(id=asked.id, history_length=1))).history) == 1

        hanging = await reaches(client, await send(polling, message("hang")), WORKING)
        updates = streaming.subscribe(SubscribeToTaskRequest(id=hanging.id))
        assert (await anext(updates)).task.id == hanging.id
        assert (await client.cancel_task(CancelTaskRequest(id=hanging.id))).status.state == CANCELED
        assert [update.status_update.status.state async for update in updates][-1] == CANCELED

        with pytest.raises(errors.TaskNotFoundError):
            await client.get_task(GetTaskRequest(id="none"))
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(CancelTaskRequest(id=task.id))
        with pytest.raises(errors.ContentTypeNotSupportedError, match="only the finest"):
            await send(client, message("refuse"))
    assert (
        run([f"{os.environ['OLD_PEERS']}/python", str(HERE / "old_clients.py"), "a2a", url])
        == "completed hi !\n" * 4
    )

    assert alice.one("call", did, "echo", '{"text": "hi"}')["result"] == {"text": "hi!", "data": []}
    question = alice.one("ask", did, "book a trip")
    answer = alice.one("ask", did, "Oslo", "--conversation", question["conversation"])
    assert (question["text"], answer["text"], answer["path"]) == ("Where to?", "Oslo!", "relay")


async def test_callers_cannot_see_join_or_cancel_each_others_tasks(alice, bob, server):
    did = bob.add("echo", "--a2a", server("a2a_server.py", *DIALECTS[0]).url)
    alice.add("eve")
    ours, theirs = (
        await connect(endpoint(alice, did)),
        await connect(endpoint(alice, did, "--as", "eve"), streaming=True),
    )
    tasks = [await send(ours, message(text)) for text in ("one", "two", "book")]
    task, own = tasks[-1], await send(theirs, message("hi", message_id=tasks[0].history[0].message_id))
    bob.restart()
    for attempt in [
        theirs.get_task(GetTaskRequest(id=task.id)),
        theirs.cancel_task(CancelTaskRequest(id=task.id)),
        anext(theirs.subscribe(SubscribeToTaskRequest(id=task.id))),
        send(theirs, message("Oslo", task_id=task.id)),
        send(theirs, message("hi", reference_task_ids=[task.id])),
        send(theirs, message("hi", reference_task_ids=["one that the node does not know of"])),
    ]:
        with pytest.raises(errors.TaskNotFoundError):
            await attempt
    respelt = '{"method": "SendMessage", "params": {"message": {"messageId": "m", "role": 1, "parts": [{}], "task_id": "ID"}}}'
    assert (
        alice.one("call", did, "keryx.a2a", respelt.replace("ID", task.id), "--as", "eve")["result"][
            "failure"
        ]["code"]
        == -32001
    )

    assert [one.id for one in (await theirs.list_tasks(ListTasksRequest())).tasks] == [own.id]
    first = await ours.list_tasks(ListTasksRequest(page_size=2))
    rest = await ours.list_tasks(ListTasksRequest(page_size=2, page_token=first.next_page_token))
    assert ([one.id for one in [*first.tasks, *rest.tasks]], first.total_size) == (
        [one.id for one in tasks[::-1]],
        3,
    )
    assert [one.id for one in (await ours.list_tasks(ListTasksRequest(status=INPUT_REQUIRED))).tasks] == [
        task.id
    ]


async def test_a_context_stays_its_callers_own_when_the_node_has_forgotten_its_tasks(node, server, tmp_path):
    (tmp_path / "lone").mkdir(mode=0o700)
    (tmp_path / "lone/keryx.toml").write_text("[limits]\nbridge_bytes = 65536\n")
    lone, echo = node("lone", "--listen", "none"), server("a2a_server.py", *DIALECTS[0])
    did = lone.one("agent", "add", "echo", "--a2a", echo.url, "--allow", "anyone")["did"]
    lone.one("agent", "add", "eve")
    ours, theirs = await connect(endpoint(lone, did)), await connect(endpoint(lone, did, "--as", "eve"))

    def on_server(task):
        return rpc(f"{echo.url}/J", "GetTask", {"id": task.id}, **{"A2A-Version": "1.0"})["result"][
            "contextId"
        ]

    tasks = [await send(ours, message("hi")), await send(ours, message("hi", context_id="chat-1"))]
    assert tasks[1].context_id == tasks[1].history[0].context_id == "chat-1"
    assert uuid.UUID(on_server(tasks[1])).version == 4
    for task in tasks:
        listed = await ours.list_tasks(ListTasksRequest(context_id=task.context_id))
        assert [(one.id, one.context_id) for one in listed.tasks] == [(task.id, task.context_id)]

    for _ in range(40):
        await send(ours, message("hi"))
    lone.kill()
    lone.start()
    for task in tasks:
        with pytest.raises(errors.TaskNotFoundError):
            await ours.get_task(GetTaskRequest(id=task.id))
        for known in (task.context_id, on_server(task)):
            other = await send(theirs, message("hi", context_id=known))
            assert (other.context_id, on_server(other) == on_server(task)) == (known, False)
        again = await send(ours, message("hi", context_id=task.context_id))
        assert (again.context_id, on_server(again)) == (task.context_id, on_server(task))


async def test_a_mailed_task_is_canceled_at_the_mailbox_and_only_when_it_can_never_run(node, server):
    host = node("host", "--listen", "127.0.0.1:0", "--serve", "relay,mailbox")
    address = host.status()["addresses"][0]
    alice, bob = (
        node(name, "--listen", "none", "--relay", address, "--mailbox", address) for name in ("alice", "bob")
    )
    did = bob.add("echo", "--a2a", server("a2a_server.py", *DIALECTS[0]).url)
    alice.await_published(PATIENCE)
    url = endpoint(alice, did)
    client, polling = await connect(url), await connect(url, polling=True)
    asked = await send(client, message("book"))
    bob.stop()

    async def stored(sent):
        task = await send(polling, sent)
        until("it is stored", lambda: alice.lines("outbox")[-1]["state"] == "stored", PATIENCE)
        return task

    sent = message("hi")
    task = await stored(sent)
    assert (await client.cancel_task(CancelTaskRequest(id=task.id))).status.state == CANCELED
    # Taking this message back does not end the task that the server has.
    await stored(message("Oslo", task_id=asked.id))
    with pytest.raises(errors.InternalError, match="unreachable"):
        await client.cancel_task(CancelTaskRequest(id=asked.id))
    kept = await stored(message("hi"))
    bob.restart()
    await reaches(client, kept, COMPLETED)
    assert (await client.get_task(GetTaskRequest(id=asked.id))).status.state == INPUT_REQUIRED
    assert (await send(client, sent)).status.state == CANCELED
    assert len((await about(client))["runs"]) == 2

    bob.stop()
    task = await stored(message("hi"))
    host.kill()
    with pytest.raises(errors.InternalError, match="outcome_unknown"):
        await client.cancel_task(CancelTaskRequest(id=task.id))
    assert (await client.get_task(GetTaskRequest(id=task.id))).status.state == SUBMITTED


async def test_a_repeated_message_runs_once_unless_the_operator_says_otherwise(alice, bob, server):
    did = bob.add("echo", "--a2a", server("a2a_server.py", *DIALECTS[0]).url)
    client, sent = await connect(endpoint(alice, did)), message("hi")
    tasks = await asyncio.gather(*(send(client, sent) for _ in range(4)))
    bob.restart()
    tasks.append(await send(client, sent))
    assert {(task.id, task.status.state) for task in tasks} == {(tasks[0].id, COMPLETED)}
    with pytest.raises(errors.InvalidParamsError, match="another message"):
        await send(client, message("other", message_id=sent.message_id))
    assert (await about(client))["runs"] == [sent.message_id]
    bob.one("agent", "update", "echo", "--rerun-repeats")
    assert (await send(client, sent)).id != tasks[0].id


async def test_an_endpoint_follows_an_agent_that_stops_standing_for_a_server(alice, bob, server):
    did = bob.add("echo", "--a2a", server("a2a_server.py", *DIALECTS[0]).url)
    client = await connect(endpoint(alice, did))
    await send(client, message("hi"))
    bob.one(
        "agent", "update", "echo", "--detach", "--skills", str(HERE / "../../examples/counter/skills.toml")
    )
    task = await send(client, message(new_data_part({"text": "one two"})))
    assert get_data_parts(task.artifacts[0].parts) == [{"words": 2}]


async def test_a_send_to_an_absent_agent_completes_on_its_return_across_restarts(alice, bob, server):
    echo = server("a2a_server.py", *DIALECTS[0])
    url = endpoint(alice, bob.add("echo", "--a2a", echo.url))
    bob.stop()
    echo.kill()
    echo.wait()
    client, blocking, sent = (
        await connect(url, polling=True),
        await connect(url, streaming=True),
        message("hi"),
    )
    task, booking = await send(client, sent), await send(client, message("book"))
    assert (task.status.state, (await send(client, sent)).id) == (SUBMITTED, task.id)
    with pytest.raises(errors.InternalError, match="unreachable"):
        await send(blocking, message("hi"))
    alice.restart()
    updates = blocking.subscribe(SubscribeToTaskRequest(id=task.id))
    assert (await anext(updates)).task.status.state == SUBMITTED

    # The node is back before its server.
    bob.restart()
    server("a2a_server.py", *DIALECTS[0], echo.url.split(":")[-1])
    assert [update.status_update.status.state async for update in updates][-1] == COMPLETED
    await reaches(client, booking, INPUT_REQUIRED)
    await send(client, message("Oslo", task_id=booking.id, context_id=booking.context_id))
    booked = await reaches(client, booking, COMPLETED)
    assert (booked.id, booked.context_id, booked.artifacts[0].parts[0].text) == (
        booking.id,
        booking.context_id,
        "Oslo",
    )
    assert (await about(await connect(url)))["runs"].count(sent.message_id) == 1
    assert {one.id for one in (await client.list_tasks(ListTasksRequest())).tasks} == {task.id, booking.id}
    bob.stop()
    assert get_artifact_text((await reaches(client, task, COMPLETED)).artifacts[0], "") == "hi!"
    assert alice.lines("inbox") == []


async def test_a_native_agent_gets_tasks_streams_cancellation_and_mail(alice, bob):
    native, runs, stopped = keryx.Agent("native", home=bob.home, allow="anyone"), [], asyncio.Event()

    @native.skill
    def count(to: int) -> Iterator[int]:
        runs.append(to)
        yield from range(to)

    @native.skill
    async def hang(text: str) -> None:
        try:
            runs.append(text)
            await asyncio.Event().wait()
        finally:
            stopped.set()

    def counting(to):
        return message(new_data_part({"to": to}), metadata={"skill": "count"})

    async with native:
        url = endpoint(alice, native.did)
        for dialect in DIALECTS:
            client, sent = await connect(url, dialect), counting(2)
            task = await send(client, sent)
            assert (get_data_parts(task.artifacts[0].parts), (await send(client, sent)).id) == (
                [0, 1],
                task.id,
            )
            streamed = await events(await connect(url, dialect, streaming=True), counting(3))
            assert streamed[-1].status_update.status.state == COMPLETED
        assert runs == [2, 3] * 4
        client = await connect(url, polling=True)
        hanging = await send(client, message("on", metadata={"skill": "hang"}))
        while "on" not in runs:
            await asyncio.sleep(0.05)
        assert (await client.cancel_task(CancelTaskRequest(id=hanging.id))).status.state == CANCELED
        await stopped.wait()
        with pytest.raises(errors.InvalidParamsError, match="count, hang"):
            await send(client, message("hi"))
        cut_short = await reaches(
            client, await send(client, message("on", metadata={"skill": "hang"})), WORKING
        )
    bob.stop()
    task = await send(client, counting(1))
    alice.restart()
    bob.restart()
    async with native:
        assert get_data_parts((await reaches(client, task, COMPLETED)).artifacts[0].parts) == [0]
    await reaches(client, cut_short, FAILED)
    bob.one("agent", "allow", "default", alice.did)
    assert (await send(await connect(endpoint(alice, bob.did)), message("A note"))).status.state == COMPLETED
    assert bob.one("inbox")["text"] == "A note"


def public_key(kid, _):
    number = 0
    for digit in kid.split("#z")[1]:
        number = number * 58 + "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz".index(digit)
    return Ed25519PublicKey.from_public_bytes(number.to_bytes(34)[2:])


async def test_outsiders_get_a_signed_card_and_a_shared_endpoint_needs_its_token(alice, bob, server):
    did = bob.add("echo", "--a2a", server("a2a_server.py", *DIALECTS[0]).url)
    url, keys = f"{bob.status()['public']}/a2a/echo", set()
    verify = create_signature_verifier(
        lambda kid, jku: keys.add(kid.split("#")[0]) or public_key(kid, jku), ["EdDSA"]
    )
    for headers in [{}, {"A2A-Version": "1.0"}]:
        card = await A2ACardResolver(httpx.AsyncClient(headers=headers), url).get_agent_card(
            signature_verifier=verify
        )
    assert (keys, card.name, card.version, card.supported_interfaces[0].url) == ({did}, "Echo", "2.1", url)
    card.name = "Other"
    with pytest.raises(InvalidSignaturesError):
        verify(card)
    assert (await send(await connect(url), message("hi"))).status.state == COMPLETED
    assert httpx.get(url.replace("echo", "default") + "/.well-known/agent-card.json").status_code == 404

    await A2ACardResolver(httpx.AsyncClient(), endpoint(bob, did)).get_agent_card(signature_verifier=verify)
    assert keys == {did}

    shared = alice.one("connect", did, "--a2a", "--share")
    # Only its own node has its key.
    assert "signatures" not in httpx.get(shared["url"]).json()
    for address in (f"{url}/", shared["url"], shared["shared_url"]):
        headers = {"Authorization": f"Bearer {shared['token']}"}
        valid(httpx.get(f"{address}1.0/.well-known/agent-card.json", headers=headers).json(), AgentCard)
        valid(httpx.get(address, headers=headers | {"A2A-Version": "1.0"}).json(), AgentCard)
    assert (
        httpx.get(
            shared["shared_url"], headers={"Authorization": "Bearer " + shared["url"].split("/")[-2]}
        ).status_code
        == 401
    )
    client = await connect(shared["shared_url"], headers={"Authorization": f"Bearer {shared['token']}"})
    assert (await about(client))["caller"] == alice.did


async def test_junk_from_either_side_gets_the_protocols_own_error(alice, bob, server):
    junk = server("junk_server.py")
    url = endpoint(alice, bob.add("junk", "--a2a", junk.url, "--backend-timeout", "3"))
    for client in [await connect(url), await connect(url, DIALECTS[1], streaming=True)]:
        for text in ["html", "cut", "shape", "events", "huge"]:
            with pytest.raises(errors.InvalidAgentResponseError):
                await send(client, message(text))
    with pytest.raises(errors.InternalError, match="backend_timeout"):
        await send(client, message("silence"))

    good = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
    cases = [
        (-32601, "Nothing", {}),
        (-32602, "SendMessage", {"message": good | {"parts": []}}),
        (-32602, "message/send", {"message": "hi", "configuration": 5}),
        (-32602, "GetTask", []),
        (-32602, "ListTasks", {"pageSize": 101}),
        (-32007, "GetExtendedAgentCard", {}),
        (-32602, "CreateTaskPushNotificationConfig", {}),
        (-32602, "tasks/pushNotificationConfig/delete", {"id": "x"}),
        (
            -32602,
            "SendMessage",
            {"message": good, "configuration": {"taskPushNotificationConfig": {"url": "nowhere"}}},
        ),
    ]
    assert [rpc(url, method, params)["error"]["code"] for _, method, params in cases] == [
        code for code, *_ in cases
    ]
    assert rpc(url, "GetTask", {"id": "x"}, **{"A2A-Version": "9.0"})["error"]["code"] == -32009
    assert [httpx.post(url, content=body).json()["error"]["code"] for body in ("{", "[]")] == [-32700, -32600]
    plain = {"content": "hi", "headers": {"Content-Type": "text/plain"}}
    assert httpx.post(url, **plain).json()["error"]["code"] == -32005
    assert httpx.post(f"{url}/message:send", **plain).status_code == 415
    junk.kill()
    junk.wait()
    with pytest.raises(errors.InternalError):
        await send(client, message("hi"))


async def test_a_task_is_neither_handed_to_another_nor_lost_when_its_server_is_late_or_starting(
    alice, bob, server
):
    did = bob.add("odd", "--a2a", server("junk_server.py").url, "--backend-timeout", "3")
    alice.add("eve")
    ours, theirs = await connect(endpoint(alice, did)), await connect(endpoint(alice, did, "--as", "eve"))
    task = await send(ours, message("same", message_id="1"))
    with pytest.raises(errors.InvalidParamsError, match="taken"):
        await send(theirs, message("same", message_id="1"))
    assert (await ours.get_task(GetTaskRequest(id=task.id))).id == "same"
    for sent in [message("starting"), message("late")]:
        with pytest.raises(errors.InternalError):
            await send(ours, sent)
        if sent.parts[0].text == "late":
            await send(ours, message("release"))
        assert (await send(ours, sent)).status.state == COMPLETED


async def test_mail_that_goes_on_with_a_task_or_is_answered_by_a_message_keeps_its_context(
    alice, bob, server
):
    url = endpoint(alice, bob.add("echo", "--a2a", server("a2a_server.py", *DIALECTS[0]).url))
    client, polling = await connect(url), await connect(url, polling=True)
    asked = await send(client, message("book"))
    bob.stop()
    mailed, greeted = (
        await send(polling, message("book", task_id=asked.id)),
        await send(polling, message("about", message_id="m")),
    )
    with pytest.raises(errors.InvalidParamsError, match="another message"):
        await send(polling, message("other", message_id="m"))
    bob.restart()
    await reaches(client, greeted, COMPLETED)
    booked = await send(client, message("Oslo", task_id=mailed.id, context_id=mailed.context_id))
    assert (booked.id, booked.status.state) == (asked.id, COMPLETED)
    assert (await send(client, message("hi", context_id=greeted.context_id))).context_id == greeted.context_id
    assert "of-about" in (await about(client))["contexts"]


def test_a_question_may_be_in_an_artifact_and_an_unknown_state_is_an_error(node, web):
    lone = node("lone", "--listen", "none")

    def answer(_, body):
        if body is None:
            return odd.card(url)
        state = body["params"]["message"]["parts"][0]["text"]
        artifacts = [{"artifactId": "a", "parts": [odd.words("Where to?")]}]
        return odd.reply(
            body, {"kind": "task", "id": state, "status": {"state": state}, "artifacts": artifacts}
        )

    url = web(answer)
    did = odd.add(lone, "--a2a", url)
    assert lone.one("ask", did, "input-required")["text"] == "Where to?"
    assert "unknown state" in lone.fails("ask", did, "done")["message"]


def test_the_example():
    assert run([str(HERE / "../../examples/a2a/run.sh")]).split("\n")[:2] == [
        "HELLO FROM BEHIND A RELAY",
        "AND HELLO AGAIN",
    ]
