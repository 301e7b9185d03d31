"""The Dockerfile's entry point under the examples' own settings, and the examples against their schemas."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import httpx
import packages
import pytest
import yaml
from bare_root import ROOT, Container, Image, children
from harness import end, run, until
from network import PATIENCE, Member

COMPOSE = ROOT / "deploy/compose/compose.yaml"
KUBERNETES = ROOT / "deploy/kubernetes/keryx.yaml"
IMAGE = Image.read()
SECRETS = {"adder-token": f"adder.{secrets.token_hex(32)}\n", "passphrase": "a long passphrase\n"}
# The first leaves a process behind. The second runs until the test writes to the pipe.
TEST_SKILLS = """
[[skill]]
name = "orphan"
description = "Starts a process and does not wait for it"
command = ["sh", "-c", "cat /tmp/pipe >/dev/null 2>&1 & echo $!"]

[[skill]]
name = "wait"
description = "Replies with what the pipe gives"
command = ["sh", "-c", ": >/tmp/started; cat /tmp/pipe"]
"""

slow = pytest.mark.skipif("KERYX_SLOW" not in os.environ, reason="it is slow; set KERYX_SLOW to run it")

Start = Callable[[Mapping[str, str], str], Container]


@pytest.fixture
def root(tmp_path: Path) -> Path:
    if os.geteuid() or subprocess.run(["unshare", "--mount", "--net", "true"], check=False).returncode:
        pytest.skip("changing the user and the root needs root, and namespaces")
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def start(root: Path) -> Iterator[Start]:
    with ExitStack() as stack:

        def start(env: Mapping[str, str], user: str) -> Container:
            container = Container(IMAGE, root, env, user)
            stack.callback(container.kill)

            def has_started() -> bool:
                assert container.process.poll() is None, container.log.read_text()
                return "applied the agents file" in container.log.read_text()

            until("the node to start", has_started, PATIENCE, 0.05)
            until("the health check", lambda: run(container.inside(*IMAGE.health_check)), PATIENCE, 0.05)
            return container

        yield start


def project(folder: Path, files: Mapping[str, str], mode: int, group: int) -> None:
    """Lays out a Secret or a ConfigMap as the kubelet does: root's files, behind two symbolic links."""
    (folder / "..1").mkdir(parents=True)
    (folder / "..data").symlink_to("..1")
    for name, text in files.items():
        file = folder / "..1" / name
        file.write_text(text)
        file.chmod(mode)
        os.chown(file, 0, group)
        (folder / name).symlink_to(f"..data/{name}")


def environment(container: Mapping[str, Any]) -> dict[str, str]:
    fields = {"metadata.name": "keryx-0", "metadata.namespace": "test"}
    env: dict[str, str] = {}
    for entry in container["env"]:
        value = entry["value"] if "value" in entry else fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
        env[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], value)
    return env


def keryx(container: Container, *arguments: str) -> Any:
    return json.loads(run(container.inside("keryx", "--json", *arguments)))


def did_of(container: Container, name: str) -> str | None:
    agents = keryx(container, "status")["agents"]
    return next((agent["did"] for agent in agents if agent["name"] == name), None)


def check_worker(container: Container, env: Mapping[str, str]) -> None:
    env = {**os.environ, **env, "TOKEN_FILE": f"{container.root}{env['TOKEN_FILE']}"}
    worker = subprocess.Popen(
        container.beside(sys.executable, str(ROOT / "deploy/worker/worker.py")), env=env
    )
    try:
        adder = until("the worker's agent", lambda: did_of(container, "adder"), PATIENCE, 0.1)
        reply = until("its skill", lambda: keryx(container, "call", adder, "add", '{"a":2,"b":3}'), PATIENCE)
        assert reply["result"] == 5
        header = f"Authorization: Bearer {Path(env['TOKEN_FILE']).read_text().strip()}"
        other = run(container.beside("curl", "-s", "-H", header, f"{env['KERYX_URL']}/v1/agents/echo"))
        assert json.loads(other)["error"]["code"] == "refused"
    finally:
        end(worker)


