"""PyPI's anp, unmodified, calling a node and being called by one, over TLS from a test CA."""

import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import httpx
import pytest
from anp.authentication import resolve_did_document
from anp.authentication.http_signatures import generate_http_signature_headers
from anp.openanp import RemoteAgent
from anp.openanp.client.agent import RpcError
from anp.proof import generate_rfc9421_origin_proof
from anp.proof.rfc9421_origin import Rfc9421OriginProofGenerationOptions
from anp_identity import Identity
from anp_service import serve
from cryptography.hazmat.primitives.asymmetric.ec import ECDSA
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from harness import until
from network import HERE, PATIENCE

SKILLS = str(HERE / "../../examples/counter/skills.toml")
COUNT = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "count-words", "params": {"text": "a b"}}).encode()


@pytest.fixture
def shop(organization, site):
    """Has the agent `counter`, which allows the site's domain."""
    shop = organization("shop")
    shop.one("agent", "add", "counter", "--skills", SKILLS, "--allow", site.domain)
    shop.web_did = shop.one("agent", "domain", "counter", shop.domain)["web_did"]
    shop.rpc = f"https://{shop.domain}/anp/counter/rpc"
    return shop


@pytest.fixture
def clerk(site, tmp_path):
    return Identity(site, tmp_path, "clerk")


@pytest.fixture
def echo(pytestconfig):
    """The URL of a JSON-RPC server whose result is the request's parameters."""

    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            text = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": request["params"]}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

    with serve(pytestconfig.authority, Echo) as url:
        yield url


def key_of(identity):
    return load_pem_private_key(identity.key.read_bytes(), None)


def post(url, headers, body=COUNT):
    response = httpx.post(url, content=body, headers=headers, timeout=60)
    challenge = response.headers.get("www-authenticate", 'error="').split('error="')[1].split('"')[0]
    return challenge or response.status_code


@pytest.mark.parametrize("form", [[], ["--proof", "w3c"], ["--path", "/"]], ids=["sdk", "w3c", "domain"])
async def test_the_sdk_resolves_discovers_and_calls_our_agent(shop, clerk, form):
    web_did = shop.one("agent", "domain", "counter", shop.domain, *form)["web_did"]
    document = await resolve_did_document(web_did, verify_proof=True)
    [url] = [one["serviceEndpoint"] for one in document["service"] if one["type"] == "AgentDescription"]
    agent = await RemoteAgent.discover(url, clerk.auth)
    assert agent.tools[0]["function"]["parameters"]["required"] == ["text"]
    assert await agent.call("count-words", text="one two three") == {"words": 3}
    with pytest.raises(RpcError, match="-32602.*text"):
        await agent.call("count-words", text=5)


def test_a_request_is_good_once_for_its_own_url_body_and_time(shop, clerk, site, tmp_path):
    def signed(url=shop.rpc, **options):
        sign = key_of(clerk).sign
        return generate_http_signature_headers(
            clerk.document, url, "POST", lambda data, _: sign(data), **options
        )

    headers = signed(body=COUNT)
    first = httpx.post(shop.rpc, content=COUNT, headers=headers, timeout=60)
    token = {"Authorization": "Bearer " + first.headers["authentication-info"].split('"')[1]}
    assert (first.json()["result"], post(shop.rpc, token)) == ({"words": 2}, 200)
    cases = [
        ("invalid_nonce", headers),
        ("invalid_request", {}),
        ("invalid_access_token", {"Authorization": "Bearer made-up"}),
        ("invalid_content_digest", signed(body=b"{}")),
        ("invalid_request", signed() | {"Content-Digest": headers["Content-Digest"]}),
        ("invalid_request", signed(body=COUNT, covered_components=["@method"])),
        ("invalid_signature", signed("https://other.example/anp/counter/rpc", body=COUNT)),
        ("invalid_timestamp", signed(body=COUNT, created=int(time.time()) - 400, expires=2**33)),
        ("invalid_timestamp", signed(body=COUNT, created=int(time.time()) + 600)),
        ("invalid_request", headers | {"Signature-Input": "sig1=(((("}),
    ]
    assert [post(shop.rpc, given) for _, given in cases] == [flaw for flaw, _ in cases]
    assert httpx.get(shop.rpc.replace("rpc", "ad.json")).status_code == 401

    shop.one("agent", "deny", "counter", clerk.did)
    refused = signed(body=COUNT)
    assert [post(shop.rpc, token), post(shop.rpc, refused)] == [403, 403]
    shop.one("agent", "forget", "counter", clerk.did)
    assert post(shop.rpc, refused) == "invalid_nonce"
    gone = Identity(site, tmp_path, "gone", did_profile="plain_legacy")
    gone.path.write_text(json.dumps(gone.document | {"deactivated": True}))
    assert post(shop.rpc, gone.signed(shop.rpc, COUNT)) == "invalid_did"
    shop.kill()
    shop.start()
    backup, later = str(tmp_path / "backup"), signed(body=COUNT, created=int(time.time()) + 50)
    shop.one("backup", backup)
    assert [post(shop.rpc, given) for given in (headers, later)] == ["invalid_nonce", 200]

    shop.stop()
    shop.one("restore", backup)
    shop.start()
    assert post(shop.rpc, later) == "invalid_nonce"
    until(
        "a new signature",
        lambda: post(shop.rpc, signed(body=COUNT, created=int(time.time()) + 60)) == 200,
        30,
    )


