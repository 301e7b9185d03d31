"""The manual: its examples run, its links lead somewhere, and its reference matches the program."""

import json
import re
import shlex
import subprocess
from functools import cache
from urllib.request import Request, urlopen

import keryx
import manual
import packages
import pytest
from harness import Failure, run
from manual import PAGES, ROOT
from reader import Reader, obstacle

REFERENCE = ROOT / "docs/cli.md"
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "days": 86_400}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def follow(tmp_path_factory):
    if reason := obstacle():
        pytest.skip(reason)
    packages.install_tools()

    def follow(page):
        blocks = manual.blocks(page)
        for saved in (block for block in blocks if block.file):
            home, _, name = saved.file.rpartition("/")
            use = f"--home {home}" if name in ("keryx.toml", "nicknames.toml") else name
            if not any(use in block.code for block in blocks if not block.excuse):
                raise Failure(f"{saved.place}: nothing loads {saved.file}")
        if any(block.is_run for block in blocks):
            with Reader(tmp_path_factory.mktemp(page.stem)) as reader:
                reader.follow(blocks)

    return follow


@cache
def usage(path):
    return run(["keryx", *path, "-h"])


@cache
def commands(path=()):
    """Each command's words, with the flags of its own that its help lists. The global ones are under ()."""
    text = usage(path)
    own = text.partition("Global options:")[0] if path else text
    found = {path: set(re.findall(r"(?m)^ {2,6}(?:-\w, )?(--[\w-]+)", own)) - {"--help"}}
    listed = text.partition("Commands:\n")[2].partition("\n\n")[0]
    for name in set(re.findall(r"(?m)^  ([\w-]+)", listed)) - {"help"}:
        found |= commands((*path, name))
    return found


def has_subcommands(path):
    return any(other[:-1] == path for other in commands() if other)


def command_of(span):
    """The command that a span starts with. It fails if a word stands where a subcommand would."""
    path = ()
    for word in span.removeprefix("keryx ").split():
        if not (has_subcommands(path) and re.fullmatch("[a-z][a-z-]*", word)):
            break
        path += (word,)
        assert path in commands(), f"`{span}`: there is no such command"
    return path


def refusal(arguments):
    """What the real parser has against these arguments. It reads them in order, and then only prints help."""
    done = subprocess.run(["keryx", *arguments, "-h"], capture_output=True, text=True, check=False)
    return done.stderr if done.returncode else None


def invocations(code):
    """The arguments of each `keryx` in a script, also after sudo, variables, pipes and `$(`."""
    for line in code.replace("\\\n", "").splitlines():
        line = re.sub(r"\bsudo( -u \w+)? ", "", line)
        for start in re.finditer(r"(?:^\s*|[|;&(]\s*)(?:\w+=\S* )*(?:\S*/)?keryx (?=\S)", line):
            words = shlex.shlex(line[start.end() :], posix=True, punctuation_chars=True)
            words.whitespace_split = True
            arguments = []
            while (word := words.get_token()) and word[0] not in words.punctuation_chars:
                arguments.append(word)
            yield arguments


@each_page
def test_the_examples_run(page, follow):
    follow(page)


@each_page
def test_the_commands_that_cannot_be_run_parse(page):
    for block in manual.blocks(page):
        for arguments in invocations(block.code) if block.excuse and block.language == "sh" else ():
            assert refusal(arguments) is None, block.place


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in manual.links(page):
        assert path.exists()
        assert not anchor or anchor in manual.anchors(path), path.name


@each_page
def test_the_text_names_only_commands_and_flags_that_exist(page):
    every_flag = {"--help"}.union(*commands().values())
    for span in manual.spans(manual.prose(page)):
        first = span.partition(" ")[0]
        if span.startswith("keryx ") and span.split()[1].isalpha() and not span[-1].isdigit():
            first = span.split()[1]
        elif (first,) not in commands():
            assert not first.startswith("--") or set(FLAG.findall(span)) <= every_flag, span
            continue
        assert set(FLAG.findall(span)) <= commands()[command_of(span)] | commands()[()] | {"--help"}, span


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {path for path, _ in manual.links(index)}
    assert {page for page in PAGES if page.parent == index.parent} - listed == {index}


