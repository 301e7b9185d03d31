"""A REST service as an agent: FastAPI through two nodes, and documents as people publish them."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx
import jsonschema
import pytest
import yaml
from harness import end, run, until
from manual import ROOT
from network import PATIENCE, Member

KEY = ("--header", "X-API-Key: open-sesame")
# Documents that only need listing are given a server at which nothing is ever called.
NOWHERE = ("--server", "http://127.0.0.1:9")

slow = pytest.mark.skipif("KERYX_SLOW" not in os.environ, reason="it is slow or needs npm; set KERYX_SLOW")

Json = Any
Start = Callable[..., Any]


@pytest.fixture
def lone(node: Start) -> Member:
    return node("lone", "--listen", "127.0.0.1:0")


class Site(ThreadingHTTPServer):
    """Serves `files` by path, answers anything else with what it was sent, and keeps each request's headers."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Echo)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files: dict[str, Json] = {}
        self.seen: list[str] = []


class Echo(BaseHTTPRequestHandler):
    server: Site

    def do_GET(self) -> None:
        self.server.seen.append(str(self.headers))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        headers = {name.lower(): value for name, value in self.headers.items()}
        said = self.server.files.get(self.path, {"path": self.path, "body": body, "headers": headers})
        text = json.dumps(said).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_GET

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture
def web() -> Iterator[Callable[[], Site]]:
    with ExitStack() as stack:

        def start() -> Site:
            site = stack.enter_context(Site())
            threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(site.shutdown)
            return site

        yield start


class Caller:
    def __init__(self, member: Member, did: str) -> None:
        self.member = member
        self.did = did

    def __call__(self, skill: str, request: Json) -> Json:
        return self.member.one("call", self.did, skill, json.dumps(request))["result"]

    def fails(self, skill: str, request: Json) -> Json:
        return self.member.fails("call", self.did, skill, json.dumps(request))

    def skills(self) -> dict[str, Json]:
        return {skill["name"]: skill for skill in self.member.one("describe", self.did)["skills"]}


def add(member: Member, name: str, source: object, *flags: str) -> Caller:
    added = member.one("agent", "add", name, "--allow", "anyone", "--openapi", str(source), *flags)
    return Caller(member, added["did"])


def document(paths: Json, **others: Json) -> Json:
    return {"openapi": "3.0.3", "info": {"title": "Test", "version": "1"}, "paths": paths, **others}


def save(path: Path, content: Json) -> Path:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content) if path.suffix == ".json" else yaml.safe_dump(content))
    return path


def link(origin: str, target: str) -> Json:
    """Each end is ACTION:PATH, with no action for the flow."""
    ends = [end.split(":") for end in (origin, target)]
    return dict(
        zip(["origin", "target"], [{"actionId": who or None, "fieldPath": path} for who, path in ends])
    )


def flow(name: str, operations: list[str], links: list[Json], *parameters: str) -> Json:
    return {
        "id": name,
        "title": name,
        "actions": [{"id": one, "sourceId": "shop", "operationId": one} for one in operations],
        "links": links,
        "fields": {"parameters": [{"name": one, "required": True} for one in parameters]},
    }


