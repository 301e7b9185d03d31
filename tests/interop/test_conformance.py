"""An agent that passes A2A's conformance suite passes it through two nodes.

These checks restate the suite (a2aproject/a2a-tck) for JSON-RPC and HTTP+JSON, under its requirement ids.
Statuses and media types are those of its revision 1ba9abe. As in the suite, a scenario's message id is the
same for a whole run, and the card decides which checks apply.
"""

import json
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
from a2a import types
from a2a_client import A2A_JSON, JSON, REST, RPC, Client, media_type, message, state, valid
from a2a_webhook import listening

# What the SDK's agent fails with no node in between. Only these may fail through the nodes.
FAILS_DIRECTLY = {("HTTP_JSON-SVC-001 error", REST), ("JSONRPC-SSE-002 text/plain", RPC)}
# Through a node, every agent has push notifications.
NO_LONGER_APPLIES = "CORE-CAP-001"

# An error's code in JSON-RPC, and its status in HTTP+JSON.
NO_TASK, NOT_CANCELABLE, NO_PUSH, UNSUPPORTED = (-32001, 404), (-32002, 400), (-32003, 400), (-32004, 400)
CONTENT_TYPE, NO_CARD, NO_EXTENSION, VERSION = (-32005, 400), (-32007, 400), (-32008, 400), (-32009, 400)
STAGES = {"SUBMITTED": 0, "WORKING": 1, "COMPLETED": 2}
MISSING = {"id": "tck-nonexistent"}
CHECKS = {}


def has_type(response, expected):
    assert media_type(response) == expected, f"expected {expected}, got {media_type(response)}"


def fields(value):
    """Every name and value, at any depth."""
    for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield str(name), inner
        if isinstance(inner, dict | list):
            yield from fields(inner)


def check(name, only=None, when=lambda c: True):
    """Registers a check, which fails by raising or by returning False. `name` starts with its ids."""

    def register(body):
        assert name not in CHECKS
        CHECKS[name] = (only, when, body)

    return register


def table(rows, **how):
    for name, body in rows.items():
        check(name, **how)(body)


def offers(capability, wanted=True):
    return lambda c: c.offers.get(capability, False) == wanted


# The card

table(
    {
        "CARD-DISC-001": lambda c: c.served.status_code == 200,
        "CARD-STRUCT-001 schema": lambda c: valid(c.card, types.AgentCard),
        "CARD-STRUCT-001 fields": lambda c: (
            c.card.keys()
            >= {"name", "description", "version", "skills", "defaultInputModes", "defaultOutputModes"}
        ),
        "CARD-PROTO-001 CARD-PROTO-002": lambda c: (
            [valid(one, types.AgentInterface) for one in c.card["supportedInterfaces"]] != []
        ),
        "BIND-FIELD-001 BIND-CUSTOM-001": lambda c: all(
            one["protocolBinding"] in (RPC, REST, "GRPC") for one in c.card["supportedInterfaces"]
        ),
        "CARD-CACHE-001": lambda c: "max-age" in c.served.headers["cache-control"],
        "CARD-CACHE-002": lambda c: "etag" in c.served.headers,
    },
    only=REST,
)


@check("CARD-EXT-001 CARD-EXT-002", when=offers("extendedAgentCard"))
def _(c):
    response = c.call("GetExtendedAgentCard", {})
    if "error" in response.json():
        return c.refusal(response, NO_CARD)
    return valid(c.unwrap(response.json()), types.AgentCard)


# Sending, getting, listing and cancelling


def listed(c, **params):
    c.completed(contextId="tck-test-context")
    page = c.result("ListTasks", {"contextId": "tck-test-context"} | params, types.ListTasksResponse)
    assert page["tasks"], page
    return page


def delayed(c, at_once):
    return state(c.send("delayed-complete", {"returnImmediately": at_once}))


def odd_media(c):
    parts = [{"raw": "dGNr", "mediaType": "application/x-unsupported-tck-type"}]
    if "*/*" in c.card["defaultInputModes"]:
        return c.send("send-003", parts=parts)
    return c.error("SendMessage", message("send-003", parts=parts), CONTENT_TYPE)


