"""Imports point one way, and the core does no I/O. pyproject.toml has the rules, for import-linter."""

import ast
import importlib.metadata
import re
import subprocess
import sys
import tomllib

from harness import OUR_FRAME, ROOT

FRAMEWORKS = {"agents", "langchain", "langchain_core", "langgraph", "pydantic_ai"}
SOURCES = sorted((ROOT / "replay").rglob("*.py"))


def packages_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_imports_keep_to_the_rules():
    done = subprocess.run(["lint-imports", "--no-cache"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_hook_needs_only_the_standard_library():
    used = {top for path in SOURCES if "inject" in path.parts for top in packages_imported_by(path)}
    assert used
    assert used <= sys.stdlib_module_names


def test_only_the_adapters_import_frameworks():
    importers = {path.relative_to(ROOT).as_posix() for path in SOURCES if FRAMEWORKS & {*packages_imported_by(path)}}
    assert importers == {f"replay/integrations/{name}.py" for name in ("langchain", "openai_agents", "pydantic_ai")}


def test_no_two_classes_share_a_name():
    classes = (node for path in SOURCES for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef))
    names = [each.name.lstrip("_") for each in classes]
    assert sorted({name for name in names if names.count(name) > 1}) == []


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]} | {"pytest"}  # it loads our plugin
    declared.remove("backports")  # each of its packages has its own name, and Python 3.14 has this one
    imported = {top for path in SOURCES for top in packages_imported_by(path)} - sys.stdlib_module_names - {"replay"}
    imported -= {"backports", "compression"}
    imported |= {"certifi"}  # only its file of authorities is read
    imported -= {"botocore"}  # an extra
    imported -= FRAMEWORKS  # whoever uses an adapter has its framework
    homes = importlib.metadata.packages_distributions()
    assert {homes[name][0].lower().replace("_", "-") for name in imported} == declared


def test_the_harness_notices_a_traceback_of_ours():
    crash = "import replay.cli, click; click.Group.invoke = lambda *_: 1 / 0; replay.cli.main(['guards'])"
    assert OUR_FRAME.search(subprocess.run([sys.executable, "-c", crash], capture_output=True, text=True).stderr)
