"""Domain names, owners and evidence, through the command line."""

import asyncio
import json
import socket
import subprocess
import sys

import jwt
import keryx
import pytest
from anp.authentication import resolve_did_document
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from harness import run, until
from network import HERE, PATIENCE
from test_anp import SKILLS
from test_mcp import WORKSHOP


def count(caller, to, *flags):
    return caller.one("call", to, "count-words", '{"text": "a b"}', *flags)


def refusal(caller, to):
    return caller.fails("call", to, "count-words", '{"text": "a b"}')


@pytest.fixture
def pair(organization):
    shop = organization("shop")
    buyer = organization("buyer", "--join", shop.address)
    buyer.await_published(PATIENCE)
    return shop, buyer


def test_the_example():
    assert run([sys.executable, str(HERE / "../../examples/federation/federate.py")]).splitlines() == [
        "a credentialed partner: {'words': 2}",
        "a stranger: refused",
        "an expired credential: refused",
        "an ANP agent of the partner's domain: {'words': 1}",
        "its request, replayed: 401",
        "a revoked agent: revoked",
        "the audit log is whole: 2 allowed, 5 refused",
    ]


@pytest.mark.parametrize("form", [[], ["--web"]], ids=["wba", "web"])
async def test_a_name_works_wherever_a_did_does_and_follows_a_new_key(pair, form):
    shop, buyer = pair
    name = buyer.one("agent", "domain", "default", buyer.domain, "--handle", "bo", *form)["web_did"]
    shop.one("agent", "add", "counter", "--skills", SKILLS)
    named = shop.one("agent", "domain", "counter", shop.domain, "--handle", "count", *form)
    counter, handle = named["web_did"], f"count.{shop.domain}"
    for who in buyer.domain, f"wba://bo.{buyer.domain}", name:
        assert refusal(buyer, counter)["code"] == "refused"
        shop.one("agent", "allow", "counter", who)
        assert [count(buyer, to)["path"] for to in (counter, handle)] == ["direct"] * 2
        assert shop.one("agent", "explain", "counter", name)["reason"].endswith(who)
        shop.one("agent", "forget", "counter", who)
    shop.one("agent", "allow", "counter", f"bo.{buyer.domain}")
    assert count(buyer, counter)["result"] == {"words": 2}
    shop.one("agent", "allow", "counter", name)
    assert buyer.one("describe", handle)["web_did"] == buyer.one("resolve", handle)["id"] == counter
    assert buyer.one("resolve", named["did"])["alsoKnownAs"] == [counter]
    buyer.one("send", counter, "before", "--wait", "delivered")

    rotated = shop.one("agent", "rotate", "counter")
    assert buyer.one("agent", "rotate", "default")["did"] != buyer.did
    # A document is fetched again for a key that it lacks, but not more than once a second.
    command = [*buyer.command, "call", named["did"], "count-words", '{"text": "a"}']
    until(
        "the new key",
        lambda: subprocess.run(command, capture_output=True, check=False).returncode == 0,
        PATIENCE,
    )
    for to in counter, handle, named["did"], rotated["web_did"]:
        assert count(buyer, to)["result"] == {"words": 2}
    assert buyer.one("send", counter, "after", "--wait", "delivered")["to"] == rotated["did"]
    assert [message["text"] for message in shop.lines("inbox", "--all", "--ack")] == ["before", "after"]
    if not form:
        assert (await resolve_did_document(counter))["successorDid"] == rotated["web_did"]

    shop.one("agent", "domain", "counter", "--deactivate")
    buyer.restart()
    assert [refusal(buyer, to)["code"] for to in (counter, handle)] == ["revoked"] * 2


