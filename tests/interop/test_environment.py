"""Settings and secrets from the environment."""

import json
import os
import re
import subprocess
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import pytest
from harness import run
from network import PATIENCE, Member

Start = Callable[..., Member]


def refusal(home: Path, **variables: str) -> str:
    """Why a node does not start. One that does stops at once, as its input is closed."""
    env = {**os.environ, "KERYX_LISTEN": "none", **variables}
    command = ["keryx", "run", "--json", "--supervised", "--home", str(home)]
    done = subprocess.run(command, env=env, input=b"", capture_output=True, timeout=PATIENCE, check=False)
    assert done.returncode != 0, variables
    error = json.loads(done.stdout)["error"]
    assert error["code"] == "invalid_input"
    return str(error["message"])


def limits(member: Member) -> Any:
    url, token = member.api
    with urlopen(Request(f"{url}/v1/limits", headers={"Authorization": f"Bearer {token}"})) as response:
        return json.load(response)


def test_a_flag_beats_a_variable_which_beats_the_file(
    node: Start, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (tmp_path / "ann").mkdir()
    (tmp_path / "ann/keryx.toml").write_text(
        'network = "file"\nserve = "relay"\nmetrics = "127.0.0.1:0"\nlisten = "none"\n'
        "[limits]\nhops = 3\nmail_days = 2\n"
    )
    (tmp_path / "token").write_text("t" * 32 + "\n")
    monkeypatch.chdir(tmp_path)
    variables = {
        "KERYX_NETWORK": "variable",
        "KERYX_LISTEN": '["127.0.0.1:0"]',
        "KERYX_SERVE": "relay, mailbox",
        "KERYX_METRICS": "",
        "KERYX_MDNS": "No",
        "KERYX_API_TOKEN_FILE": "token",
        "KERYX_LIMITS_HOPS": "5",
        "KERYX_LIMITS_RECORDS": "30_000",
        "KERYX_DRAIN_SECS": "1",
        "KERYX_API_PORT": "tcp://127.0.0.1:1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    ann = node("ann", "--network", "flag")
    status = ann.status()
    assert (status["network"], status["serves"]) == ("flag", ["relay", "mailbox"])
    assert ann.one("health") == ann.one("health", "--live") == {"ok": True}
    assert ann.api[1] == "t" * 32
    assert {"hops": 5, "mail_days": 2, "records": 30_000, "drain_secs": 20}.items() <= limits(ann).items()
    [warning] = [line for line in (tmp_path / "ann.log").read_text().splitlines() if "KERYX_" in line]
    assert "KERYX_DRAIN_SECS" in warning and "KERYX_LIMITS_DRAIN_SECS" in warning


def test_every_option_and_limit_has_a_variable(node: Start, tmp_path: Path) -> None:
    own = run(["keryx", "run", "--help"]).partition("Global options")[0]
    options = re.findall(r"^ +--([a-z-]+)", own, flags=re.MULTILINE)
    keys = [*options, *(f"limits-{key}" for key in limits(node("ann", "--listen", "none")))]
    assert len(options) > 25
    for name in [f"KERYX_{key.upper().replace('-', '_')}" for key in keys]:
        # Bytes that no setting takes.
        assert refusal(tmp_path / "bob", **{name: "\udcff"}) == f"{name}: it is not valid UTF-8"


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("KERYX_MDNS", "perhaps", "true or false"),
        ("KERYX_LOG_FORMAT", "xml", "text, json"),
        ("KERYX_LISTEN", "127.0.0.1:0,nowhere", "IP:PORT"),
        ("KERYX_JOIN", '["a",', "JSON array"),
        ("KERYX_SERVE", "tea", "tea"),
        ("KERYX_API", "5380", "127.0.0.1:PORT"),
        ("KERYX_APPLY", "absent.toml", "No such file"),
        ("KERYX_API_TOKEN_FILE", "/dev/null", "at least 32"),
        ("KERYX_LIMITS_HOPS", "many", "a whole number"),
        ("KERYX_LIMITS_HOPS", "-1", "negative"),
        ("KERYX_LIMITS_MAIL_DAYS", "31", "from 1 to 30"),
        ("KERYX_MODEL_SETTINGS_TOOLS", "perhaps", "true or false"),
        ("KERYX_MODEL", "large", "model-url"),
    ],
)
def test_a_bad_value_is_refused_by_its_variables_name(
    tmp_path: Path, name: str, value: str, cause: str
) -> None:
    message = refusal(tmp_path, **{name: value})
    assert message.startswith(f"{name}: ") and cause in message, message


def test_a_models_key_comes_from_a_file(node: Start, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    asked = []

    class Model(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked.append((self.headers["Authorization"], body.get("temperature")))
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        (tmp_path / "key").write_text("sk-from-a-file\n")
        monkeypatch.setenv("KERYX_MODEL_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("KERYX_MODEL", "small")
        monkeypatch.setenv("KERYX_MODEL_KEY_FILE", str(tmp_path / "key"))
        monkeypatch.setenv("KERYX_MODEL_SETTINGS_TEMPERATURE", "0.5")
        monkeypatch.setenv("KERYX_MODEL_SETTINGS_PROVIDER", "mistral")
        node("ann", "--listen", "none").lines("doctor", code=1)
        server.shutdown()
    assert set(asked) == {("Bearer sk-from-a-file", 0.5)}
    assert "not both" in refusal(tmp_path / "bob", KERYX_MODEL_KEY="sk-other")
    assert "KERYX_MODEL_KEY_FILE" in refusal(tmp_path / "bob", KERYX_MODEL_KEY_FILE=str(tmp_path / "absent"))
