"""For test_remote.py: commands that reach their node through tinyproxy. It runs in proxied.py's namespaces."""

import asyncio
import os
import subprocess

import keryx
import proxied


def command(*arguments: str, **variables: str) -> str:
    done = subprocess.run(
        ["keryx", *arguments], env=os.environ | variables, capture_output=True, text=True, check=False
    )
    return done.stdout + done.stderr


def main() -> None:
    proxied.set_up()
    listen = ["--remote-api", f"{proxied.PUBLIC}:8443"]
    assert "in the clear" in command("--home", "plain", "run", "--listen", "none", *listen)
    server = proxied.start("server", *listen, "--tls-cert", "chain.pem", "--tls-key", "key.pem")
    token = server.one("token", "add", "--admin")["token"]
    os.environ |= {"KERYX_TOKEN": token, "HTTPS_PROXY": proxied.PROXY, "HTTP_PROXY": proxied.PROXY}

    # Only the proxy can resolve this name.
    assert server.peer_id in command("status", KERYX_URL="https://far.example:8443")
    assert "use https" in command("status", KERYX_URL="http://shop.example")
    try:
        asyncio.run(keryx.Agent(url="http://shop.example", token=token).open())
    except keryx.InvalidInput as error:
        assert "https" in str(error)
    assert proxied.asked() == ["CONNECT far.example:8443"]
    assert proxied.seen == []


if __name__ == "__main__":
    main()