def test_the_pod_starts_serves_reaps_and_drains(root: Path, start: Start) -> None:
    config, _, stateful_set = yaml.safe_load_all(KUBERNETES.read_text())
    pod = stateful_set["spec"]["template"]["spec"]
    [node] = pod["containers"]
    [worker] = pod["initContainers"]
    security = pod["securityContext"]
    group = security["fsGroup"]
    mounts = {mount["name"]: root / mount["mountPath"].lstrip("/") for mount in node["volumeMounts"]}
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    config["data"]["skills.toml"] += TEST_SKILLS
    project(mounts["agents"], config["data"], 0o644, group)
    project(mounts["secrets"], SECRETS, volumes["secrets"]["secret"]["defaultMode"], group)
    (mounts["data"] / "lost+found").mkdir(0o700, parents=True)
    os.chown(mounts["data"], 0, group)
    mounts["data"].chmod(0o2775)
    links = {"KERYX_PORT": "tcp://127.0.0.1:1", "KERYX_API_PORT": "tcp://127.0.0.1:1"}
    env = {**environment(node), **links, "KERYX_SERVICE_HOST": "127.0.0.1"}
    assert pod["terminationGracePeriodSeconds"] >= int(env["KERYX_LIMITS_DRAIN_SECS"]) + 10
    container = start(env, f"{security['runAsUser']}:{security['runAsGroup']}")

    def probe(kind: str) -> int:
        asked = node[kind]["httpGet"]
        [port] = [port["containerPort"] for port in node["ports"] if port["name"] == asked["port"]]
        # Not 127.0.0.1, which would also answer if the node listened there alone.
        url = f"http://127.0.0.2:{port}{asked['path']}"
        return int(run(container.beside("curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", url)))

    assert [probe(kind) for kind in ("startupProbe", "livenessProbe", "readinessProbe")] == [200] * 3
    assert "/keryx-0.keryx.test.svc.cluster.local/" in " ".join(keryx(container, "status")["addresses"])
    home = mounts["data"] / "keryx"
    assert (home.stat().st_uid, home.stat().st_mode & 0o777) == (security["runAsUser"], 0o700)
    assert (home / "keys/passphrase.json").exists()
    check_worker(container, environment(worker))

    echo = str(did_of(container, "echo"))
    pipe = mounts["tmp"] / "pipe"
    os.mkfifo(pipe)
    orphan = keryx(container, "call", echo, "orphan", "{}")["result"]
    gone = Path(f"/proc/{container.init}/root/proc/{orphan}")
    assert gone.with_name("1").exists()
    until("the orphan to be reaped", lambda: not gone.exists(), PATIENCE, 0.05)

    # From beside it, as what runs inside is killed with the container.
    calling = container.beside("keryx", "--home", str(home), "--json", "call", echo, "wait", "{}")
    with subprocess.Popen(calling, stdout=subprocess.PIPE) as call:
        until("the call to start", (mounts["tmp"] / "started").exists, PATIENCE, 0.05)
        os.kill(container.init, signal.SIGTERM)
        until("readiness to fail", lambda: probe("readinessProbe") == 503, PATIENCE, 0.05)
        assert probe("livenessProbe") == 200
        check = subprocess.run(container.inside(*IMAGE.health_check), capture_output=True, check=False)
        assert check.returncode == 1 and b"stopping" in check.stderr
        pipe.write_text("7")
        assert json.loads(call.communicate(timeout=PATIENCE)[0])["result"] == 7
    assert container.process.wait(PATIENCE) == 0
    log = [json.loads(line) for line in container.log.read_text().splitlines()]
    assert [line for line in log if line["level"] != "INFO"] == []
    assert log[-1]["message"] == "stopped"


def test_compose_runs_as_any_user_and_keeps_its_agents(root: Path, start: Start) -> None:
    services = yaml.safe_load(COMPOSE.read_text())["services"]
    node = services["node"]
    env = {name: re.sub(r"\$\{\w+:-}", "", value) for name, value in node["environment"].items()}
    assert int(node["stop_grace_period"].removesuffix("s")) >= int(env["KERYX_LIMITS_DRAIN_SECS"]) + 10
    shutil.copytree(COMPOSE.parent / "agents", root / "etc/keryx")
    (root / "run/secrets").mkdir(parents=True)
    for name in node["secrets"]:
        (root / "run/secrets" / name).write_text(SECRETS[name])
    install = re.findall(r"&& (install -d .*) /data", (ROOT / "Dockerfile").read_text())[0]
    run([*install.split(), f"{root}{IMAGE.volume}"])

    first = start(env, IMAGE.user)
    [node_process] = children(first.init)
    assert Path(f"/proc/{node_process}").stat().st_uid == int(IMAGE.user.split(":")[0]) != 0
    echo = str(did_of(first, "echo"))
    assert keryx(first, "call", echo, "echo", '"hi"')["result"] == "hi"
    if "KERYX_SLOW" in os.environ:
        check_worker(first, services["worker"]["environment"])
        first.kill()
        assert did_of(start(env, IMAGE.user), "echo") == echo

    other = start({**env, "KERYX_HOME": f"{IMAGE.volume}/other"}, "1000670000:0")
    assert did_of(other, "echo") not in (None, echo)