def test_a_name_counts_only_if_the_domain_and_the_agent_agree(pair, site):
    shop, buyer = pair
    did = shop.add("counter", "--skills", SKILLS)
    name = shop.one("agent", "domain", "counter", site.domain, "--web", "--out", str(site.folder))["web_did"]
    assert count(buyer, name)["result"] == {"words": 2}
    document = (site.folder / "agents/counter/did.json").read_text()
    (site.folder / "fake").mkdir()
    (site.folder / "fake/did.json").write_text(document.replace("agents:counter", "fake"))
    assert "does not go by that name" in refusal(buyer, name.replace("agents:counter", "fake"))["message"]

    shop.one("agent", "forget", "counter", "anyone")
    shop.one("agent", "allow", "counter", site.domain)
    buyer.one("agent", "domain", "default", site.domain, "--web", "--path", "agents/counter")
    assert "does not list the key" in refusal(buyer, did)["message"]
    buyer.one("agent", "domain", "default", site.domain, "--out", str(site.folder))
    assert count(buyer, did)["result"] == {"words": 2}

    # The domain has the last word, whatever the agent goes on showing.
    name = buyer.one("agent", "domain", "default", site.domain, "--web", "--out", str(site.folder))["web_did"]
    path = site.folder / "agents/default/did.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"deactivated": True}))
    assert refusal(buyer, did)["code"] == "revoked"


def test_find_shows_and_filters_by_verified_owner(pair, site, tmp_path):
    shop, buyer = pair
    key, fake = str(tmp_path / "owner.key"), str(tmp_path / "fake.key")
    owner = shop.one("owner", "new", key, "--domain", site.domain, "--out", str(site.folder))
    assert shop.fails("owner", "new", key)["code"] == "invalid_input"
    shop.one("owner", "new", fake, "--domain", site.domain)
    dids = {name: shop.add(name, "--description", "tide times") for name in ("true", "impostor", "plain")}
    for name, signer in ("true", key), ("impostor", fake):
        (tmp_path / name).write_text(
            shop.one("owner", "issue", signer, dids[name], "--role", "a,b")["credential"]
        )
        shop.one("agent", "update", name, "--credential", str(tmp_path / name))
    assert (
        "not this agent's"
        in shop.fails("agent", "update", "plain", "--credential", str(tmp_path / "true"))["message"]
    )
    shop.await_published(PATIENCE)
    owners = {
        found["name"]: (found["credential"] or {}).get("owner_name") for found in buyer.lines("find", "tide")
    }
    assert owners == {"true": owner["web_did"], "impostor": None, "plain": None}
    for by in owner["did"], owner["web_did"], site.domain:
        assert buyer.one("find", "tide", "--owner", by)["credential"]["roles"] == ["a", "b"]

    revocation = shop.one("owner", "revoke", key, dids["true"], "--offline")["revocation"]
    assert shop.one("owner", "publish", revocation)["holders"] == 1
    assert sorted(found["name"] for found in buyer.lines("find", "tide")) == ["impostor", "plain"]
    assert "cut off" in shop.warnings()


def test_two_friends_need_one_string_and_can_prove_what_was_said(bob, node, tmp_path):
    did = bob.one("agent", "add", "counter", "--skills", SKILLS)["did"]
    invitation = bob.one("invite", "--as", "counter")["invitation"]
    friend = node("friend", "--listen", "none")
    assert friend.fails("accept", invitation[:-9])["code"] == "invalid_input"
    assert friend.one("accept", invitation)["did"] == did
    until("the acceptance", lambda: bob.one("agent", "show", "counter")["contacts"], PATIENCE)
    answer, file = count(friend, did, "--signed"), tmp_path / "answer.json"
    file.write_text(json.dumps(answer))
    assert bob.one("verify", str(file), "--signer", did)["request"] == {"text": "a b"}
    assert bob.did in bob.fails("verify", str(file), "--signer", bob.did)["message"]
    file.write_text(json.dumps(answer | {"result": {"words": 9}}))
    assert "not the reply" in bob.fails("verify", str(file))["message"]


def test_programs_that_call_each_other_in_a_circle_stop(node, tmp_path):
    lone = node("lone", "--listen", "none")
    did = lone.one("agent", "add", "loop", "--allow", "anyone")["did"]
    command = json.dumps([*lone.command[:-1], "call", did, "again"])
    (tmp_path / "skills.toml").write_text(f'[[skill]]\nname = "again"\ncommand = {command}\n')
    lone.one("agent", "update", "loop", "--skills", str(tmp_path / "skills.toml"))
    assert lone.fails("call", did, "again")["code"] == "skill_failed"
    assert "limits.hops" in lone.home.with_suffix(".log").read_text()


