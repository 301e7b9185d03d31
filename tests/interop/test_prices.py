"""Priced skills, their receipts and statements, and finding the agents that are open to a partner."""

import asyncio
import csv
import hashlib
import json
import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import aclosing
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import keryx
import pytest
from harness import until
from network import PATIENCE, Member
from test_mcp import WORKSHOP, http, stdio

SKILLS = """
description = "Freight rates"

[[skill]]
name = "quote"
price = "0.1 EUR"
command = ["cat"]

[[skill]]
name = "ticks"
price = "2 credits"
stream = true
command = ["sh", "-c", 'read how; echo 1; echo 2; case $how in 1) exit 1;; 2) sleep 30;; esac']

[[skill]]
name = "broken"
price = "5 EUR"
command = ["false"]

[[skill]]
name = "again"
price = "1 USD"
idempotent = true
command = ["sh", "-c", 'echo run >> runs; until [ -e go ]; do sleep 0.05; done; echo 1']

[[skill]]
name = "free"
command = ["cat"]
"""
EUR = ("--max-price", "1 EUR")
CREDITS = ("--max-price", "2 credits")
slow = pytest.mark.skipif(
    not os.environ.get("KERYX_SLOW"), reason="it restarts nodes or starts servers; set KERYX_SLOW=1"
)


class Market:
    """Bob's agent `shop`, and Ann's node, which calls it."""

    def __init__(self, node: Any, folder: Path, *flags: str) -> None:
        self.folder = folder
        self.ann: Member = node("ann", "--listen", "127.0.0.1:0")
        self.address = self.ann.status()["addresses"][0]
        self.bob: Member = node("bob", "--listen", "127.0.0.1:0", "--join", self.address, *flags)
        self.skills = self.write("skills.toml", SKILLS)
        self.did = self.bob.add("shop", "--skills", self.skills)

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text)
        return str(self.folder / name)

    def export(self, name: str, lines: list[dict[str, Any]]) -> str:
        return self.write(name, "".join(json.dumps(line) + "\n" for line in lines))

    def owner(self, name: str) -> str:
        return str(self.ann.one("owner", "new", str(self.folder / name))["did"])

    def employ(self, owner: str, member: Member, agent: str, role: str) -> None:
        did = member.one("agent", "show", agent)["did"]
        issued = member.one("owner", "issue", str(self.folder / owner), did, "--role", role)
        member.one("agent", "update", agent, "--credential", self.write("credential", issued["credential"]))

    def pays(self, who: str, limit: str) -> None:
        policy = self.write("pay.toml", f'version = 1\n[[pay]]\nto = "{who}"\nmax_price = "{limit}"\n')
        self.ann.one("agent", "update", "default", "--policy", policy)

    def agree(self, seller: str = "shop", **expected: tuple[str, int]) -> None:
        """Waits until both statements have these amounts and calls by unit, and nothing unsigned."""

        def sums(lines: list[dict[str, Any]]) -> dict[str, Any]:
            return {
                one["unit"]: (one["amount"], one["calls"], one["unsigned_calls"], one["digest"])
                for one in lines
            }

        def look() -> bool:
            sold = sums(self.bob.lines("statement", "--as", seller))
            wanted = {unit: (*figures, 0) for unit, figures in expected.items()}
            return {unit: line[:3] for unit, line in sold.items()} == wanted and sold == sums(
                self.ann.lines("statement")
            )

        until(f"both statements to say {expected}", look, PATIENCE, 0.05)


@pytest.fixture
def market(node: Any, tmp_path: Path) -> Iterator[Market]:
    yield Market(node, tmp_path)
    # Programs outlive a node that is killed.
    (tmp_path / "go").touch()


