"""An operator's everyday mishaps: each is named, and none does harm."""

import json
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from network import PATIENCE

SOMEONE = "did:key:z6MkiTBz1ymuepAQ4HEHYSF1H8quG5GLVVQR3djdX3mDooWp"


@pytest.fixture
def running(node):
    return node("alice", "--listen", "none")


@pytest.fixture
def stopped(running):
    running.one("stop")
    return running


def causes(node):
    found = node.lines("doctor", code=1)
    return [(line["check"], line["detail"]) for line in found if line["check"] != "node"]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('join = "127.0.0.1:5379"', "127.0.0.1:5379"),
        ("[limits]\ndrain_secs = 999999", "drain_secs"),
        ("mailbox_bytes = 5", "line 1: `mailbox_bytes` belongs below a line `[limits]`"),
    ],
)
def test_doctor_finds_the_setting_that_keeps_a_node_from_starting(stopped, text, cause):
    assert causes(stopped) == []
    (stopped.home / "keryx.toml").write_text(text)
    [(check, detail)] = causes(stopped)
    assert check == "settings" and cause in detail


def test_a_damaged_or_later_home_is_named_first_and_left_as_it_is(stopped):
    next(stopped.home.glob("db/MANIFEST-*")).unlink()
    before = files(stopped.home)
    [(check, detail)] = causes(stopped)
    assert check == "home" and "is damaged" in detail and files(stopped.home) == before

    (stopped.home / "format").write_text("keryx 99\n")
    (stopped.home / "keryx.toml").write_text("later = true")
    before = files(stopped.home)
    [(_, detail)] = causes(stopped)
    assert "use a newer keryx" in detail
    assert stopped.fails("run", "--listen", "none")["message"] == detail
    subprocess.run([*stopped.command, "mcp"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    assert files(stopped.home) == before


def test_a_failed_start_is_a_line_of_the_json_log(running):
    again = [word for word in running.command if word != "--json"]
    again += ["run", "--listen", "none", "--log-format", "json"]
    done = subprocess.run(again, capture_output=True, check=False)
    assert done.returncode == 1 and "in use" in json.loads(done.stderr)["message"]


def test_a_passphrase_is_set_on_every_key_or_on_none(stopped, tmp_path):
    (tmp_path / "passphrase").write_text("four words at least")
    command = ["passphrase", "set", "--new-file", str(tmp_path / "passphrase")]
    for name in ("._node.key", "zz.key"):
        (stopped.home / "keys" / name).write_text("no key")
    before = files(stopped.home / "keys")
    assert "zz.key is damaged" in stopped.fails(*command)["message"]
    assert files(stopped.home / "keys") == before
    (stopped.home / "keys/zz.key").unlink()
    stopped.one(*command)
    assert (stopped.home / "keys/node.key").read_bytes().startswith(b"keryx sealed")


def test_a_script_that_cannot_run_is_explained_and_doctor_sees_it_mended(running, tmp_path):
    script, skills = tmp_path / "echo.sh", tmp_path / "skills.toml"
    skills.write_text('[[skill]]\nname = "echo"\ndescription = "Echoes"\ncommand = ["./echo.sh"]')
    script.touch(0o755)
    add = ["agent", "add", "shop", "--skills", str(skills)]
    for text, cause in [
        ("#!/bin/sh\r\ncat\r\n", "CRLF"),
        ("\ufeff#!/bin/sh\ncat\n", "byte order mark"),
        ("#!/no/such/shell\ncat\n", "is not installed"),
    ]:
        script.write_bytes(text.encode())
        assert cause in running.fails(*add)["message"]
    script.write_text("#!/bin/sh\ncat\n")
    running.one(*add)
    for mode in (0o644, 0o755):
        script.chmod(mode)
        assert ("cannot start" in str(causes(running))) == (mode == 0o644)


@pytest.mark.parametrize("action", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_hangup_drains_the_node_unless_it_runs_under_nohup(stopped, action):
    command = [*stopped.command, "run", "--listen", "none"]
    before = signal.signal(signal.SIGHUP, action)
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    signal.signal(signal.SIGHUP, before)
    with process:
        try:
            assert process.stdout.readline()
            process.send_signal(signal.SIGHUP)
            if action == signal.SIG_IGN:
                stopped.one("send", SOMEONE, "still here")
                stopped.one("stop")
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def test_what_is_pasted_in_place_of_a_did_is_named(running):
    assert running.one("nickname", "add", "bob", f"\u2068{SOMEONE}\u2069")["did"] == SOMEONE
    for text, cause in [
        (SOMEONE.replace("did", "Did", 1), "starts with did:key:"),
        (f"{SOMEONE}  shop", "too long"),
        (f"/ip4/127.0.0.1/tcp/1/p2p/{running.status()['peer_id']}", "is a node's address"),
    ]:
        assert cause in running.fails("describe", text)["message"]


def test_a_later_nodes_error_keeps_its_sentence_and_its_word_on_retrying(running):
    class Later(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(503)
            self.end_headers()
            self.wfile.write(b'{"error":{"code":"brand_new","message":"try later","retry":true}}\n')

    with ThreadingHTTPServer(("127.0.0.1", 0), Later) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (running.home / "api.url").write_text(f"http://127.0.0.1:{server.server_port}")
        error = running.fails("status")
        server.shutdown()
    assert error == {"code": "internal", "message": "try later", "retry": True}
