"""Measures search on ToolE's tools, among other agents on many nodes, beside a central BM25.

TOOLE is a folder with tools.json, which maps names to descriptions, and queries.jsonl, whose lines have `query` and `tool`.
The other agents have the names and one-line descriptions of the Debian packages that `apt-cache` knows.
"""

import argparse
import json
import math
import os
import random
import re
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from harness import require, run, until, workspace
from keryx import Testnet
from nodes import Node
from Stemmer import Stemmer

Ranker = Callable[[str], list[str]]
# Lucene's for English, and the pronouns and verbs with which requests begin.
STOP_WORDS = (
    "a an and are as at be but by for if in into is it no not of on or such that the their then there these they "
    "this to was will with i me my you your can could would do does what how please help want need some any about"
)


def request(home: Path, method: str, path: str, body: Any = None) -> list[Any]:
    connection = HTTPConnection((home / "api.url").read_text().strip().removeprefix("http://"), timeout=120)
    headers = {"authorization": f"Bearer {(home / 'api.token').read_text().strip()}"}
    connection.request(method, f"/v1{path}", body and json.dumps(body), headers)
    response = connection.getresponse()
    text = response.read()
    connection.close()
    require(response.status == 200, f"{path}: {text!r}")
    return [json.loads(line) for line in text.splitlines()]


def status(home: Path) -> Any:
    return request(home, "GET", "/status")[0]


def packages(count: int) -> dict[str, str]:
    text = run(["apt-cache", "dumpavail"]) if count else ""
    named = dict(re.findall(r"^Package: ([a-z0-9-]{1,60})\n(?:.+\n)*?Description: (.+)", text, re.MULTILINE))
    return dict(random.Random(1).sample(sorted(named.items()), count))


def central(agents: dict[str, str]) -> Ranker:
    """Textbook BM25, with stems."""
    stemmer, stop_words = Stemmer("english"), set(STOP_WORDS.split())

    def terms(text: str) -> list[str]:
        words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
        return list(stemmer.stemWords([word for word in words if word not in stop_words]))

    texts = {name: terms(f"{name} {description}") for name, description in agents.items()}
    usual = statistics.mean(map(len, texts.values()))
    index: dict[str, dict[str, float]] = defaultdict(dict)
    for name, text in texts.items():
        for term, count in Counter(text).items():
            index[term][name] = count * 2.2 / (count + 0.3 + 0.9 * len(text) / usual)

    def rank(query: str) -> list[str]:
        scores: dict[str, float] = defaultdict(float)
        for term in terms(query):
            rarity = math.log1p((len(texts) - len(index[term]) + 0.5) / (len(index[term]) + 0.5))
            for name, weight in index[term].items():
                scores[name] += rarity * weight
        return sorted(scores, key=lambda name: -scores[name])[:5]

    return rank


def report(title: str, rank: Ranker, queries: list[dict[str, str]]) -> None:
    first, among, times = 0, 0, []
    for query in queries:
        started = time.perf_counter()
        found = rank(query["query"])[:5]
        times.append(1000 * (time.perf_counter() - started))
        first += found[:1] == [query["tool"]]
        among += query["tool"] in found
    waits = (
        f"median {statistics.median(times):.0f} ms, 95% within {statistics.quantiles(times, n=20)[-1]:.0f} ms"
    )
    print(
        f"{title}: first {first / len(queries):.1%}, among five {among / len(queries):.1%}; {waits}",
        flush=True,
    )


def measure(title: str, searcher: Path, names: dict[str, str], queries: list[dict[str, str]]) -> None:
    def rank(query: str) -> list[str]:
        found = request(searcher, "GET", f"/agents/default/search?{urlencode({'q': query, 'limit': 10})}")
        return [names.get(one["did"], "") for one in found]

    started = time.perf_counter()
    rank(queries[0]["query"])
    print(f"{title}, its first search: {time.perf_counter() - started:.1f} s; {status(searcher)['search']}")
    until("the model", lambda: not status(searcher)["search"]["unread"], 3600, every=2)
    print(f"{title}, ready after {time.perf_counter() - started:.0f} s")
    report(title, rank, queries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keryx", type=Path)
    parser.add_argument("toole", type=Path)
    parser.add_argument("--nodes", type=int, default=10)
    parser.add_argument("--others", type=int, default=0)
    parser.add_argument("--model", action="append", default=[], help="for --search-model")
    options = parser.parse_args()
    if not options.toole.is_dir():
        raise SystemExit(f"search: skipped, as there is no {options.toole}")
    queries = [json.loads(line) for line in (options.toole / "queries.jsonl").read_text().splitlines()]
    agents = packages(options.others) | json.loads((options.toole / "tools.json").read_text())
    report("Central BM25", central(agents), queries)

    os.environ["KERYX_BIN"] = str(options.keryx)
    with workspace("search") as folder, ExitStack() as stack:
        # A node with a model joins from outside, so it needs sockets.
        testnet = Testnet(
            options.nodes + 1, mode="loopback" if options.model else "memory", out=folder / "report"
        )
        *homes, searcher = [node.home for node in stack.enter_context(testnet).nodes]

        def add(number: int, name: str) -> str:
            settings = {
                "name": re.sub(r"[^\w-]", "-", name),
                "description": agents[name],
                "allow": ["anyone"],
            }
            return str(request(homes[number % len(homes)], "POST", "/agents?timeout=60", settings)[0]["did"])

        started = time.perf_counter()
        with ThreadPoolExecutor(8) as pool:
            names = dict(zip(pool.map(add, range(len(agents)), agents), agents, strict=True))
        statuses = [status(home) for home in homes]
        require(
            all(agent["published"] for one in statuses for agent in one["agents"]), "some are not published"
        )
        print(f"{len(agents)} agents were published in {time.perf_counter() - started:.0f} s")
        for kind in ("held_entry_bytes", "held_listing_bytes"):
            held = [one["search"][kind] for one in statuses]
            print(f"{kind} of a node: mean {statistics.mean(held):,.0f}, most {max(held):,}")

        measure("No model", searcher, names, queries)
        for number, model in enumerate(options.model):
            flags = [
                "--listen",
                "127.0.0.1:0",
                "--join",
                statuses[0]["addresses"][0],
                "--search-model",
                model,
            ]
            node = Node(
                options.keryx, folder / f"searcher{number}", [*flags, "--network", statuses[0]["network"]]
            )
            stack.callback(node.kill)
            node.start()
            node.await_published(60)
            measure(model, node.home, names, queries)
            node.stop()


if __name__ == "__main__":
    main()
