"""HTTP and WebSocket through a real tinyproxy, and a change of DNS resolver. proxied.py and tunnelled.py have the checks."""

import os
import subprocess
import sys
from pathlib import Path

import packages
import pytest
from reader import ISOLATED, obstacle

slow = pytest.mark.skipif(
    not os.environ.get("KERYX_SLOW"), reason="it waits for redials, or starts many nodes; set KERYX_SLOW=1"
)


@pytest.mark.parametrize(
    "check", ["every_client", "the_guard", "a_proxy_that_fails", pytest.param("a_new_resolver", marks=slow)]
)
def test_in_a_companys_network(check: str, tmp_path: Path) -> None:
    run_isolated("proxied.py", check, tmp_path)


@pytest.mark.parametrize(
    "check",
    [
        "websocket_through_the_proxy",
        "another_websocket_client",
        "behind_nginx",
        pytest.param("what_blocks_a_websocket", marks=slow),
        pytest.param("a_company_at_one_address", marks=slow),
    ],
)
def test_by_websocket(check: str, tmp_path: Path) -> None:
    packages.nginx()
    run_isolated("tunnelled.py", check, tmp_path)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--listen /ip4/127.0.0.1/tcp/0/wss", "needs `tls-cert`"),
        ("--listen /ip4/127.0.0.1/tcp/0/tls/ws --tls-cert absent.pem --tls-key absent.pem", "absent.pem"),
        ("--listen /ip4/127.0.0.1/tcp/0/ws/http-path/keryx", "belongs in --announce"),
        ("--listen none --reverse-proxy nginx", "give an IP address"),
    ],
)
def test_a_mistake_in_a_websockets_settings_is_named(flags: str, cause: str, tmp_path: Path) -> None:
    command = ["keryx", "--home", str(tmp_path), "run", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode != 0
    assert cause in done.stderr


def run_isolated(name: str, check: str, tmp_path: Path) -> None:
    if reason := obstacle():
        pytest.skip(reason)
    packages.install_tools({**packages.TOOLS, "tinyproxy": "tinyproxy-bin"})
    paths = {"PYTHONPATH": os.pathsep.join(sys.path), "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    script = Path(__file__).with_name(name)
    subprocess.run([*ISOLATED, sys.executable, script, tmp_path, check], env=os.environ | paths, check=True)


@pytest.mark.parametrize(
    "url",
    ["http://ann:s3cret/x@127.0.0.1:1", "http://s3cret:1#x@127.0.0.1:1", "socks5://ann:s3cret@127.0.0.1:1"],
)
@pytest.mark.parametrize("line", ["", 'proxy = "{}"', 'proxy = ["{}"]', "proxy = {}"])
def test_an_unusable_url_is_refused_without_being_shown(url: str, line: str, tmp_path: Path) -> None:
    (tmp_path / "keryx.toml").write_text(line.format(url))
    flags = [] if line else ["--proxy", url]
    command = ["keryx", "--home", str(tmp_path), "run", "--listen", "none", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode != 0
    assert ("keryx.toml" if line.startswith(("proxy = [", "proxy = {")) else "`proxy`") in done.stderr
    assert "s3cret" not in done.stdout + done.stderr