@pytest.mark.parametrize("kind", ["K1", "p1", "e2"])
def test_a_did_with_a_fingerprint_that_cannot_be_checked_is_refused_by_name(shop, site, tmp_path, kind):
    # Its domain lists an Ed25519 key, which is not the key of the fingerprint.
    posing = Identity(site, tmp_path, f"{kind}_{'A' * 43}", did_profile="plain_legacy")
    response = httpx.post(shop.rpc, content=COUNT, headers=posing.signed(shop.rpc, COUNT), timeout=60)
    assert (response.status_code, "fingerprint" in response.text) == (401, True)
    assert "fingerprint" in shop.fails("call", posing.did, "add")["message"]


def test_a_secp256k1_identity_counts_only_by_the_key_of_its_fingerprint(shop, clerk, site, tmp_path):
    def signed(document, signer, key_id):
        headers = generate_http_signature_headers(
            document, shop.rpc, "POST", lambda data, _: sign(signer, data), body=COUNT, keyid=key_id
        )
        return post(shop.rpc, headers)

    def sign(identity, data):
        key = key_of(identity)
        return key.sign(data) if identity is clerk else key.sign(data, ECDSA(SHA256()))

    def unproved(name):
        """A document may go without a proof, so its domain can change it."""
        identity = Identity(site, tmp_path, name, did_profile="k1")
        del identity.document["proof"]
        return identity, identity.document

    wallet = Identity(site, tmp_path, "wallet", did_profile="k1")
    assert post(shop.rpc, wallet.signed(shop.rpc, COUNT)) == 200
    assert signed(wallet.document, clerk, f"{wallet.did}#key-1") == "invalid_signature"
    shop.one("agent", "deny", "counter", wallet.did)
    assert post(shop.rpc, wallet.signed(shop.rpc, COUNT)) == 403

    added, document = unproved("added")
    document["verificationMethod"].append(
        clerk.document["verificationMethod"][0] | {"id": f"{added.did}#more"}
    )
    document["authentication"].append(f"{added.did}#more")
    added.path.write_text(json.dumps(document))
    assert signed(document, added, f"{added.did}#key-1") == 200
    assert signed(document, clerk, f"{added.did}#more") == "invalid_did"

    swapped, document = unproved("swapped")
    document["verificationMethod"][0]["publicKeyJwk"] = wallet.document["verificationMethod"][0][
        "publicKeyJwk"
    ]
    swapped.path.write_text(json.dumps(document))
    assert signed(document, wallet, f"{swapped.did}#key-1") == "invalid_did"

    edited = Identity(site, tmp_path, "edited", did_profile="k1")
    edited.path.write_text(json.dumps(edited.document | {"alsoKnownAs": []}))
    assert post(shop.rpc, edited.signed(shop.rpc, COUNT)) == "invalid_did"

    # Our own methods take their parameters by position too.
    for params, answer in (["a b"], "result"), (["a", "b"], "error"):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "count-words", "params": params}).encode()
        assert answer in httpx.post(shop.rpc, content=body, headers=clerk.signed(shop.rpc, body)).json()