def test_each_successful_call_is_one_receipt_and_the_statements_agree(market: Market) -> None:
    ann, bob, shop = market.ann, market.bob, market.did
    prices = {skill["name"]: skill.get("price") for skill in ann.one("describe", shop)["skills"]}
    assert (prices["quote"], prices["free"]) == ("0.10 EUR", None)
    for offer in (), ("--max-price", "0.09 EUR"), ("--max-price", "9 USD"):
        error = ann.fails("call", shop, "quote", *offer)
        assert error["code"] == "refused"
        assert "costs 0.10 EUR" in error["message"]
    assert "receipt" not in ann.one("call", shop, "free", *EUR)
    assert ann.fails("call", shop, "broken", "--max-price", "5 EUR")["code"] == "skill_failed"
    assert ann.fails("call", shop, "ticks", "1", *CREDITS)["code"] == "skill_failed"
    assert bob.lines("receipt", "list", "--as", "shop") == ann.lines("receipt", "list") == []

    receipt = ann.one("call", shop, "quote", '{"to": "Oslo"}', *EUR)["receipt"]
    digest = hashlib.sha256(b'{"to":"Oslo"}').hexdigest()
    assert (receipt["caller"], receipt["agent"], receipt["price"]) == (ann.did, shop, "0.10 EUR")
    assert receipt["request_sha256"] == receipt["reply_sha256"] == digest
    ann.one("call", shop, "quote", "--signed", *EUR)
    for _ in range(2):
        ann.one("call", shop, "quote", '[1.10, 1e40, "é"]', "--durable", "--id", "once", *EUR)
    assert len(ann.lines("call", shop, "ticks", "0", *CREDITS)) == 2
    ann.one("call", shop, "ticks", "0", "--durable", *CREDITS)
    market.agree(EUR=("0.30", 3), credits=("4", 2))
    assert ann.lines("statement", "--until", "2020-01-01") == []

    receipts = bob.lines("receipt", "list", "--as", "shop")
    exported = market.export("receipts", receipts)
    assert len(ann.lines("verify", exported, "--signer", shop)) == 5
    unsigned = market.export("unsigned", [one | {"caller_signature": None} for one in receipts])
    summed = ann.lines("statement", unsigned, exported, exported)
    assert [(line["amount"], line["unsigned_calls"]) for line in summed] == [("0.30", 0), ("4", 0)]
    line = bob.lines("statement", "--as", "shop", "--with-receipts")[0]
    assert ann.one("verify", market.export("line", [line]))["receipts_checked"]
    for changed in (
        receipt | {"price": "0.20 EUR"},
        receipt | {"caller_signature": None},
        receipt | {"caller_signature": receipts[1]["caller_signature"]},
        line | {"amount": "0.40", "receipts": None},
        line | {"receipts": line["receipts"][1:]},
    ):
        assert ann.fails("verify", market.export("changed", [changed]))["code"] == "invalid_input"
    text = subprocess.check_output([*bob.command[:-1], "statement", "--all", "--csv"], text=True)
    rows = [(row["partner"], row["direction"], row["amount"]) for row in csv.DictReader(text.splitlines())]
    assert rows == [(ann.did, "sold", "0.30"), (ann.did, "sold", "4")]


async def test_partners_find_pay_and_are_summed_by_owner(market: Market, node: Any) -> None:
    ann, bob = market.ann, market.bob
    buyers = market.owner("buyers")
    sellers = market.owner("sellers")
    depot = node("depot", "--listen", "127.0.0.1:0", "--join", market.address)
    rates = bob.one("agent", "add", "rates", "--skills", market.skills)["did"]
    bob.one("agent", "allow", "rates", f"role:purchasing@{buyers}", "--skills", "quote,ticks")
    depot.one("agent", "add", "stock", "--description", "Pallets", "--allow", f"owner:{buyers}")
    market.employ("sellers", bob, "rates", "sales")
    market.employ("buyers", ann, "default", "purchasing")
    for name, owner, role in ("intern", "buyers", "intern"), ("rival", "sellers", "purchasing"):
        ann.one("agent", "add", name)
        market.employ(owner, ann, name, role)
    for member in ann, bob, depot:
        member.await_published(PATIENCE)

    def found(*arguments: str) -> dict[str, list[str]]:
        return {one["name"]: one["skills"] for one in ann.lines("find", *arguments) if one["partner"]}

    assert found() == {"rates": ["quote", "ticks"], "stock": []}
    assert list(found("freight")) == list(found("--owner", sellers)) == ["rates"]
    assert found("broken") == found("--as", "rival") == {}
    assert list(found("--as", "intern")) == ["stock"]
    assert [one["name"] for one in bob.lines("find", "freight", "pallets")] == ["shop"]

    market.pays(f"owner:{sellers}", "2 credits")
    assert ann.fails("call", market.did, "ticks", "0")["code"] == "refused"
    async with keryx.Agent(home=ann.home) as buyer:
        assert [one.did for one in await buyer.find("freight") if one.partner] == [rates]
        # Leaving a stream is no way to read it for nothing.
        async with aclosing(buyer.stream(rates, "ticks", 2)) as ticks:
            assert await anext(ticks) == 1
        await buyer.call(rates, "quote", max_price="0.1 EUR")
        market.agree("rates", EUR=("0.10", 1), credits=("2", 1))
        line = (await buyer.statement())[0]
        assert (line.partner, line.direction, line.amount) == (f"owner:{sellers}", "bought", Decimal("0.1"))
        saved = market.write("saved", (await buyer.receipts())[0].model_dump_json())
        assert ann.one("verify", saved)["replies"] == 1
    assert {line["partner"] for line in bob.lines("statement", "--as", "rates")} == {f"owner:{buyers}"}

    depot.one("agent", "forget", "stock", f"owner:{buyers}")
    assert list(found()) == ["rates"]
    bob.one("owner", "revoke", str(market.folder / "buyers"), ann.did)
    until("the revocation to end the listing", lambda: not found(), PATIENCE, 0.05)


