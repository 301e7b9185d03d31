"""Finding agents by what they do, and calling any that serves a document."""

import json
import os
import shutil
import subprocess
import threading
import urllib.request
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx
import keryx
import pytest
from harness import cache, until
from network import PATIENCE

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TRADES = {
    "smile": "Books appointments with a dentist",
    "polyglot": "Translates documents",
    "chatty": "I can help you with what you want, so just tell me what you need",
    "garage": "Repairs cars and changes tyres",
}
LOCAL = ("--listen", "127.0.0.1:0")


@pytest.fixture
def join(node, host):
    def start(name, *flags):
        member = node(name, *LOCAL, "--join", host, *flags)
        member.await_published(PATIENCE)
        return member

    return start


def offer(member, name, description, *flags, command=("cat",), allow="anyone"):
    """An agent with one skill."""
    path = member.home.parent / f"{name}.toml"
    path.write_text(
        f'[[skill]]\nname = "work"\ndescription = "{description}"\ncommand = {json.dumps(command)}'
    )
    did = member.one("agent", "add", name, "--skills", str(path), "--allow", allow, *flags)["did"]
    member.await_published(PATIENCE)
    return did


def names(member, *arguments):
    return [found["name"] for found in member.lines("find", *arguments)]


def befriend(one, other, *as_other):
    one.one("accept", other.one("invite", *as_other)["invitation"])


def api(member):
    url, token = member.api
    return httpx.Client(base_url=f"{url}/v1", headers={"authorization": f"Bearer {token}"}, timeout=PATIENCE)


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_sentence_finds_an_agent_and_the_result_says_why_and_whether_it_is_online(join):
    shops, searcher = join("shops"), join("searcher")
    for name, description in TRADES.items():
        offer(shops, name, description)
    sentence = "Can you help me with the translation of my contract?"
    [found] = searcher.lines("find", sentence)
    shown = {key: found[key] for key in ("name", "skill", "matched", "by_meaning", "online", "more")}
    assert list(shown.values()) == ["polyglot", "work", ["translation"], False, True, False]

    lookups = searcher.status()["search"]["lookups"]
    assert lookups == 8
    offer(shops, "late", "Translation of legal contracts")
    assert names(searcher, sentence) == ["late", "polyglot"]
    shops.one("agent", "remove", "late")
    shops.one("agent", "forget", "polyglot", "anyone")
    offer(shops, "other", "Translates songs")
    assert names(searcher, sentence) == ["other"]
    assert searcher.status()["search"]["lookups"] == lookups

    shops.kill()
    assert [found["online"] for found in searcher.lines("find", sentence)] == [False]


def test_an_agent_that_is_restored_is_found_as_its_backup_has_it(join, tmp_path):
    shops, searcher = join("shops"), join("searcher")
    shops.add("shop", "--description", "Tide times")
    shops.one("backup", str(tmp_path / "backup"))
    shops.one("agent", "update", "shop", "--description", "Moon phases")
    assert names(searcher, "moon") == ["shop"]
    shops.stop()
    shutil.rmtree(shops.home)
    shops.one("restore", str(tmp_path / "backup"))
    shops.start()
    shops.await_published(PATIENCE)
    assert (names(searcher, "tide"), names(searcher, "moon")) == (["shop"], [])


def test_pages_have_every_result_once_and_say_when_there_are_more(join):
    shops, searcher = join("shops"), join("searcher")
    with api(shops) as client:
        for number in range(12):
            settings = {"name": f"a{number}", "description": "Tide times", "allow": ["anyone"]}
            client.post("/agents", json=settings).raise_for_status()
    shops.await_published(PATIENCE)
    pages = [searcher.lines("find", "tides", "--limit", "5", "--offset", str(at)) for at in (0, 5, 10, 15)]
    assert [[found["more"] for found in page] for page in pages] == [[True] * 5, [True] * 5, [False] * 2, []]
    assert [found["name"] for page in pages for found in page] == names(searcher, "tides")
    shown = subprocess.run(
        [*searcher.command[:-1], "find", "tides"], capture_output=True, text=True, check=True
    )
    assert shown.stdout.count("online") == 10 and "--offset 10" in shown.stderr
    assert "at least 1" in searcher.fails("find", "tides", "--limit", "0")["message"]