def test_a_direct_message_lands_once_and_only_with_its_senders_proof(shop, clerk, site, tmp_path):
    courier = Identity(site, tmp_path, "courier")

    def send(signer=clerk, sent=None, body=None, **changes):
        meta = {
            "profile": "anp.direct.base.v1",
            "security_profile": "transport-protected",
            "sender_did": clerk.did,
            "target": {"kind": "agent", "did": shop.web_did},
            "operation_id": "one",
            "message_id": "one",
            "content_type": "text/plain",
        } | changes
        body = body or {"text": "héllo"}
        # Left to itself, the SDK signs one nonce and sends another.
        options = Rfc9421OriginProofGenerationOptions(created=int(time.time()), nonce=secrets.token_hex(8))
        proof = generate_rfc9421_origin_proof(
            "direct.send", meta, body, key_of(signer), f"{signer.did}#key-1", options=options
        )
        auth = {"scheme": "anp-rfc9421-origin-proof-v1", "origin_proof": proof}
        params = {"meta": meta, "auth": auth, "body": sent or body}
        request = json.dumps(
            {"jsonrpc": "2.0", "id": "1", "method": "direct.send", "params": params}
        ).encode()
        answer = httpx.post(
            shop.rpc, content=request, headers=courier.signed(shop.rpc, request), timeout=60
        ).json()
        return answer.get("result") or answer["error"]["code"]

    first = send()
    assert first["accepted"] and send() == first
    refusals = {
        2005: send(sent={"text": "forged"}),
        2006: send(courier),
        1008: send(message_id="two"),
        1007: send(target={"kind": "agent", "did": courier.did}),
        1002: send(security_profile="direct-e2ee"),
        1009: send(content_type="text/html"),
    }
    assert list(refusals) == list(refusals.values())
    # Both amounts have one canonical form, so the proof of one fits the other.
    paid, raised = ({"payload": {"amount": amount}} for amount in (2**53, 2**53 + 1))
    assert send(body=paid, sent=raised, operation_id="2", content_type="application/json") == 2005
    shop.one("agent", "deny", "counter", clerk.did)
    assert send(operation_id="3", message_id="3") == 2001
    [message] = shop.lines("inbox", "--as", "counter", "--ack")
    assert (message["text"], message["from_name"], message["path"]) == ("héllo", clerk.did, "https")

    meta = {"profile": "anp.core.binding.v1", "security_profile": "transport-protected"}
    asked = {
        "jsonrpc": "2.0",
        "id": "1",
        "method": "anp.get_capabilities",
        "params": {"meta": meta, "body": {}},
    }
    served = httpx.post(shop.rpc, json=asked).json()["result"]
    assert (served["service_did"], served["supported_security_profiles"]) == (
        shop.web_did,
        ["transport-protected", "direct-e2ee"],
    )


def test_we_find_call_and_bridge_the_sdks_agent(pytestconfig, organization, node, server, site, tmp_path):
    authority, ours = pytestconfig.authority, organization("ours")
    url = server("anp_server.py", authority.certificate, authority.key).url
    assert "agent domain" in ours.fails("call", url, "add")["message"]
    web_did = ours.one("agent", "domain", "default", ours.domain)["web_did"]
    calc = Identity(site, tmp_path, "calc", agent_description_url=url)
    (site.folder / ".well-known").mkdir()
    (site.folder / ".well-known/agent-descriptions").write_text(json.dumps({"items": [{"@id": url}]}))
    for place in url, calc.did, site.domain:
        answer = ours.one("call", place, "add", '{"a": 2, "b": 3}')
        assert (answer["result"], answer["path"]) == ({"sum": 5, "caller": web_did}, "https")
        assert ours.one("find", "--at", place, "sums")["skills"] == ["add", "fail"]
    assert ours.fails("call", url, "fail")["code"] == "skill_failed"
    servers = [{"url": url.replace("https:", "http:")}]
    interface = {"protocol": "openrpc", "content": {"methods": [{"name": "add"}], "servers": servers}}
    (site.folder / "plain.json").write_text(json.dumps({"name": "plain", "interfaces": [interface]}))
    assert ours.one("find", "--at", f"https://{site.domain}/plain.json")["skills"] == []
    assert ours.fails("send", calc.did, "hi")["code"] == "not_found"

    peer = node("peer", "--listen", "127.0.0.1:0", "--join", ours.address)
    assert "--fetch-from" in peer.fails("call", url, "add")["message"]
    did = ours.add("calc", "--anp", url)
    assert until("the listing", lambda: peer.lines("find", "integers"), PATIENCE)[0]["did"] == did
    assert peer.one("call", did, "add", '{"a": 1, "b": 1}')["result"]["sum"] == 2
    assert peer.fails("call", did, "add", '{"a": "one", "b": 1}')["code"] == "schema_violation"