def test_a_server_that_is_down_holds_up_only_its_agent_and_a_mistake_ends_the_node(
    node: Callable[..., Member], tmp_path: Path
) -> None:
    is_up = threading.Event()
    operation = {"operationId": "ping", "responses": {"200": {"description": "Pong"}}}
    document = {
        "openapi": "3.1.0",
        "info": {"title": "T", "version": "1"},
        "paths": {"/": {"get": operation}},
    }

    class Service(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200 if is_up.is_set() else 503)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    file = tmp_path / "agents.toml"
    with HTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        entry = f'[[agent]]\nname = "rest"\nopenapi = "http://127.0.0.1:{server.server_port}/api.json"\n'
        file.write_text(f'{entry}allow = "anyone"\n[[agent]]\nname = "plain"\n')
        lone = node("lone", "--listen", "none", "--apply", str(file))
        assert lone.one("agent", "show", "plain")["did"]
        waiting = lone.one("agent", "show", "rest")
        assert (waiting["skills"], waiting["allow"]) == ([], ["anyone"])
        is_up.set()
        skills = until("its skills", lambda: lone.one("agent", "show", "rest")["skills"], PATIENCE, 0.1)
        assert [skill["name"] for skill in skills] == ["ping"]
        lone.stop()

        for mistake, cause in [
            (entry + 'tools = "pong"', "pong"),
            ('[[agent]]\nname = "new"\nopenapi = "absent.json"', "absent.json"),
            ('[[agent]]\nname = "new"\nmcp = "no-such-program"', "no-such-program"),
        ]:
            file.write_text(mistake)
            assert cause in lone.fails("run", "--listen", "none", "--apply", str(file))["message"]
        server.shutdown()


def test_an_agents_file_sets_replaces_and_clears_its_agents_token(
    node: Callable[..., Member], tmp_path: Path
) -> None:
    lone = node("lone", "--listen", "none")
    url = (lone.home / "api.url").read_text().strip()
    file = tmp_path / "agents.toml"
    file.write_text('[[agent]]\nname = "adder"\ntoken-file = "token"\n')

    def accepted(*tokens: str) -> list[bool]:
        headers = [{"Authorization": f"Bearer {token}"} for token in tokens]
        return [
            httpx.get(f"{url}/v1/agents/adder", headers=one, trust_env=False).is_success for one in headers
        ]

    first, second = (f"adder.{secrets.token_hex(16)}" for _ in range(2))
    for wrong in "adder.short", first.replace("adder", "other"):
        (tmp_path / "token").write_text(wrong)
        message = lone.fails("apply", str(file))["message"]
        assert "openssl rand" in message and wrong not in message
    (tmp_path / "token").write_text(f"{first}\r\n", encoding="utf-16")
    assert [lone.one("apply", str(file))["action"] for _ in range(2)] == ["created", "unchanged"]
    added = lone.one("token", "add", "another", "--as", "adder")["token"]
    (tmp_path / "token").write_text(second)
    assert lone.one("apply", str(file), "--dry-run")["changes"] == ["token"]
    assert accepted(first, second, added) == [True, False, True]
    lone.one("apply", str(file))
    assert accepted(first, second, added) == [False, True, True]
    file.write_text('[[agent]]\nname = "adder"\n')
    lone.one("apply", str(file))
    assert accepted(first, second, added) == [False, False, True]


@slow
def test_the_examples_fit_their_schemas() -> None:
    tools = packages.manifest_checkers()
    run([str(tools / "hadolint"), str(ROOT / "Dockerfile"), str(ROOT / "deploy/worker/Dockerfile")])
    run([str(tools / "check-jsonschema"), "--builtin-schema", "vendor.compose-spec", str(COMPOSE)])
    for version in ("1.29", "1.37"):
        said = run([str(tools / "kubernetes-validate"), "--strict", "-k", version, str(KUBERNETES)])
        assert said.count(" passed ") == 3, said


def test_the_image_is_built_from_every_crate_with_the_workspaces_rust() -> None:
    manifest = (ROOT / "Cargo.toml").read_text()
    members = json.loads(re.findall(r"^members = (.*)", manifest, flags=re.MULTILINE)[0])
    assert {f"!{member}" for member in members} <= set((ROOT / ".dockerignore").read_text().splitlines())
    [rust] = re.findall(r'^rust-version = "(.*)"', manifest, flags=re.MULTILINE)
    assert f"FROM rust:{rust}-" in (ROOT / "Dockerfile").read_text()