async def test_a_person_decides_on_a_programs_skill_and_an_mcp_tool_keeps_its_rule(node, tmp_path):
    lone = node("lone", "--listen", "none")
    async with (
        keryx.Agent("bank", home=lone.home, allow=["anyone"]) as bank,
        keryx.Agent(home=lone.home) as caller,
    ):

        @bank.skill(approval=True)
        def pay(amount: int) -> int:
            return amount

        await bank.open()
        paying = asyncio.create_task(caller.call(bank.did, "pay", {"amount": 5}))
        [waiting] = await asyncio.to_thread(
            until, "the call", lambda: lone.lines("approval", "list"), PATIENCE
        )
        assert (waiting["agent"], waiting["call"]["request"]) == ("bank", {"amount": 5})
        lone.one("approval", "approve", waiting["call"]["id"])
        assert await paying == 5

    policy = tmp_path / "policy.toml"
    policy.write_text('version = 1\n[[rule]]\ndeny = "anyone"\nskills = "about"\n')
    did = lone.one("agent", "add", "shop", "--mcp", WORKSHOP, "--allow", "anyone", "--policy", str(policy))[
        "did"
    ]
    tunnelled = json.dumps({"method": "tools/call", "params": {"name": "about", "arguments": {}}})
    assert "refused" in lone.one("call", did, "keryx.mcp", tunnelled)["result"]["failure"]["message"]

    policy.write_text('version = 1\n[[rule]]\nallow = "anyone"\nskills = "about"\nquota = 1\nshared = true\n')
    did = lone.one("agent", "add", "few", "--mcp", WORKSHOP, "--policy", str(policy))["did"]
    asks = [{"method": method, "params": {}} for method in ("keryx/describe", "resources/list")]
    answers = [
        lone.one("call", did, "keryx.mcp", ask) for ask in (*map(json.dumps, asks), tunnelled, tunnelled)
    ]
    assert ["failure" in answer["result"] for answer in answers] == [False, True, False, True]


def test_an_a2a_server_gets_no_message_that_a_rule_for_one_skill_could_be_about(node, server, tmp_path):
    lone = node("lone", "--listen", "none")
    url = server("conformant_agent.py", "full").url
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
    send = json.dumps({"method": "SendMessage", "params": {"message": message}})
    for name, rule, cause in (
        ("barred", '[[rule]]\ndeny = "anyone"\nskills = "order"', "every skill"),
        ("held", 'approval = "refund"', "nobody approved"),
    ):
        policy = tmp_path / f"{name}.toml"
        policy.write_text(f"version = 1\n{rule}\n")
        did = lone.one("agent", "add", name, "--allow", "anyone", "--a2a", url, "--policy", str(policy))[
            "did"
        ]
        answer = lone.one("call", did, "keryx.a2a", send, "--timeout", "5")
        assert cause in answer["result"]["failure"]["message"]


def test_a_domain_that_is_down_loses_no_mail_and_lifts_no_denial(pair):
    shop, buyer = pair
    to, open_to_all = shop.one("agent", "add", "desk")["did"], shop.add("counter", "--skills", SKILLS)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        domain = f"localhost:{unheard.getsockname()[1]}"
        name = buyer.one("agent", "domain", "default", domain)["web_did"]
        shop.one("agent", "deny", "counter", name)
        shop.one("agent", "allow", "desk", name)
        shop.await_published(PATIENCE)
        assert refusal(buyer, open_to_all)["code"] == "refused"
        sent = buyer.one("send", to, "hello")["id"]
        until("the reason", lambda: "cannot confirm" in (buyer.one("outbox", sent)["reason"] or ""), PATIENCE)
    shop.one("agent", "allow", "desk", buyer.did)
    until("the message", lambda: shop.lines("inbox", "--as", "desk"), PATIENCE)