table(
    {
        "CORE-SEND-001": lambda c: c.send(text="Hello"),
        "CORE-SEND-002": lambda c: c.error("SendMessage", message("late", taskId=c.completed()), UNSUPPORTED),
        "CORE-SEND-003 HTTP_JSON-STATUS-001": odd_media,
        "CORE-GET-001": lambda c: c.get(task := c.completed())["id"] == task,
        "CORE-GET-002": lambda c: c.error("GetTask", MISSING, NO_TASK),
        "CORE-LIST-001 CORE-LIST-003": listed,
        "CORE-LIST-002": lambda c: len(listed(c, pageSize=2)["tasks"]) <= 2,
        "CORE-LIST-004": lambda c: listed(c, pageSize=100)["nextPageToken"] == "",
        "CORE-LIST-005": lambda c: all(
            "artifacts" not in task for task in listed(c, includeArtifacts=False)["tasks"]
        ),
        "CORE-CANCEL-001": lambda c: (
            c.result("CancelTask", {"id": (task := c.waiting())}, types.Task)["id"] == task
        ),
        "CORE-CANCEL-002": lambda c: c.error("CancelTask", {"id": c.completed()}, NOT_CANCELABLE),
        "CORE-CANCEL-003": lambda c: c.error("CancelTask", MISSING, NO_TASK),
        "CORE-EXECUTION-MODE-001 slow": lambda c: delayed(c, False) == "COMPLETED",
        "CORE-EXECUTION-MODE-001 input": lambda c: c.completed(taskId=c.waiting()),
        "CORE-EXECUTION-MODE-002": lambda c: delayed(c, True) in ("SUBMITTED", "WORKING"),
        "AUTH-INTASK-001 AUTH-INTASK-002": lambda c: (
            state(c.get(c.task("auth-required", "AUTH_REQUIRED"))) == "AUTH_REQUIRED"
        ),
        "CORE-MULTI-001 CORE-MULTI-001a": lambda c: "contextId" in c.send(text="No context")["task"],
        "CORE-MULTI-002 CORE-MULTI-002a": lambda c: (
            c.send(contextId="tck-mine")["task"]["contextId"] == "tck-mine"
        ),
        "CORE-MULTI-003": lambda c: c.completed(text="One") != c.completed(text="Another"),
        "CORE-MULTI-004": lambda c: c.error("SendMessage", message("lost", taskId=MISSING["id"]), NO_TASK),
        "CORE-MULTI-005": lambda c: c.send(taskId=c.waiting()),
        "CORE-MULTI-006": lambda c: c.error(
            "SendMessage", message("astray", taskId=c.waiting(), contextId="tck-wrong")
        ),
    }
)

# History


def history(c, length):
    task = c.waiting(text="first")
    # The SDK keeps one message for each id.
    c.waiting(text="second", taskId=task, messageId="tck-input-required-again")
    c.completed(text="third", taskId=task)
    return [one["parts"][0]["text"] for one in c.get(task, historyLength=length).get("history", [])]


table(
    {
        "CORE-HIST-001": lambda c: history(c, 0) == [],
        "CORE-HIST-002": lambda c: len(history(c, 1)) <= 1,
        "CORE-HIST-003": lambda c: (
            not c.send(configuration={"historyLength": 0}, taskId=c.waiting())["task"].get("history")
        ),
        "CORE-HIST-004 CORE-HIST-005 CORE-HIST-006": lambda c: (
            [text for text in history(c, 10) if text != "Done"] == ["first", "second", "third"]
        ),
    }
)

# The data model


def part(c, kind):
    [artifact] = c.send(f"artifact-{kind}")["task"]["artifacts"]
    assert artifact["artifactId"]
    return artifact["parts"][0]


def is_file(part, content):
    return content in part and (part["filename"], part["mediaType"]) == ("output.txt", "text/plain")