def test_a_contacts_vouch_counts_and_is_shown_and_a_ring_of_strangers_moves_nothing(join):
    shops, friend, searcher = join("shops"), join("friend"), join("searcher")
    dids = {name: offer(shops, name, "Tide times") for name in ("one", "two", "six")}
    first, second, last = before = names(searcher, "tide times")
    befriend(searcher, friend)

    with api(shops) as client:
        size = 1000 if os.environ.get("KERYX_SLOW") else 20
        ring = [
            client.post("/agents?timeout=0.001", json={"name": f"s{n}"}).json()["did"] for n in range(size)
        ]
        for number in range(size):
            for did in (ring[number - 1], dids[last]):
                client.post(f"/agents/s{number}/vouches?timeout=0.001", json={"did": did}).raise_for_status()
    shops.await_published(5 * PATIENCE)
    # A vouch is not passed on.
    friend.one("vouch", ring[0])
    found = searcher.lines("find", "tide times")
    assert searcher.status()["search"]["agents"] > size
    assert [(one["name"], one["vouched_by"]) for one in found] == [(name, []) for name in before]

    friend.one("vouch", dids[second])
    found = searcher.lines("find", "tide times")
    assert [(one["name"], one["vouched_by"]) for one in found[:2]] == [(second, [friend.did]), (first, [])]
    assert {line["did"] for line in friend.lines("vouch")} == {ring[0], dids[second]}
    friend.one("vouch", dids[second], "--withdraw")
    assert names(searcher, "tide times") == before
    searcher.one("agent", "deny", "default", dids[first])
    assert names(searcher, "tide times") == [second, last, first]
    assert "itself" in friend.fails("vouch", friend.did)["message"]


def test_a_nodes_own_outcomes_rank_and_outlast_a_restart(join):
    shops, searcher = join("shops"), join("searcher")
    dids = {name: offer(shops, name, "Tide times") for name in ("one", "two")}
    dids["bad"] = offer(shops, "bad", "Tide times", command=["false"])
    good = [name for name in names(searcher, "tide times") if name != "bad"][-1]
    searcher.one("call", dids[good], "work")
    searcher.fails("call", dids["bad"], "work")
    searcher.stop()
    searcher.start()
    found = searcher.lines("find", "tide times")
    assert [(one["name"], one["outcomes"]) for one in found[::2]] == [
        (good, {"answered": 1, "failed": 0}),
        ("bad", {"answered": 0, "failed": 1}),
    ]
    token = searcher.one("token", "add", "default")["token"]
    url = f"{searcher.api[0]}/v1/agents/default/search?q=tide"
    lines = httpx.get(url, headers={"authorization": f"Bearer {token}"}).text.splitlines()
    assert [json.loads(line)["outcomes"] for line in lines] == [None] * 3


def test_a_call_to_any_provider_goes_to_a_stranger_only_if_the_caller_asks(join, tmp_path):
    shops, elsewhere, caller = join("shops"), join("elsewhere"), join("caller")
    logged = partial(offer, description="Tide times", command=["sh", "-c", f"tee -a {tmp_path}/asked"])
    stranger = logged(shops, "stranger")
    protocol = caller.one("describe", stranger)["skills"][0]["protocol"]
    call = ("call", "--any", "--protocol", protocol, '{"port": "Oslo"}')

    owner = caller.one("owner", "new", str(tmp_path / "owner.key"))["did"]
    for among in ([], ["--among", f"owner:{owner}"]):
        assert caller.fails(*call, *among)["code"] == "not_found"
    assert not (tmp_path / "asked").exists()
    answer = caller.one(*call, "--among", "anyone")
    assert (answer["result"], answer["served_by"]) == ({"port": "Oslo"}, stranger)

    failing = offer(shops, "failing", "Tide times", command=["false"])
    assert failing in caller.fails(*call, "--among", failing)["message"]

    owned = []
    for member, name in ((shops, "near"), (elsewhere, "far")):
        owned.append(logged(member, name))
        credential = tmp_path / f"{name}.jwt"
        credential.write_text(
            caller.one("owner", "issue", str(tmp_path / "owner.key"), owned[-1])["credential"]
        )
        member.one("agent", "update", name, "--credential", str(credential))
    assert caller.one("call", owned[1], "work")["result"] == {}
    assert caller.one(*call, "--among", f"owner:{owner}")["served_by"] == owned[1]
    elsewhere.kill()
    assert caller.one(*call, "--among", f"owner:{owner}")["served_by"] == owned[0]

    closed = logged(shops, "closed", allow=shops.did)
    befriend(caller, shops, "--as", "closed")
    with keryx.BlockingAgent(home=caller.home) as agent:
        assert agent.providers(protocol) == [closed]
        answer = agent.call_any(protocol, {"port": "Bergen"})
        assert (answer.result, answer.served_by) == ({"port": "Bergen"}, closed)
        agent.vouch(stranger)
        [best] = agent.find("tide times", limit=1)
        assert (best.did, best.vouched_by, best.more) == (stranger, [caller.did], True)
        assert agent.vouches() == [stranger]