def test_the_typescript_pair_is_the_example_file_and_is_short():
    pair = (ROOT / "examples/typescript/pair.mts").read_text()
    assert pair == manual.blocks(ROOT / "docs/typescript.md")[0].code
    assert len(pair.splitlines()) < 12


def test_the_readmes_figures_are_those_of_the_performance_page():
    number = re.compile(r"\d+(?:[.,]\d+)*(?:/s| ms| MB|(?= times))")
    measured = (ROOT / "docs/performance.md").read_text()
    quoted = number.findall((ROOT / "README.md").read_text().partition("## Figures")[2])
    assert quoted
    for figure in quoted:
        assert re.search(rf"[ *]{re.escape(figure)}[ *,]", measured), figure


def test_the_reference_has_every_command_with_its_flags_and_no_other():
    documented = {}
    for title, (names, *_) in manual.rows(REFERENCE):
        if title == "Command":
            for span in manual.spans(names):
                documented.setdefault(command_of(span), set()).update(FLAG.findall(span))
        elif title == "Global option" or title.startswith("Option of"):
            for path in [command_of(span) for span in manual.spans(title)] or [()]:
                documented.setdefault(path, set()).update(FLAG.findall(names))
    # A group, such as `agent`, does nothing by itself.
    groups = {path for path in commands() if path and re.search(r"Usage: .*<COMMAND>", usage(path))}
    assert documented == {path: flags for path, flags in commands().items() if path not in groups}


def test_the_reference_has_every_limit_with_its_default_and_no_other(node):
    url, token = node("node", "--listen", "none").api
    with urlopen(Request(f"{url}/v1/limits", headers={"Authorization": f"Bearer {token}"})) as response:
        defaults = json.load(response)
    documented = {}
    for title, (key, default, *_) in manual.rows(ROOT / "docs/limits.md"):
        if title == "Key":
            number, _, unit = default.replace(",", "").partition(" ")
            documented[key.strip("`")] = int(number) * UNITS[unit]
    assert documented == defaults


def test_the_reference_has_every_error_code_and_no_other():
    rows = (row for title, row in manual.rows(REFERENCE) if title == "Code")
    documented = {code for row in rows for code in manual.spans(row[0])}
    assert documented == {error.code for error in (keryx.KeryxError, *keryx.KeryxError.__subclasses__())}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```sh\nkeryx status\ntrue\n```", "node_not_running"),
        ("```sh\nID=$(keryx status --json | jq .peer_id)\ntrue\n```", "1 from"),
        ("```sh\nkeryx run --listen none --serve tea &\n```", "tea"),
        ("```sh\nkeryx run --listen none &\nkeryx status\n```", "pasted whole"),
        ("```sh\nkeryx nickname list    # fails\n```", "1 from"),
        ("```sh\nkeryx nickname lst    # fails\n```", "1 from"),
        ("```sh\necho one two\n```\n```text\none\n```", "does not print"),
        ("```python\nimport keryx\nkeryx.Herald()\n```", "AttributeError"),
        ('```ts\nimport { Herald } from "keryx";\n```', "no exported member"),
        ("```toml\nlisten = 1\n```", "mark it"),
        ("<!-- file: a.toml -->\n```toml\nlisten = 1\n```", "nothing loads"),
        ("<!-- not run: -->\n```sh\nfalse\n```", "REASON"),
    ],
)
def test_a_wrong_example_is_caught(text, complaint, follow, tmp_path):
    (page := tmp_path / "page.md").write_text(text + "\n")
    with pytest.raises(Failure, match=complaint):
        follow(page)


def test_examples_have_no_network_but_loopback(follow, tmp_path):
    (page := tmp_path / "page.md").write_text("""```sh
ip -json address | jq -c '[.[].addr_info[].local] - ["::1"]'
```
```text
["127.0.0.1"]
```
""")
    follow(page)


def test_a_wrong_command_is_caught_without_being_run(tmp_path):
    script = f"""sudo -u keryx keryx owner new {tmp_path}/owner.key    # a comment
        KEY=1 keryx run --modle x &
        echo "$(keryx send bob --wait long | jq .id)"
        keryx agent ad bob > agent.json"""
    refusals = [refusal(arguments) for arguments in invocations(script)]
    assert [bool(said) for said in refusals] == [False, True, True, True]
    assert not list(tmp_path.iterdir())