async def test_unsigned_answers_are_bounded_until_they_are_waived(node: Any, tmp_path: Path) -> None:
    (tmp_path / "bob").mkdir()
    (tmp_path / "bob/keryx.toml").write_text("[limits]\nunsigned_receipts = 1\n")
    market = Market(node, tmp_path)
    ann, bob, shop = market.ann, market.bob, market.did
    ann.one("call", shop, "quote", *EUR)
    assert ann.fails("call", shop, "ticks", "2", "--timeout", "2", *CREDITS)["code"] == "timeout"
    line = bob.lines("statement", "--as", "shop")[1]
    assert (line["amount"], line["unsigned_amount"]) == ("0", "2")
    assert ann.fails("call", shop, "quote", "--timeout", "2", *EUR)["code"] == "budget_exhausted"
    ann.one("call", shop, "free")
    job = ann.one("call", shop, "quote", "--durable", "--wait", "delivered", *EUR)["id"]
    until("the job to wait", lambda: "signature" in ann.one("job", "show", job)["reason"], PATIENCE, 0.05)
    async with keryx.Agent("shop", home=bob.home) as seller:
        assert await seller.waive_receipts(ann.did) == 1
    until("the job's receipt", lambda: ann.one("statement")["calls"] == 2, PATIENCE, 0.05)


@slow
def test_a_retried_call_is_one_receipt_and_receipts_outlast_a_kill(market: Market) -> None:
    ann, bob, shop = market.ann, market.bob, market.did
    ann.one("call", shop, "quote", *EUR)
    ann.one("call", shop, "again", "--durable", "--max-price", "1 USD")
    until("the job to start", (market.folder / "runs").exists, PATIENCE, 0.05)
    ann.kill()
    bob.kill()
    (market.folder / "go").touch()
    ann.start()
    bob.flags = ["--listen", "127.0.0.1:0", "--join", ann.status()["addresses"][0]]
    bob.start()
    market.agree(EUR=("0.10", 1), USD=("1", 1))
    assert (market.folder / "runs").read_text().count("run") == 2


@slow
async def test_many_calls_at_once_pass_the_bound_on_unsigned_receipts(market: Market) -> None:
    async with (
        keryx.Agent("fast", home=market.bob.home, allow="anyone") as seller,
        keryx.Agent(home=market.ann.home) as buyer,
    ):

        @seller.skill(price="0.000000000001 EUR")
        async def double(number: int) -> int:
            return 2 * number

        await seller.open()
        market.bob.await_published(PATIENCE)
        await asyncio.gather(
            *(buyer.call(seller.did, "double", {"number": n}, max_price="1 EUR") for n in range(300))
        )
        for number in range(300):
            await buyer.send_call(seller.did, "double", {"number": number}, max_price="1 EUR")
        await asyncio.to_thread(market.agree, "fast", EUR=("0.0000000006", 600))


@slow
async def test_a_tunnel_is_no_way_round_a_price(market: Market) -> None:
    policy = market.write(
        "prices.toml", 'version = 1\n[prices]\nadd = "1 EUR"\nfail = "1 EUR"\ncount = "0.5 EUR"\n'
    )
    tools = market.bob.add("tools", "--mcp", WORKSHOP, "--policy", policy)
    async with http(market.ann, tools) as host:
        try:
            refusal = str(await host.call_tool("add", {"a": 1, "b": 2}))
        except Exception as error:  # noqa: BLE001
            refusal = str(error)
        assert "costs 1 EUR" in refusal
        market.pays(tools, "1 EUR")
        assert (await host.call_tool("add", {"a": 1, "b": 2})).structured_content == {"total": 3}
        assert (await host.call_tool("fail", {})).is_error
        await host.call_tool("count", {"to": 3})
    async with stdio(market.ann) as assistant:
        assert not (
            await assistant.call_tool("call", {"did": tools, "skill": "add", "request": '{"a": 1, "b": 2}'})
        ).is_error
    market.agree("tools", EUR=("2.50", 3))