def values(c, *names):
    found = [value for name, value in fields(c.send()) if name in names]
    assert found
    return found


table(
    {
        "DM-TASK-001 DM-STATUS-001 DM-SERIAL-004": lambda c: c.completed(),
        "DM-TASK-002 DM-MSG-002 DM-SERIAL-002": lambda c: all(
            re.match("TASK_STATE_|ROLE_", value) for value in values(c, "state", "role")
        ),
        "DM-MSG-001 fields": lambda c: (
            c.send("message-response")["message"].keys() >= {"messageId", "role", "parts"}
        ),
        "DM-MSG-001 text": lambda c: (
            c.send("message-response")["message"]["parts"][0]["text"] == "Direct message response"
        ),
        "DM-ART-001 DM-PART-001 text": lambda c: part(c, "text")["text"] == "Generated text content",
        "DM-ART-001 DM-PART-001 file": lambda c: is_file(part(c, "file"), "raw"),
        "DM-ART-001 DM-PART-001 url": lambda c: is_file(part(c, "file-url"), "url"),
        "DM-ART-001 DM-PART-001 data": lambda c: part(c, "data")["data"] == {"key": "value", "count": 42},
        "DM-SERIAL-001": lambda c: all("_" not in name for name, _ in fields(c.send())),
        "DM-SERIAL-003": lambda c: all(
            re.fullmatch(r"\d{4}(-\d\d){2}T\d\d(:\d\d){2}(\.\d+)?Z", time) for time in values(c, "timestamp")
        ),
        "DM-SERIAL-005": lambda c: c.result(
            "SendMessage",
            message("extra", tckUnknownField="x") | {"tckExtraParam": 42},
            types.SendMessageResponse,
        ),
    }
)

# Streams


def streamed(c, scenario):
    with c.stream("SendStreamingMessage", message(scenario)) as events:
        return list(events)


def is_in_order(events):
    stages = [STAGES[state(event)] for event in events if "artifactUpdate" not in event]
    return "task" in events[0] and stages == sorted(stages) and state(events[-1]) == "COMPLETED"


def watched(c, streams, closed=0):
    """What each subscriber gets as a task completes, after the first few have hung up."""
    task = c.waiting()
    with ExitStack() as kept:
        with ExitStack() as early:
            stacks = [early] * closed + [kept] * (streams - closed)
            opened = [stack.enter_context(c.stream("SubscribeToTask", {"id": task})) for stack in stacks]
            firsts = [next(events) for events in opened]
        c.completed(taskId=task)
        return [[first, *events] for first, events in zip(firsts[closed:], opened[closed:], strict=True)]


@check("STREAM-ORDER-002 STREAM-ORDER-003", when=offers("streaming"))
def _(c):
    one, other = watched(c, 2)
    assert one == other, (one, other)
    return state(one[-1]) == "COMPLETED"


table(
    {
        "CORE-STREAM-001": lambda c: streamed(c, "stream-001") != [],
        "CORE-STREAM-002": lambda c: (
            [list(event) for event in streamed(c, "message-response")] == [["message"]]
        ),
        "CORE-STREAM-003 STREAM-ORDER-001": lambda c: is_in_order(streamed(c, "stream-ordering-001")),
        "STREAM-ORDER-004": lambda c: state(watched(c, 2, closed=1)[0][-1]) == "COMPLETED",
        "STREAM-SUB-001": lambda c: "task" in watched(c, 1)[0][0],
        "STREAM-SUB-002": lambda c: state(watched(c, 1)[0][-1]) == "COMPLETED",
        "STREAM-SUB-003": lambda c: c.error("SubscribeToTask", {"id": c.completed()}, UNSUPPORTED),
        "STREAM-SUB-004": lambda c: c.error("SubscribeToTask", MISSING, NO_TASK),
    },
    when=offers("streaming"),
)
check("JSONRPC-SSE-001", RPC, offers("streaming"))(lambda c: streamed(c, "sse") != [])
check("HTTP_JSON-SSE-001", REST, offers("streaming"))(lambda c: streamed(c, "sse") != [])