def test_fastapi_through_two_nodes(node: Start, server: Start, tmp_path: Path) -> None:
    service = server("rest_server.py")
    source = f"{service.url}/openapi.json"
    bob = node("bob", "--listen", "127.0.0.1:0")
    alice = node("alice", "--listen", "127.0.0.1:0", "--join", bob.status()["addresses"][0])
    shop = Caller(alice, bob.add("shop", "--openapi", source, *KEY))

    skills = shop.skills()
    assert set(skills) == {"list_items", "export_items", "get_item", "get_picture", "echo", "answer"}
    assert list(skills["get_item"]["input"]["properties"]) == ["name"]
    assert skills["get_item"]["idempotent"]
    bob.one("agent", "update", "shop", "--tools", "*")

    # Parameters, and what the operator keeps to itself.
    given = {"text": "a b?c#d&é%2F", "tag": ["x&y=1", "+"], "price": "0.10", "x-note": "hi", "theme": "dark"}
    echoed = shop("echo", given)
    assert echoed["given"] == given
    assert echoed["headers"]["keryx-caller"] == alice.did
    assert echoed["headers"]["x-api-key"] == "[secret]"
    assert shop.fails("echo", {"text": "a", "x-api-key": "mine"})["code"] == "schema_violation"
    assert "control character" in shop.fails("echo", {"text": "a", "x-note": "a\r\nHost: b"})["message"]
    for name in ["..", "pen/picture", "export"]:
        assert "path" in shop.fails("get_item", {"name": name})["message"]

    # Bodies and replies.
    item = {"name": "Büro", "note": None, "parts": [{"name": "lid", "note": "red", "parts": []}]}
    assert shop("add_item", {"body": item}) == item
    assert shop.fails("add_item", {"body": {"name": "a", "parts": [{}]}})["code"] == "schema_violation"
    assert shop("export_items", {}) == "pen\nBüro"
    assert shop("remove_item", {"name": "Büro"}) is None
    form = {"user": "a&b=c", "scopes": ["r", "w"]}
    assert shop("log_in", {"body": form}) == form
    picture = shop("get_picture", {"name": "pen"})
    files = [picture | {"filename": "é.png"}, {"base64": ""}]
    assert shop("upload", {"body": {"files": files, "label": "got"}}) == {
        "got": [["é.png", "image/png", "89504e47ff"], ["files", "application/octet-stream", ""]]
    }
    assert shop("answer", {"status": 200, "text": "[9007199254740993]"}) == [9007199254740993]

    # Errors.
    missing = shop.fails("get_item", {"name": "ink"})
    assert missing["name"] == "not_found"
    assert "there is no ink" in missing["message"]
    order = {"item": "pen", "count": 1, "payment": {"kind": "card", "number": 1}}
    assert shop.fails("add_order", {"body": order})["name"] == "payment_required"
    assert shop.fails("answer", {"status": 418})["name"] == "client_error"
    for fault in [{"status": 500}, {"status": 429}, {"status": 200, "text": "{"}]:
        assert not shop.fails("answer", fault).get("name")
    assert "redirect" in shop.fails("answer", {"status": 302, "to": "/items/export"})["message"]

    # The same service as a Thing, and as flows.
    thing = alice.one("describe", shop.did, "--format", "thing")
    href = thing["actions"]["get_item"]["forms"][0]["href"]
    token = {"Authorization": f"Bearer {alice.api[1]}"}
    assert httpx.post(href, json={"name": "pen"}, headers=token, timeout=PATIENCE).json()["name"] == "pen"

    links = [
        link(":parameters.what", "get_item:parameters.name"),
        link("get_item:responses.success.name", "add_order:requestBody.item"),
        link("buy:parameters.count", "add_order:parameters.count"),
        link("add_order:responses.success.id", ":responses.success.order.id"),
    ]
    flows = [
        flow("buy", ["get_item", "add_order"], links, "what", "count"),
        flow("look", ["get_item"], links[:1], "what"),
        flow("unlinked", ["get_item"], []),
    ]
    file = {"agentsJson": "0.1.0", "sources": [{"id": "shop", "path": source}], "flows": flows}
    desk = Caller(alice, bob.add("desk", "--openapi", str(save(tmp_path / "agents.json", file)), *KEY))
    assert list(desk.skills()) == ["look"]
    assert 'unlinked (no link gives the action "get_item" its parameter "name")' in bob.warnings()
    bob.one("agent", "update", "desk", "--tools", "buy")
    assert desk("buy", {"what": "pen", "count": 2}) == {"order": {"id": 7}}
    halfway = desk.fails("buy", {"what": "pen", "count": 0})
    assert halfway["name"] == "unprocessable_content"
    assert "at the action add_order, after get_item had run" in halfway["message"]

    # What was accepted is stored.
    end(service)
    bob.restart()
    own = Caller(bob, shop.did)
    assert "add_item" in own.skills()
    assert own.fails("list_items", {})["code"] == "unreachable"