def test_where_the_catalogue_is_full_agents_are_found_by_their_words(node, monkeypatch):
    monkeypatch.setenv("KERYX_LIMITS_CATALOGUE_BYTES", "4000")
    shops = node("shops", *LOCAL)
    searcher = node("searcher", *LOCAL, "--join", shops.status()["addresses"][0])
    searcher.await_published(PATIENCE)
    for number in range(6):
        offer(shops, f"a{number}", "Tide times")
    assert len(names(searcher, "When is the next tide?")) == 6
    assert 0 < searcher.status()["search"]["agents"] < 6


@pytest.fixture(scope="session")
def hub_folder():
    """The real model, laid out as the hub's URLs are. It is fetched once, as the tests' packages are."""
    folder = cache() / "hub" / MODEL / "resolve/main"
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        if not (folder / name).exists():
            folder.mkdir(parents=True, exist_ok=True)
            try:
                part, _ = urllib.request.urlretrieve(f"https://huggingface.co/{MODEL}/resolve/main/{name}")
            except OSError as error:
                pytest.skip(f"{MODEL} cannot be fetched: {error}")
            shutil.move(part, folder / f"{name}.{os.getpid()}")
            os.replace(folder / f"{name}.{os.getpid()}", folder / name)
    return folder


def test_a_model_is_downloaded_once_by_name_and_finds_by_meaning(join, hub_folder, tmp_path, monkeypatch):
    shops = join("shops")
    for name, description in TRADES.items():
        offer(shops, name, description)
    assert names(shops, "I have a toothache") == []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with serving(partial(SimpleHTTPRequestHandler, directory=hub_folder.parents[3])) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        searcher = join("searcher", "--search-model", MODEL)
        searcher.stop()
        assert "check the name" in searcher.fails("run", "--search-model", "no/such")["message"]
    for model in (MODEL, str(hub_folder)):
        searcher.flags[-1] = model
        searcher.start()
        best = searcher.lines("find", "I have a toothache")[0]
        assert (best["name"], best["by_meaning"], best["matched"]) == ("smile", True, [])
        assert names(searcher, "My Volvo will not start")[0] == "garage"
        searcher.stop()


def test_a_folder_that_holds_no_usable_model_is_refused_with_the_cause(node, tmp_path):
    member = node("member", "--listen", "none")
    member.stop()
    assert "config.json" in member.fails("run", "--search-model", str(tmp_path))["message"]
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    assert "`gpt2`, expected one of `bert`" in member.fails("run", "--search-model", str(tmp_path))["message"]
    assert "neither a folder" in member.fails("run", "--search-model", "./missing")["message"]


def test_a_model_at_an_endpoint_reads_each_text_once_and_its_failure_is_told(join, monkeypatch):
    read, state = [], {"status": 200}

    class Embeddings(BaseHTTPRequestHandler):
        """Texts about teeth share a direction, and each other text has its own."""

        def do_POST(self):
            assert (self.path, self.headers["authorization"]) == ("/v1/embeddings", "Bearer secret")
            data = []
            for index, text in enumerate(
                json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
            ):
                read.append(text)
                direction = 0 if "tooth" in text or "dentist" in text else read.index(text) + 1
                data.insert(0, {"index": index, "embedding": [float(at == direction) for at in range(64)]})
            self.send_response(state["status"])
            self.end_headers()
            self.wfile.write(json.dumps({"data": data}).encode())

    shops = join("shops")
    for name, description in TRADES.items():
        offer(shops, name, description)
    monkeypatch.setenv("KERYX_SEARCH_MODEL_KEY", "secret")
    with serving(Embeddings) as url:
        searcher = join("searcher", "--search-model", "any", "--search-model-url", f"{url}/v1")
        until("the catalogue to be read", lambda: len(read) >= 24 + len(TRADES), PATIENCE)
        assert names(searcher, "I have a toothache") == ["smile"]
        searcher.stop()
        searcher.start()
        assert names(searcher, "I have a toothache") == ["smile"]
        assert sum("dentist" in text for text in read) == 1

        state["status"] = 401
        [found] = searcher.lines("find", "translation")
        assert found["name"] == "polyglot" and "401" in found["warning"]
        assert "401" in searcher.fails("find", "I have a toothache")["message"]