# Push notifications


def configured(c, task=None, **fields):
    """Sets a webhook, and returns the ids that name it."""
    ids = {"taskId": task or c.waiting(), "id": uuid.uuid4().hex}
    config = ids | {"url": f"{c.webhook.url}/{ids['id']}"} | fields
    assert c.result("CreateTaskPushNotificationConfig", config, types.TaskPushNotificationConfig) == config
    return ids


def deleted(c, times):
    ids = configured(c)
    for _ in range(times):
        response = c.call("DeleteTaskPushNotificationConfig", ids).raise_for_status()
        assert not response.content or "error" not in response.json(), response.text
    return c.error("GetTaskPushNotificationConfig", ids)


def is_listed(c):
    ids = configured(c)
    page = c.result(
        "ListTaskPushNotificationConfigs",
        {"taskId": ids["taskId"]},
        types.ListTaskPushNotificationConfigsResponse,
    )
    return [config["id"] for config in page["configs"]] == [ids["id"]]


def is_delivered(c):
    ids = configured(c, authentication={"scheme": "Bearer", "credentials": "tck"})
    c.completed(taskId=ids["taskId"])
    posts = c.webhook.hears(f"/{ids['id']}", "completed")
    return all(
        valid(post.body, types.StreamResponse) and post.headers["Authorization"] == "Bearer tck"
        for post in posts
    )


table(
    {
        "PUSH-CREATE-001": lambda c: configured(c, c.completed()),
        "PUSH-CREATE-002 PUSH-GET-001": lambda c: c.result(
            "GetTaskPushNotificationConfig", configured(c), types.TaskPushNotificationConfig
        ),
        "PUSH-GET-002": lambda c: c.error("GetTaskPushNotificationConfig", configured(c) | MISSING),
        "PUSH-LIST-001": is_listed,
        "PUSH-DEL-001": lambda c: deleted(c, 1),
        "PUSH-DEL-002": lambda c: deleted(c, 2),
        "PUSH-DELIVER-001 PUSH-DELIVER-002 PUSH-DELIVER-003": is_delivered,
    },
    when=offers("pushNotifications"),
)

# What the card does not offer


@check("CORE-CAP-001", when=offers("pushNotifications", False))
def _(c):
    c.error("CreateTaskPushNotificationConfig", {"taskId": "t", "url": c.webhook.url}, NO_PUSH)


@check("CORE-CAP-002", when=offers("streaming", False))
def _(c):
    c.error("SendStreamingMessage", message("stream-001"), UNSUPPORTED)


@check("CORE-CAP-003", when=offers("extendedAgentCard", False))
def _(c):
    c.error("GetExtendedAgentCard", {})


@check("CORE-CAP-004", when=lambda c: c.required)
def _(c):
    c.error("SendMessage", message("no-extension"), NO_EXTENSION, extensions=False)


# Errors, versions and media types


def says_no_task(details):
    [info] = [one for one in details if one["@type"] == "type.googleapis.com/google.rpc.ErrorInfo"]
    return (info["reason"], info["domain"]) == ("TASK_NOT_FOUND", "a2a-protocol.org")


def as_plain_text(c):
    """The suite's body is not JSON either, but the error must be about its type."""
    body = str(json.loads(c.request("SendMessage", message("plain-text")).content))
    headers = {"A2A-Version": "1.0", "Content-Type": "text/plain"}
    return c.refusal(c.http.post(c.url, content=body, headers=headers), CONTENT_TYPE)


def is_rpc_error(error):
    return (type(error["code"]), type(error["message"])) == (int, str) and error.keys() <= {
        "code",
        "message",
        "data",
    }