def test_headers_go_to_one_origin(lone: Member, web: Callable[[], Site]) -> None:
    publisher, service = web(), web()
    paths = {"/a": {"get": {"operationId": "a", "parameters": [{"$ref": "parts.json#/theme"}]}}}
    publisher.files["/api.json"] = document(paths, servers=[{"url": service.url}])
    publisher.files["/parts.json"] = {"theme": {"name": "theme", "in": "cookie"}}
    source = f"{publisher.url}/api.json"
    secret = ("--header", "Cookie: session=open-sesame")

    assert (
        f"add --server {service.url}"
        in lone.fails("agent", "add", "api", "--openapi", source, *secret)["message"]
    )
    api = add(lone, "api", source)
    assert api("a", {})["path"] == "/a"
    assert "add --server" in lone.fails("agent", "update", "api", *secret)["message"]
    lone.one("agent", "update", "api", *secret, "--server", f"{service.url}/v2?key=open-sesame", "--accept")
    echoed = api("a", {"theme": "x; session=mine"})
    assert echoed["path"] == "/v2/a?key=[secret]"
    assert echoed["headers"]["cookie"] == "session=[secret]; theme=x%3B%20session=mine"

    lone.one("agent", "update", "api", "--server", publisher.url)
    assert "cookie" not in api("a", {})["headers"]
    assert "open-sesame" not in str(publisher.seen)


def test_a_file_of_3_0_is_applied_and_read_again(
    lone: Member, web: Callable[[], Site], tmp_path: Path
) -> None:
    pet = {
        "type": "object",
        "required": ["id", "name"],
        "properties": {
            "id": {"type": "integer", "readOnly": True},
            "name": {"type": "string", "nullable": True, "enum": ["no", "rex"]},
            "age": {"type": "number", "minimum": 0, "exclusiveMinimum": True},
            "mother": {"nullable": True, "allOf": [{"$ref": "#/Pet"}]},
        },
        "oneOf": [{"$ref": "#/Dog"}, {"type": "object"}],
    }
    save(tmp_path / "parts/pet.yaml", {"Pet": pet, "Dog": {"allOf": [{"$ref": "#/Pet"}]}})
    body = {"content": {"application/json": {"schema": {"$ref": "parts/pet.yaml#/Pet"}}}}
    paths = {"/pets": {"post": {"operationId": "pets/add", "requestBody": body}}}
    save(tmp_path / "pets.yaml", document(paths))
    agents = tmp_path / "agents.toml"
    agents.write_text(
        f'[[agent]]\nname = "pets"\nallow = "anyone"\nopenapi = "pets.yaml"\nserver = "{web().url}"\ntools = "*"\n'
    )
    assert lone.one("apply", str(agents), "--dry-run")["action"] == "created"
    pets = Caller(lone, lone.one("apply", str(agents))["did"])
    assert lone.one("apply", str(agents))["action"] == "unchanged"

    fitting = {"name": None, "age": 0.5, "mother": {"name": "no", "mother": None}}
    assert json.loads(pets("pets_add", {"body": fitting})["body"]) == fitting
    for unfit in [{"name": "rex", "age": 0}, {"name": "rex", "mother": {}}]:
        assert pets.fails("pets_add", {"body": unfit})["code"] == "schema_violation"

    save(tmp_path / "pets.yaml", document(paths | {"/toys": {"get": {}}}))
    assert list(pets.skills()) == ["pets_add"]
    lone.one("agent", "update", "pets", "--accept")
    assert set(pets.skills()) == {"pets_add", "get_toys"}
    assert "did you mean get_toys" in lone.fails("agent", "update", "pets", "--tools", "get_toy")["message"]


@slow
def test_a_durable_call_waits_for_the_service(lone: Member, server: Start) -> None:
    service = server("rest_server.py")
    shop = add(lone, "shop", f"{service.url}/openapi.json", *KEY)
    end(service)
    lone.one("call", shop.did, "get_item", '{"name": "pen"}', "--durable", "--wait", "delivered")
    server("rest_server.py", service.url.rpartition(":")[2])
    [message] = until("the reply", lambda: lone.lines("inbox"), 3 * PATIENCE)
    assert message["reply"]["result"]["name"] == "pen"


