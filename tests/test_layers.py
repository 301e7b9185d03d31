"""Imports point down only: no crate has a cycle among its top modules, and the node keeps to its layers."""

import re
import tomllib
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CRATES = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
# What lib.rs or main.rs defines itself.
CRATE_ROOT = "(root)"


def without_tests_and_text(source):
    source = re.sub(r"""//[^\n]*|'(?:[^'\\]|\\.)'|r#".*?"#|"(?:[^"\\]|\\.)*\"""", "", source, flags=re.DOTALL)
    source = re.sub(
        r"^#\[cfg\((?:all\()?test[^\n]*\nmod tests \{.*?^\}", "", source, flags=re.DOTALL | re.MULTILINE
    )
    return re.sub(r"#\[cfg\(test\)\]\s*(?:let|use|pub\(crate\) use) [^;]*;", "", source)


def first_names(source, start):
    """The first name of each path in the tree at `start`, as in `a::b` or `{a, b::{c, d}}`."""
    if source[start] != "{":
        return re.findall(r"^\w+", source[start : start + 80])
    names, depth, expects_name = [], 0, False
    for token in re.finditer(r"[{},]|\w+", source[start:]):
        if token[0] in "{},":
            depth += {"{": 1, "}": -1, ",": 0}[token[0]]
            expects_name = depth == 1 and token[0] != "}"
        elif expects_name:
            names.append(token[0])
            expects_name = False
        if depth == 0:
            break
    return names


def imports(folder):
    """For each top module of the crate in `folder`, the others that it names."""
    sources = {
        file.relative_to(folder): without_tests_and_text(file.read_text()) for file in folder.rglob("*.rs")
    }
    root = sources.pop(Path("lib.rs"), None) or sources.pop(Path("main.rs"), "")
    modules = set(re.findall(r"^(?:pub )?mod (\w+);", root, flags=re.MULTILINE)) - {"tests"}
    homes = {}
    for statement in re.findall(r"\buse (?:crate::)?([^;]*);", root):
        home = None
        for name, is_path in re.findall(r"(\w+)(::)?", statement):
            if is_path and (name in modules or name.startswith("keryx_") or home is None):
                home = name
            elif not is_path:
                homes[name] = home
    own_code = re.sub(r"\bpub(?:\(crate\))? use [^;]*;", "", root)
    graph = {module: set() for module in modules}
    graph[CRATE_ROOT] = set(re.findall(r"(?<![\w:])(?:crate::)?(\w+)::", own_code)) & modules
    for path, source in sources.items():
        parts = path.with_suffix("").parts
        if parts[0] not in modules:
            continue
        depth = len(parts) - (parts[-1] == "mod")
        for found in re.finditer(rf"(?<![\w:])(?:crate::|(?:super::){{{depth}}})", source):
            for name in first_names(source, found.end()):
                home = name if name in modules else homes.get(name, CRATE_ROOT)
                if home in graph and home != parts[0]:
                    graph[parts[0]].add(home)
    return graph


def cycle_in(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return None


def documented_layers():
    """The layer of each of the node's modules, from the map in architecture.md."""
    rows = re.findall(r"^\| (\d) \| `(\w+)", (ROOT / "docs/architecture.md").read_text(), flags=re.MULTILINE)
    return {module: int(layer) for layer, module in rows}


@pytest.mark.parametrize("crate", CRATES)
def test_no_crate_has_a_cycle_among_its_top_modules(crate):
    cycle = cycle_in(imports(ROOT / crate / "src"))
    assert not cycle, "these import each other in turn: " + " -> ".join(cycle)


def test_every_module_of_the_node_is_on_the_map_and_imports_only_from_its_layer_or_below():
    graph = imports(ROOT / "node/src")
    layers = documented_layers()
    assert set(graph) - {CRATE_ROOT} == set(layers)
    assert [
        (module, used) for module in layers for used in graph[module] if layers[used] > layers[module]
    ] == []
    assert layers["core"] == max(layers.values())


def test_the_map_of_behaviours_names_files_that_exist_and_every_option():
    page = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(rf"`((?:{'|'.join(CRATES)})/src/[\w/.]+)`", page)
    assert len(paths) > 100 and [path for path in paths if not (ROOT / path).exists()] == []
    options = re.compile(r"--[a-z][a-z0-9-]+")
    rows = "".join(line for line in (ROOT / "docs/cli.md").read_text().splitlines() if line.startswith("| `"))
    assert set(options.findall(rows)) - set(options.findall(page)) == set()


@pytest.mark.parametrize("crate", ["messaging", "policy", "text", "wire"])
def test_rules_have_no_socket_disk_or_clock(crate):
    for file in (ROOT / crate / "src").rglob("*.rs"):
        assert not re.findall(r"::now\(\)|\b(?:fs|net|tokio)::", without_tests_and_text(file.read_text())), (
            file
        )


@pytest.mark.parametrize(
    "way_back", ["use crate::{b, a::A};", "use super::a;", "use crate::A;", "fn f() { crate::a::f() }"]
)
def test_a_cycle_is_found_however_it_is_written(tmp_path, way_back):
    (tmp_path / "lib.rs").write_text("mod a;\nmod b;\npub use a::A;\n")
    (tmp_path / "a.rs").write_text("use crate::b::B;")
    (tmp_path / "b.rs").write_text("// use crate::a;")
    assert not cycle_in(imports(tmp_path))
    (tmp_path / "b.rs").write_text(way_back)
    assert set(cycle_in(imports(tmp_path))) == {"a", "b"}
