"""Two organizations with no operator in common. First: pip install 'anp[api]' httpx

The supplier's node serves its own domain. The buyer has a static web server, and an owner's key that
no node ever sees. Each domain is a port of localhost.
"""

import json
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx
from anp_identity import Identity
from web import Authority, Site

HERE = Path(__file__).resolve().parent


class Node:
    def __init__(self, stack: ExitStack, home: Path, *flags: str) -> None:
        self.command = ["keryx", "--home", str(home), "--json"]
        flags = ("--listen", "127.0.0.1:0", "--fetch-from", "localhost", *flags)
        process = subprocess.Popen(
            [*self.command, "run", *flags], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        stack.enter_context(process)
        stack.callback(process.terminate)
        ready = process.stdout.readline() if process.stdout else b""
        if b"peer_id" not in ready:
            raise SystemExit(f"the node did not start: {ready.decode()}")
        self.address: str = json.loads(ready)["addresses"][0]

    def run(self, *arguments: str | Path) -> str:
        return subprocess.run(
            [*self.command, *arguments], stdout=subprocess.PIPE, text=True, check=False
        ).stdout

    def __call__(self, *arguments: str | Path) -> Any:
        line = json.loads(self.run(*arguments))
        if "error" in line:
            raise SystemExit(line["error"]["message"])
        return line


def main(stack: ExitStack, folder: Path) -> None:
    authority = Authority(folder)
    site = Site(authority, folder / "www")
    stack.callback(site.close)
    domain, public = authority.public_flags()
    supplier = Node(stack, folder / "supplier", *public)
    buyer = Node(stack, folder / "buyer", "--join", supplier.address)

    policy, key = folder / "policy.toml", folder / "owner.key"
    policy.write_text((HERE / "policy.toml").read_text().replace("BUYER", site.domain))
    skills = HERE / "../counter/skills.toml"
    supplier("agent", "add", "counter", "--skills", skills, "--policy", policy, "--audit", "on")
    counter = supplier("agent", "domain", "counter", domain)["web_did"]
    buyer("owner", "new", key, "--domain", site.domain, "--out", site.folder)

    def hire(name: str, ttl: str) -> str:
        did: str = buyer("agent", "add", name)["did"]
        credential = folder / f"{name}.jwt"
        credential.write_text(buyer.run("owner", "issue", key, did, "--role", "purchasing", "--ttl", ttl))
        buyer("agent", "update", name, "--credential", credential)
        return did

    def call(name: str) -> str:
        line = json.loads(buyer.run("call", counter, "count-words", '{"text": "one two"}', "--as", name))
        return str(line["error"]["code"] if "error" in line else line["result"])

    partner = hire("partner", "30d")
    print("a credentialed partner:", call("partner"))
    print("a stranger:", call("default"))

    hire("temp", "3")
    time.sleep(3)
    print("an expired credential:", call("temp"))

    # An ANP agent of the buyer's calls over HTTPS, and someone sends its very request again.
    url = f"https://{domain}/anp/counter/rpc"
    body = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "count-words", "params": {"text": "one"}}
    ).encode()
    headers = Identity(site, folder, "clerk").signed(url, body)
    first, again = (httpx.post(url, content=body, headers=headers, timeout=60) for _ in range(2))
    print("an ANP agent of the partner's domain:", first.json()["result"])
    print("its request, replayed:", again.status_code)

    buyer("owner", "revoke", key, partner)
    print("a revoked agent:", call("partner"))

    log = folder / "audit.jsonl"
    log.write_text(supplier.run("audit", "export", "--as", "counter"))
    decisions = [json.loads(line).get("decision") for line in log.read_text().splitlines()]
    buyer("audit", "verify", log)
    print(
        f"the audit log is whole: {decisions.count('allowed')} allowed, {decisions.count('refused')} refused"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as nodes:
        main(nodes, Path(temporary))
