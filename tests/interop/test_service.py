"""`keryx service`, with a stand-in for systemctl."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import fake_systemctl
import harness
import pytest
from harness import until
from network import PATIENCE, Member

slow = pytest.mark.skipif("KERYX_SLOW" not in os.environ, reason="it is slow; set KERYX_SLOW to run it")

Start = Callable[..., Member]


@pytest.fixture
def user(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    """A home directory of its own, whose `systemctl` and `loginctl` come first on the PATH."""
    home = tmp_path / "user"
    programs = home / "bin"
    programs.mkdir(parents=True)
    fake = shlex.join([sys.executable, "-S", fake_systemctl.__file__])
    scripts = {
        "systemctl": f'PYTHONPATH={shlex.quote(str(Path(harness.__file__).parent))} exec {fake} "$@"',
        "loginctl": 'echo "$@" > "$HOME/linger"',
    }
    for name, script in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    yield home
    for pid_file in home.glob("*.pid"):
        fake_systemctl.stop(pid_file)


def units(user: Path) -> list[Path]:
    return list(user.glob(".config/systemd/user/*"))


def test_the_service_takes_over_with_the_hosts_of_the_running_node(
    user: Path, node: Start, host: str
) -> None:
    ann = node('ann "at" 100% $HOME', "--listen", "none", "--join", host)
    installed = ann.one("service", "install")
    assert (installed["running"], installed["linger"]) == (True, True)
    assert "enable-linger" in (user / "linger").read_text()
    assert ["--user", "enable", installed["service"]] in map(
        json.loads, (user / "calls").read_text().splitlines()
    )
    assert fake_systemctl.is_running(user / f"{installed['service']}.pid")
    assert ann.status()["peer_id"] == ann.peer_id
    until("the host", lambda: [one for one in ann.status()["hosts"] if one["mailbox"]], PATIENCE, 0.05)

    assert ann.one("service", "uninstall")["removed"]
    assert units(user) == []
    assert ann.fails("status")["code"] == "node_not_running"


def test_the_service_keeps_settings_from_the_environment(
    user: Path, node: Start, monkeypatch: pytest.MonkeyPatch
) -> None:
    with monkeypatch.context() as shell:
        shell.setenv("KERYX_NETWORK", "ours")
        shell.setenv("KERYX_LIMITS_BODY_BYTES", "10")
        shell.setenv("KERYX_MODEL", "small")
        shell.setenv("KERYX_MODEL_URL", "http://ann:secret@127.0.0.1:1/v1")
        ann = node("ann", "--listen", "none")
    installed = ann.one("service", "install")
    assert installed["running"] and "secret@" not in installed["command"]
    status = ann.status()
    assert (status["network"], status["model"]["name"]) == ("ours", "small")
    assert ann.fails("send", ann.did, "more than ten bytes")["code"] == "too_large"


@slow
def test_systemd_reads_the_unit_as_it_is_meant(user: Path, node: Start) -> None:
    if not shutil.which("systemd-analyze"):
        pytest.skip("it needs systemd-analyze")
    ann = node('a "b" %h \\ é', "--listen", "none", "--mdns=false")
    file = ann.one("service", "install")["file"]
    env = {**os.environ, "XDG_RUNTIME_DIR": str(user)}
    verify = ["systemd-analyze", "--user", "verify", file]
    done = subprocess.run(verify, env=env, capture_output=True, text=True, check=True)
    assert "keryx-" not in done.stderr
    env["SYSTEMD_LOG_LEVEL"] = "debug"
    dump = subprocess.run(verify, env=env, capture_output=True, text=True, check=True).stdout
    [line] = {line.partition("Command Line: ")[2] for line in dump.splitlines() if "Command Line: " in line}
    assert shlex.split(line)[1:] == ["run", "--home", str(ann.home), "--listen", "none", "--mdns=false"]


@slow
def test_each_folder_has_its_own_service_and_an_invitations_hosts_stay(
    user: Path, node: Start, behind_relay: Start
) -> None:
    ann = behind_relay("ann")
    bob = node("bob", "--listen", "none")
    bob.one("accept", ann.one("invite")["invitation"])
    for member in (ann, bob, bob):
        member.one("service", "install")
    assert len(units(user)) == 2
    assert [host["peer_id"] for host in bob.status()["hosts"]] == [ann.status()["hosts"][0]["peer_id"]]


@slow
def test_a_node_started_on_demand_does_not_erase_the_options(user: Path, node: Start, host: str) -> None:
    ann = node("ann", "--listen", "none", "--join", host)
    ann.stop()
    node("ann", "--on-demand")
    assert ann.one("service", "install")["command"].endswith(f"--join {host} --listen none")


@slow
def test_without_systemd_it_says_what_to_run_and_changes_nothing(user: Path, node: Start) -> None:
    (user / "no-bus").touch()
    ann = node("ann", "--listen", "none")
    assert f"run --home {ann.home} --listen none" in ann.fails("service", "install")["message"]
    assert units(user) == []
    ann.check_alive()


@slow
def test_a_service_that_cannot_start_gives_way_to_the_former_node(user: Path, node: Start) -> None:
    ann = node("ann", "--listen", "none")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        failure = ann.fails("service", "install", "--metrics", f"127.0.0.1:{taken.getsockname()[1]}")
    try:
        assert "as it was before" in failure["message"]
        assert units(user) == []
        assert ann.status()["peer_id"] == ann.peer_id
    finally:
        ann.one("stop")


@slow
def test_encrypted_keys_need_the_right_passphrase_in_a_file(user: Path, node: Start, tmp_path: Path) -> None:
    right, wrong = tmp_path / "right", tmp_path / "wrong"
    right.write_text("correct horse battery\n")
    wrong.write_text("another one entirely\n")
    ann = node("ann", "--listen", "none")
    ann.stop()
    ann.one("passphrase", "set", "--new-file", str(right))
    assert "--passphrase-file" in ann.fails("service", "install")["message"]
    assert ann.fails("service", "install", "--passphrase-file", str(wrong))["code"] == "refused"
    installed = ann.one("service", "install", "--passphrase-file", str(right))
    assert installed["running"]
    assert "correct horse" not in Path(installed["file"]).read_text()
    assert ann.one("service", "install")["running"]
