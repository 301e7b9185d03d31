"""Metrics as Prometheus's own parser reads them, probes, and traces across calls and bridges."""

import json
import re
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import keryx
import pytest
from network import PATIENCE
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client.openmetrics.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
TRACE = "00-0123456789abcdef0123456789abcdef-00000000000000a1-01"


def fetch(url, body=None, **headers):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json", **headers})
    try:
        with urllib.request.urlopen(request) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def figures(node):
    families = text_string_to_metric_families(fetch(node.status()["metrics"])[1])
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def until(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_metrics_show_what_the_example_alerts_watch(node, tmp_path):
    key = str(tmp_path / "owner.key")
    watched = ["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]
    host = node("host", *watched, "--serve", "mailbox")
    alice = node("alice", *watched, "--join", host.status()["addresses"][0])
    alice.await_published(PATIENCE)
    owner, own = alice.one("owner", "new", key)["did"], alice.status()["agents"][0]["did"]
    issued = alice.one("owner", "issue", key, own, "--ttl", "1d")
    (tmp_path / "credential").write_text(issued["credential"])
    alice.one("agent", "update", "default", "--credential", str(tmp_path / "credential"))
    alice.one("send", owner, "to nobody")

    with keryx.BlockingAgent("shop", home=alice.home, allow=own) as shop:

        @shop.skill
        def halve(number: int) -> float:
            return 1 / number

        alice.one("call", shop.did, "halve", '{"number": 2}')
        alice.fails("call", shop.did, "halve", '{"number": 0}')
        host.fails("call", shop.did, "halve", '{"number": 2}')
        assert figures(alice)["keryx_backend_healthy", "shop"] == 1
    until(lambda: figures(alice)["keryx_backend_healthy", "shop"] == 0)
    assert [line["check"] for line in alice.lines("doctor", code=1) if line["verdict"] == "failed"] == [
        "back end"
    ]

    now = figures(alice)
    assert (
        now["keryx_calls_total", "ok"]
        == now["keryx_calls_total", "skill_failed"]
        == now["keryx_refusals_total",]
        == 1
    )
    assert now["keryx_call_seconds_count",] == 2 and now["keryx_calls_running",] == 0
    assert now["keryx_outbox_messages", "default"] == 1 and now["keryx_outbox_oldest_seconds", "default"] > 0
    assert 0 < now["keryx_credential_expiry_timestamp_seconds", "default"] - time.time() <= 86_400
    assert figures(host)["keryx_mailbox_agents",] == 2

    node_did = host.status()["node_did"]
    (tmp_path / "membership").write_text(
        alice.one("owner", "issue", key, node_did, "--role", "member")["credential"]
    )
    probe = alice.status()["metrics"].removesuffix("metrics")
    assert fetch(probe + "readyz") == fetch(probe + "healthz") == (200, "ok\n")
    host.one("stop")
    until(lambda: fetch(probe + "readyz") == (503, "the node is connected to none of its hosts\n"))
    assert fetch(probe + "healthz")[0] == 200 and fetch(probe + "v1/status")[0] == 404

    member = node(
        "host",
        *watched,
        "--serve",
        "mailbox",
        "--private",
        owner,
        "--membership",
        str(tmp_path / "membership"),
    )
    served = {name for name, *_ in [*now, *figures(member)]}
    assert set(re.findall(r"keryx_\w+", (ROOT / "deploy/alerts.yml").read_text())) <= served
    documented = (ROOT / "docs/operations.md").read_text()
    assert not [
        name for name in served if f"`{re.sub('^keryx_|_(bucket|sum|count)$', '', name)}`" not in documented
    ]


def test_a_trace_goes_from_opentelemetry_through_a_chain_of_calls(alice, bob):
    with (
        keryx.BlockingAgent(home=alice.home) as caller,
        keryx.BlockingAgent("front", home=bob.home, allow="anyone") as front,
        keryx.BlockingAgent("back", home=alice.home, allow="anyone") as back,
    ):

        @back.skill
        def inner(context: keryx.Context) -> str | None:
            return context.trace

        @front.skill
        def outer() -> str | None:
            return front.call(back.did, "inner", {})

        assert caller.call(front.did, "outer", {}) is None
        with keryx.traced(TRACE):
            assert caller.call(front.did, "outer", {}) == TRACE
        with TracerProvider().get_tracer("test").start_as_current_span("work") as span:
            _, trace, parent, _ = caller.call(front.did, "outer", {}).split("-")
        assert (int(trace, 16), int(parent, 16)) == (span.context.trace_id, span.context.span_id)

        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
        call["params"] = {"name": "outer", "arguments": {}, "_meta": {"traceparent": TRACE}}
        url = alice.one("connect", front.did, "--mcp")["url"]
        assert TRACE in fetch(url, call, Accept="application/json, text/event-stream")[1]


class Mirror(BaseHTTPRequestHandler):
    """An A2A and an Agora server that answers with the trace that it was given."""

    def do_GET(self):
        interface = {"url": "/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        self.answer({"name": "mirror", "supportedInterfaces": [interface], "skills": []})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        trace = self.headers["traceparent"]
        message = {"messageId": str(time.time_ns()), "role": "ROLE_AGENT", "parts": [{"text": trace}]}
        self.answer(
            {"jsonrpc": "2.0", "id": 1, "result": {"message": message}, "status": "success", "body": trace}
        )

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.mark.parametrize("kind", ["a2a", "agora"])
def test_a_trace_crosses_a_bridge_at_each_end(alice, bob, kind):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        did = bob.add("mirror", f"--{kind}", f"http://127.0.0.1:{server.server_port}")
        send = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage"}
        send["params"] = {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hello"}]}}
        replies = [
            fetch(
                alice.one("connect", did, "--a2a")["url"], send, traceparent=TRACE, **{"A2A-Version": "1.0"}
            ),
            fetch(bob.status()["public"] + "/agora/mirror", {"body": "hello"}, traceparent=TRACE),
            fetch(
                f"{alice.api[0]}/v1/agents/default/asks",
                {"to": did, "text": "hello"},
                traceparent=TRACE,
                Authorization=f"Bearer {alice.api[1]}",
            ),
        ]
        server.shutdown()
    assert all(TRACE in body for _, body in replies), replies