table(
    {
        "CORE-ERR-002": lambda c: c.error("SendMessage", {}),
        "VER-SERVER-002": lambda c: c.error("SendMessage", message("version"), VERSION, version="99.0"),
    }
)
table(
    {
        "CORE-ERR-001 method": lambda c: is_rpc_error(c.error("NonExistentMethod", {})),
        "VER-SERVER-003": lambda c: (
            c.call("SendMessage", message("version"), version="").json().keys() & {"result", "error"} != set()
        ),
        "JSONRPC-FMT-001": lambda c: c.send(),
        "JSONRPC-FMT-002": lambda c: has_type(c.call("SendMessage", message("type")), JSON),
        "JSONRPC-ERR-001 JSONRPC-ERR-002": lambda c: is_rpc_error(c.error("GetTask", MISSING, NO_TASK)),
        "JSONRPC-ERR-003": lambda c: says_no_task(c.error("GetTask", MISSING)["data"]),
        "JSONRPC-SSE-002 codes": lambda c: c.error("CancelTask", MISSING, NO_TASK),
        "JSONRPC-SSE-002 text/plain": as_plain_text,
    },
    only=RPC,
)
table(
    {
        "CORE-ERR-001 task": lambda c: c.error("GetTask", MISSING),
        "HTTP_JSON-SVC-001 result": lambda c: has_type(c.call("SendMessage", message("type")), A2A_JSON),
        # The suite asks for both types of an error: the first as a SHOULD, and the second as a MUST.
        "HTTP_JSON-SVC-001 error": lambda c: has_type(c.call("GetTask", MISSING), A2A_JSON),
        "HTTP_JSON-ERR-001 type": lambda c: JSON in c.call("GetTask", MISSING).headers["content-type"],
        "HTTP_JSON-ERR-001 body": lambda c: (
            (error := c.error("GetTask", MISSING, NO_TASK))["code"] == 404
            and isinstance(error["message"], str)
        ),
        "HTTP_JSON-ERR-002": lambda c: says_no_task(c.error("GetTask", MISSING)["details"]),
        "HTTP_JSON-STATUS-001 cancel": lambda c: c.error("CancelTask", MISSING, NO_TASK),
        "HTTP_JSON-FMT-001": lambda c: c.send(),
    },
    only=REST,
)


def outcomes(url):
    """For each check that applies to the agent at `url`, why it failed, or None."""
    found = {}
    with httpx.Client(timeout=30) as http, listening() as webhook:
        served = http.get(f"{url}/.well-known/agent-card.json").raise_for_status()
        # The first interface of each binding counts.
        urls = {one["protocolBinding"]: one["url"] for one in reversed(served.json()["supportedInterfaces"])}
        for binding, address in urls.items():
            client = Client(http, served, binding, address, webhook)
            for name, (only, when, body) in CHECKS.items():
                if only in (None, binding) and when(client):
                    try:
                        found[name, binding] = "it does not hold" if body(client) is False else None
                    except Exception as error:  # noqa: BLE001
                        found[name, binding] = f"{type(error).__name__}: {error}".splitlines()[0]
    return found


def test_what_an_agent_passes_it_passes_through_two_nodes(alice, bob, server):
    profiles, urls = ("full", "rest", "bare"), []
    for profile in profiles:
        agent = server("conformant_agent.py", profile)
        did = bob.add(profile, "--a2a", agent.url, "--rerun-repeats")
        # The suite asks for the card as a client of 0.3 does, with no version, but allows only the fields of 1.0.
        urls.append((agent.url, alice.one("connect", did, "--a2a")["url"] + "1.0"))
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda pair: [outcomes(url) for url in pair], urls))
    failed_directly = {key: why for direct, _ in runs for key, why in direct.items() if why}
    assert failed_directly.keys() == FAILS_DIRECTLY, failed_directly
    assert {name for direct, _ in runs for name, _ in direct} == CHECKS.keys()
    faults = [
        f"{name} over {binding}, agent `{profile}`: {why}"
        for profile, (direct, bridged) in zip(profiles, runs, strict=True)
        for (name, binding), why in (dict.fromkeys(direct, "it no longer applies") | bridged).items()
        if why and (name, binding) not in FAILS_DIRECTLY and name != NO_LONGER_APPLIES
    ]
    assert not faults, "\n".join(faults)
