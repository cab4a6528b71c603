"""The source tree keeps to docs/architecture.md."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "python" / "opcast"


def documented_order(heading):
    table = (ROOT / "docs" / "architecture.md").read_text().split(heading)[1].split("\n## ")[0]
    cells = [line.split("|")[1] for line in table.splitlines() if line.startswith("|")]
    return re.findall(r"`(\w+)`", " ".join(cells))


def includes(path):
    return re.findall(r'^#include "([\w/]+)/', path.read_text(), re.MULTILINE)


def test_a_folder_includes_only_those_above_it():
    order = documented_order("## Folders")
    assert sorted(order) == sorted(folder.name for folder in (ROOT / "src").iterdir())
    upward = [
        f"{path.relative_to(ROOT)} includes {included}/"
        for rank, folder in enumerate(order)
        for path in (ROOT / "src" / folder).rglob("*.*")
        for included in includes(path)
        if included.split("/")[0] in order[rank + 1 :]
    ]
    assert upward == []


def test_no_front_end_includes_another():
    sideways = [
        f"{path.relative_to(ROOT)} includes {included}/"
        for path in (ROOT / "src" / "frontends").glob("*/**/*.*")
        for included in includes(path)
        if included.startswith("frontends/")
        and not path.is_relative_to(ROOT / "src" / "frontends" / included.split("/")[1])
    ]
    assert sideways == []


def test_no_stage_tests_the_name_of_a_target():
    comparison = re.compile(r"target(\(\))?(\.|->)name\s*(==|!=|\.starts_with|\.find)")
    assert [p.name for p in (ROOT / "src").rglob("*.cpp") if comparison.search(p.read_text())] == []


def python_imports():
    """What each module imports of opcast, also inside functions."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in [*PACKAGE.rglob("*.py"), *PACKAGE.glob("*.pyi")]
    }
    graph = {}
    for name, path in paths.items():
        graph[name] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                written = "." * node.level + (node.module or "")
                source = importlib.util.resolve_name(written, name.rpartition(".")[0])
                graph[name] |= {source, *(f"{source}.{a.name}" for a in node.names)} & paths.keys()
    return graph


def test_a_python_package_imports_only_those_above_it():
    order = [*documented_order("## Python packages"), "__init__"]
    graph = python_imports()
    assert {name.split(".")[1] for name in graph} == set(order)
    upward = [
        f"{name} imports {other}"
        for name, imported in graph.items()
        for other in imported
        if order.index(other.split(".")[1]) > order.index(name.split(".")[1])
    ]
    assert upward == []


def test_python_modules_do_not_import_each_other():
    graph = python_imports()
    assert set(graphlib.TopologicalSorter(graph).static_order()) == graph.keys()
