"""Imports point one way, and the core does no I/O."""

import ast
import importlib.metadata
import re
import sys
import tomllib

import pytest

from harness import ROOT

ROWS = [
    ("errors", "values", "text", "file_versions", "entries", "usage", "run", "prices"),
    ("dialects", "providers"),
    ("guards",),
    ("analysis",),
    ("engine",),
    ("cassette", "formats", "state_folder", "files"),
    ("workspace", "tool_hook", "guard_hook", "proxy", "corpus"),
    ("launch",),
    ("views",),
    ("cli", "ui", "api", "loop", "pytest_plugin", "__main__"),
    ("langchain", "openai_agents", "pydantic_ai", "__init__"),
]
CORE_ROWS = 5
IO = {"aiohttp", "anthropic", "asyncio", "click", "http", "os", "rich", "shutil", "socket", "subprocess", "urllib"}
PURE = (["urllib", "parse"],)
FRAMEWORKS = {"agents", "langchain", "langchain_core", "langgraph", "pydantic_ai"}
SOURCES = sorted((ROOT / "replay").rglob("*.py"))


def row_of(name):
    return next(number for number, row in enumerate(ROWS) if name in row)


def imports_in(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("row", range(len(ROWS)))
def test_a_row_imports_only_from_rows_above_it(row):
    paths = [path for path in SOURCES if row_of(path.relative_to(ROOT).parts[1].removesuffix(".py")) == row]
    assert paths
    for path in paths:
        for top, *rest in imports_in(path):
            assert top != "replay" or row_of(rest[0]) <= row, f"{path.name} imports replay.{rest[0]}"
            assert row >= CORE_ROWS or top not in IO or [top, *rest][:2] in PURE, f"{path.name} imports {top}"


def test_the_hook_needs_only_the_standard_library():
    used = {top for path in SOURCES if "inject" in path.parts for top, *_ in imports_in(path)}
    assert used
    assert used <= sys.stdlib_module_names


def test_only_the_adapters_import_frameworks():
    folders = {path.parent for path in SOURCES for top, *_ in imports_in(path) if top in FRAMEWORKS}
    assert folders == {ROOT / "replay" / "loop" / "frameworks"}


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]} | {"pytest"}  # it loads our plugin
    declared.remove("backports")  # each of its packages has its own name, and Python 3.14 has this one
    imported = {top for path in SOURCES for top, *_ in imports_in(path)} - sys.stdlib_module_names - {"replay"}
    imported -= {"backports", "compression"}
    imported -= FRAMEWORKS  # whoever uses an adapter has its framework
    homes = importlib.metadata.packages_distributions()
    assert {homes[name][0].lower().replace("_", "-") for name in imported} == declared