def test_references_positions_and_human_authorization_in_an_interface(node, site, echo):
    def publish(name, document):
        (site.folder / name).write_text(json.dumps(document))

    def interface(*methods, **more):
        content = {"servers": [{"url": echo}], "methods": methods, "components": components}
        return {"protocol": "openrpc", "content": content} | more

    site.folder.mkdir(exist_ok=True)
    publish(
        "shared.json",
        {"room": {"name": "room", "schema": {"$ref": "#/number"}}, "number": {"type": "integer"}},
    )
    components = {
        "contentDescriptors": {"guest": {"name": "guest", "required": True, "schema": {"type": "string"}}}
    }
    params = [{"$ref": "#/components/contentDescriptors/guest"}, {"$ref": "shared.json#/room"}]
    look = {"name": "look", "paramStructure": "by-position", "params": params}
    broken = {"name": "broken", "params": [{"$ref": "gone.json#/a"}]}
    interfaces = [interface(look, broken), interface({"name": "pay"}, humanAuthorization=True)]
    publish("ad.json", {"name": "Desk", "interfaces": interfaces})

    lone = node("lone", "--listen", "127.0.0.1:0", "--fetch-from", "localhost")
    url = f"https://{site.domain}/ad.json"
    assert lone.one("call", url, "look", '{"room": 7, "guest": "Ann"}')["result"] == ["Ann", 7]
    assert "gone.json" in lone.fails("call", url, "broken")["message"]
    assert "a person must authorize" in lone.fails("call", url, "pay")["message"]

    did = lone.one("agent", "add", "desk", "--anp", url, "--allow", "anyone")["did"]
    assert "gone.json" in lone.warnings()
    assert lone.one("call", did, "look", '{"guest": "Ann"}')["result"] == ["Ann"]
    assert lone.fails("call", did, "look", '{"guest": "Ann", "room": "7"}')["code"] == "schema_violation"
    with ThreadPoolExecutor() as pool:
        paying = pool.submit(lone.one, "call", did, "pay", '{"sum": 5}')
        [waiting] = until("the approval", lambda: lone.lines("approval", "list"), PATIENCE)
        lone.one("approval", "approve", waiting["call"]["id"])
        assert paying.result()["result"] == {"sum": 5}


def test_the_collection_pages_through_open_agents_and_a_node_of_another_network_uses_it(
    shop, organization, tmp_path
):
    names = [f"a{number:02}" for number in range(60)]
    declared = "".join(f'[[agent]]\nname = "{name}"\nallow = "anyone"\n' for name in names)
    (tmp_path / "agents.toml").write_text(f'{declared}skills = "{SKILLS}"\n')
    shop.lines("apply", str(tmp_path / "agents.toml"))
    first = httpx.get(f"https://{shop.domain}/.well-known/agent-descriptions").json()
    last = httpx.get(first["next"]).json()
    assert ([item["name"] for item in first["items"] + last["items"]], "next" in last) == (names, False)

    other = organization("other", "--network", "other")
    assert len(other.lines("find", "--at", shop.domain)) == 60
    other.one("agent", "domain", "default", other.domain, "--web")
    assert other.one("call", shop.domain, "count-words", '{"text": "a"}')["result"] == {"words": 1}
    assert other.fails("call", shop.web_did, "count-words", '{"text": "a"}')["code"] == "refused"
    shop.one("agent", "allow", "counter", other.domain)
    assert other.one("call", shop.web_did, "count-words", '{"text": "a"}')["path"] == "https"


def test_a_reply_counts_only_with_its_requests_id(node, server):
    def said(**reply):
        return "call", url, "say", json.dumps(reply)

    lone = node("lone", "--listen", "none", "--fetch-from", "127.0.0.1")
    url, error = server("junk_server.py").url + "/ad.json", {"code": -32700, "message": "unreadable"}
    assert lone.one(*said(result=5))["result"] == 5
    for reply in {"id": "other", "result": 5}, {"id": None, "result": 5}, {"id": "other", "error": error}:
        assert "request's id" in lone.fails(*said(**reply))["message"]
    assert "unreadable" in lone.fails(*said(id=None, error=error))["message"]


def test_a_name_cannot_be_where_the_node_serves_other_things(shop):
    for path in "a2a/x", "/anp/x", "agora", "connect/a/b/c":
        assert (
            "choose another"
            in shop.fails("agent", "domain", "counter", shop.domain, "--path", path)["message"]
        )
    assert shop.one("agent", "show", "counter")["web_did"] == shop.web_did
    named = shop.one("agent", "domain", "counter", shop.domain, "--path", "x/a2a", "--web")
    assert httpx.get(f"https://{shop.domain}/x/a2a/did.json").json()["id"] == named["web_did"]