@slow
def test_a_redirect_stays_at_its_path(
    lone: Member, server: Start, web: Callable[[], Site], tmp_path: Path
) -> None:
    elsewhere = web()
    url = server("rest_server.py").url
    slashed = save(tmp_path / "api.json", document({"/items/export/": {"get": {"operationId": "export"}}}))
    assert add(lone, "slashed", slashed, "--server", url, *KEY)("export", {}) == "pen"
    shop = add(lone, "shop", f"{url}/openapi.json", *KEY)
    assert "redirect" in shop.fails("answer", {"status": 307, "to": "/items/export"})["message"]
    assert "redirect" in shop.fails("answer", {"status": 307, "to": elsewhere.url})["message"]
    assert not elsewhere.seen


@slow
def test_a_document_behind_a_token_is_read_with_it(lone: Member) -> None:
    url, token = lone.api
    assert "401" in lone.fails("agent", "add", "api", "--openapi", f"{url}/v1/openapi.json")["message"]
    header = ("--header", f"Authorization: Bearer {token}")
    api = add(lone, "api", f"{url}/v1/openapi.json", *header, "--tools", "get_limits")
    assert api("get_limits", {})["hops"] == 8


def package(name: str, version: str) -> Path:
    folder = run([str(ROOT / "scripts/npm.sh"), name.strip("@").replace("/", "-"), f"{name}@{version}"])
    return Path(folder.strip()) / "node_modules" / name


def thing_validator() -> jsonschema.Draft7Validator:
    folder = package("wot-thing-description-types", "1.1.0-12-March-2025")
    return jsonschema.Draft7Validator(
        json.loads((folder / "schema/td-json-schema-validation.json").read_text())
    )


def operations(content: Json, methods: str = "get head post put patch delete options") -> int:
    paths = content["paths"]
    items = [
        paths[item["$ref"].removeprefix("#/paths/").replace("~1", "/")] if "$ref" in item else item
        for item in paths.values()
    ]
    return sum(method in methods.split() for item in items for method in item)


@slow
@pytest.mark.timeout(600)
def test_published_examples_give_every_operation_and_a_valid_thing(lone: Member) -> None:
    folder = package("@readme/oas-examples", "8.2.2")
    validator = thing_validator()
    files = sorted(folder.glob("3.*/json/*.json"))
    assert len(files) > 50
    for file in files:
        content = json.loads(file.read_text())
        if not content.get("paths"):
            assert "no operation" in lone.fails("agent", "add", "api", "--openapi", str(file))["message"]
            continue
        api = add(lone, "api", file, *NOWHERE, "--tools", "*")
        skills = api.skills()
        # Only an operation at another server than the one named is left out.
        warnings = lone.warnings()
        assert len(skills) == operations(content) - warnings.count("but --server is at"), (file, warnings)
        assert "schemas it cannot use" not in warnings, file
        validator.validate(lone.one("describe", api.did, "--format", "thing"))

        twin = file.parents[1] / "yaml" / f"{file.stem}.yaml"
        if twin.exists() and yaml.safe_load(twin.read_text()) == content:
            lone.one("agent", "update", "api", "--openapi", str(twin), *NOWHERE, "--tools", "*")
            assert api.skills() == skills, twin
        lone.one("agent", "remove", "api")
    swagger = str(folder / "2.0/json/petstore.json")
    assert "swagger2openapi" in lone.fails("agent", "add", "api", "--openapi", swagger)["message"]


@slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("name", "version", "path", "tools"),
    [
        ("@octokit/openapi", "23.0.2", "generated/api.github.com.json", ()),
        ("@directus/specs", "15.2.0", "dist/openapi.json", ("--tools", "*")),
    ],
)
def test_a_real_api_gives_its_operations(
    lone: Member, name: str, version: str, path: str, tools: tuple[str, ...]
) -> None:
    file = package(name, version) / path
    content = json.loads(file.read_text())
    api = add(lone, "api", file, *NOWHERE, *tools)
    assert len(api.skills()) == (operations(content) if tools else operations(content, "get head"))
    assert "leaves out" not in lone.warnings()
    assert "schemas it cannot use" not in lone.warnings()
    thing_validator().validate(lone.one("describe", api.did, "--format", "thing"))