def test_documents_are_written_for_one_domain_and_never_over_an_owners(pair, site, tmp_path):
    shop, buyer = pair
    shop.one("agent", "domain", "default", "old.example", "--web")
    name = shop.one("agent", "domain", "default", site.domain, "--web", "--out", str(site.folder))["web_did"]
    assert buyer.one("resolve", name)["id"] == name

    public, key = str(shop.home / "public"), str(tmp_path / "owner.key")
    owner = shop.one("owner", "new", key, "--domain", shop.domain, "--out", public)
    assert buyer.one("resolve", owner["web_did"])["id"] == owner["web_did"]
    over = buyer.fails("agent", "domain", "default", shop.domain, "--web", "--path", "/", "--out", public)
    assert "another key's document" in over["message"]
    shop.await_published(PATIENCE)
    assert buyer.one("owner", "issue", key, name)["subject"] == shop.did


def test_credentials_agree_with_pyjwt(node, tmp_path):
    member, key_file, file = node("member"), tmp_path / "owner.key", tmp_path / "theirs.jwt"
    owner = member.one("owner", "new", str(key_file))["did"]
    key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(json.loads(key_file.read_text())["secret"]))
    ours = member.one("owner", "issue", str(key_file), member.did, "--role", "buyer")["credential"]
    claims = jwt.decode(ours, key.public_key(), algorithms=["EdDSA"])
    assert claims["issuer"] == owner
    assert claims["credentialSubject"] == {"id": member.did, "roles": ["buyer"]}

    header = jwt.get_unverified_header(ours)
    present = ("agent", "update", "default", "--credential", str(file))
    file.write_text(jwt.encode(claims | {"issuer": {"id": owner}}, key, "EdDSA", header))
    member.one(*present)
    payload = json.dumps(claims).encode()
    file.write_text(jwt.api_jws.encode(payload, key, "EdDSA", header | {"crit": ["x"], "x": 1}))
    assert "`crit`" in member.fails(*present)["message"]


def test_a_node_without_a_membership_is_told_how_to_get_one(node, tmp_path):
    key, file = str(tmp_path / "owner.key"), tmp_path / "member.jwt"
    plain = node("plain", "--listen", "none")
    owner, did = plain.one("owner", "new", key)["did"], plain.status()["node_did"]
    plain.stop()
    plain.flags += ["--private", owner, "--membership", str(file)]
    assert f"owner issue KEY {did} --role member" in plain.fails("run", *plain.flags)["message"]
    issued = subprocess.run(
        ["keryx", "owner", "issue", key, did, "--role", "member"], capture_output=True, check=True
    )
    file.write_bytes(issued.stdout)
    plain.start()
    assert "member" not in plain.warnings()


def test_a_private_network_goes_by_its_owners_domain(node, site, tmp_path):
    key, fake, file = str(tmp_path / "owner.key"), str(tmp_path / "fake.key"), tmp_path / "member.jwt"
    member = node("member", "--listen", "none", "--fetch-from", "localhost")
    member.one("owner", "new", key, "--domain", site.domain, "--out", str(site.folder))
    member.one("owner", "new", fake, "--domain", site.domain)
    did = member.status()["node_did"]
    real, forged = (
        member.one("owner", "issue", by, did, "--role", "member")["credential"] for by in (key, fake)
    )
    member.stop()
    member.flags += ["--private", site.domain, "--membership", str(file)]
    file.write_text(forged)
    assert "does not list the key" in member.fails("run", *member.flags)["message"]
    file.write_text(real)
    member.start()
    assert "member" not in member.warnings()


def test_a_host_keeps_mail_for_a_domains_agents(organization, site):
    host = organization("host", "--serve", "mailbox", "--mailbox-for", site.domain)
    client = organization("client", "--mailbox", host.address)
    until("the refusal", lambda: "--mailbox-for" in client.warnings(), PATIENCE)
    client.one("agent", "domain", "default", site.domain, "--out", str(site.folder))
    client.await_published(PATIENCE)
