"""A plain client of A2A 1.0, which holds each answer to the protocol's own definitions."""

import json
from contextlib import contextmanager
from functools import partial

from a2a import types
from google.protobuf.json_format import ParseDict

RPC, REST = "JSONRPC", "HTTP+JSON"
JSON, A2A_JSON = "application/json", "application/a2a+json"
ROUTES = {
    "SendMessage": "POST /message:send",
    "SendStreamingMessage": "POST /message:stream",
    "GetTask": "GET /tasks/{id}",
    "ListTasks": "GET /tasks",
    "CancelTask": "POST /tasks/{id}:cancel",
    "SubscribeToTask": "POST /tasks/{id}:subscribe",
    "CreateTaskPushNotificationConfig": "POST /tasks/{taskId}/pushNotificationConfigs",
    "GetTaskPushNotificationConfig": "GET /tasks/{taskId}/pushNotificationConfigs/{id}",
    "ListTaskPushNotificationConfigs": "GET /tasks/{taskId}/pushNotificationConfigs",
    "DeleteTaskPushNotificationConfig": "DELETE /tasks/{taskId}/pushNotificationConfigs/{id}",
    "GetExtendedAgentCard": "GET /extendedAgentCard",
}


class Client:
    """One binding of one agent."""

    def __init__(self, http, served, binding, url, webhook):
        self.webhook = webhook
        self.http, self.served, self.card, self.url = http, served, served.json(), url
        self.is_rpc, self.offers = binding == RPC, self.card["capabilities"]
        self.required = [one["uri"] for one in self.offers.get("extensions", []) if one.get("required")]

    def request(self, method, params, version="1.0", extensions=True):
        headers = {"A2A-Version": version, "Content-Type": JSON if self.is_rpc else A2A_JSON}
        if extensions and self.required:
            headers["A2A-Extensions"] = ",".join(self.required)
        if method in ("SendStreamingMessage", "SubscribeToTask"):
            headers["Accept"] = "text/event-stream"
        build = partial(self.http.build_request, headers=headers)
        if self.is_rpc:
            # The suite's client adds this slash, and its raw requests do not.
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return build("POST", self.url + "/" * (version == "1.0"), json=body)
        verb, path = ROUTES[method].split()
        rest = {name: value for name, value in params.items() if f"{{{name}}}" not in path}
        how = {"params": rest} if verb == "GET" else {"json": rest if rest or not params else None}
        return build(verb, self.url + path.format(**params), **how)

    def call(self, method, params, **how):
        return self.http.send(self.request(method, params, **how))

    def unwrap(self, body):
        assert "error" not in body, body
        if self.is_rpc:
            assert (body["jsonrpc"], body["id"]) == ("2.0", 1), body
        return body["result"] if self.is_rpc else body

    def result(self, method, params, schema):
        return valid(self.unwrap(self.call(method, params).raise_for_status().json()), schema)

    def error(self, method, params, kind=None, **how):
        return self.refusal(self.call(method, params, **how), kind)

    def refusal(self, response, kind):
        came = f"{response.status_code} {response.text}"
        assert self.is_rpc or response.is_error, came
        assert "error" in response.json(), came
        error = response.json()["error"]
        if kind:
            code, expected = (error["code"], kind[0]) if self.is_rpc else (response.status_code, kind[1])
            assert code == expected, f"expected {expected}, got {came}"
        return error

    def send(self, scenario="complete-task", configuration=None, **fields):
        params = message(scenario, **fields) | ({"configuration": configuration} if configuration else {})
        return self.result("SendMessage", params, types.SendMessageResponse)

    def task(self, scenario, expected, **fields):
        task = self.send(scenario, **fields)["task"]
        assert state(task) == expected, task
        return task["id"]

    def completed(self, **fields):
        return self.task("complete-task", "COMPLETED", **fields)

    def waiting(self, **fields):
        return self.task("input-required", "INPUT_REQUIRED", **fields)

    def get(self, task, **params):
        return self.result("GetTask", {"id": task} | params, types.Task)

    @contextmanager
    def stream(self, method, params):
        response = self.http.send(self.request(method, params), stream=True)
        try:
            assert media_type(response) == "text/event-stream", response.read()
            lines = (line[5:] for line in response.iter_lines() if line.startswith("data:"))
            yield (valid(self.unwrap(json.loads(line)), types.StreamResponse) for line in lines)
        finally:
            response.close()


def message(scenario, text=None, **fields):
    parts = [{"text": text or f"Play {scenario}"}]
    return {"message": {"role": "ROLE_USER", "parts": parts, "messageId": f"tck-{scenario}-run"} | fields}


def valid(value, schema):
    """The suite's JSON Schema is made from the same protobuf definitions."""
    ParseDict(value, schema())
    assert value, "it is empty"
    return value


def state(about):
    return about.get("task", about.get("statusUpdate", about))["status"]["state"].removeprefix("TASK_STATE_")


def media_type(response):
    return response.headers["content-type"].split(";")[0]