@slow
def test_an_a2a_server_costs_its_dearest_price_however_it_is_reached(market: Market, server: Any) -> None:
    ann = market.ann
    echo = market.bob.add("echo", "--a2a", server("a2a_server.py", "JSONRPC", "1.0").url)
    skill = next(one["name"] for one in ann.one("describe", echo)["skills"] if "keryx." not in one["name"])
    policy = market.write("prices.toml", f'version = 1\n[prices]\n"{skill}" = "1 EUR"\n')
    market.bob.one("agent", "update", "echo", "--policy", policy)
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hello"}]}
    tunnelled = (
        "call",
        echo,
        "keryx.a2a",
        json.dumps({"method": "SendMessage", "params": {"message": message}}),
    )
    assert "costs 1 EUR" in str(ann.lines(*tunnelled))
    assert ann.fails("ask", echo, "hello")["code"] == "refused"
    for command in tunnelled, ("ask", echo, "hello"), ("call", echo, skill, '{"text": "hello"}'):
        ann.lines(*command, *EUR)
    market.agree("echo", EUR=("3", 3))


class Model(BaseHTTPRequestHandler):
    """Calls `quote` twice, and then repeats what it was told."""

    def do_POST(self) -> None:
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        results = [message["content"] for message in messages if message["role"] == "tool"]
        message: dict[str, Any] = {"content": " ".join(results)}
        if len(results) < 2 and "costs" not in message["content"]:
            function = {"name": "quote", "arguments": json.dumps({"round": len(results)})}
            message = {"tool_calls": [{"id": str(len(results)), "type": "function", "function": function}]}
        body = json.dumps({"choices": [{"message": message}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


@slow
def test_a_model_runs_only_the_priced_skills_that_the_offer_covers(node: Any, tmp_path: Path) -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        market = Market(
            node, tmp_path, "--model-url", f"http://127.0.0.1:{model.server_port}/v1", "--model", "any"
        )
        ask = ("ask", market.did, "Two quotes, please")
        try:
            assert "round" not in json.dumps(market.ann.one(*ask)["result"])
            assert market.ann.one(*ask, "--max-price", "0.15 EUR")["receipt"]["price"] == "0.10 EUR"
            assert len(market.ann.one(*ask, *EUR)["receipt"]["charges"]) == 2
        finally:
            model.shutdown()
    market.agree(EUR=("0.30", 2))


@slow
def test_a_routine_pays_for_each_skill_and_receipts_follow_new_keys(market: Market) -> None:
    ann, bob = market.ann, market.bob
    document = market.write(
        "twice.md", "---\nname: twice\ndescription: Two quotes\nmultiround: false\n---\nAny text.\n"
    )
    source = "function handle(request, skills) { skills.quote(1); skills.quote(2); return 'done'; }"
    added = bob.one(
        "protocol", "add", document, "--routine", market.write("twice.js", source), "--as", "shop"
    )
    call = ("call", market.did, "--protocol", added["sha256"], "please")
    assert "costs 0.10 EUR" in until("the document", lambda: ann.fails(*call)["message"], PATIENCE)
    assert "at most 0.15 EUR" in ann.fails(*call, "--max-price", "0.15 EUR")["message"]
    assert ann.one(*call, *EUR)["receipt"]["price"] == "0.20 EUR"
    market.agree(EUR=("0.20", 1))
    for member, name in (ann, "default"), (bob, "shop"):
        member.one("agent", "rotate", name)
        member.await_published(PATIENCE)
    market.agree(EUR=("0.20", 1))
    assert ann.one(*call, *EUR)["receipt"]["agent"] != market.did


@slow
def test_a_domain_is_a_partner_too(organization: Any, tmp_path: Path) -> None:
    shop = organization("shop")
    buyer = organization("buyer", "--join", shop.address)
    buyer.one("agent", "domain", "default", buyer.domain)
    (tmp_path / "skills.toml").write_text(SKILLS)
    shop.one("agent", "add", "rates", "--skills", str(tmp_path / "skills.toml"), "--allow", buyer.domain)
    shop.await_published(PATIENCE)
    buyer.one("call", buyer.one("find")["did"], "quote", *EUR)
    assert shop.one("statement", "--as", "rates")["partner"] == f"domain:{buyer.domain}"
    shop.one("agent", "deny", "rates", buyer.did)
    assert buyer.lines("find") == []
