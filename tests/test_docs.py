"""The commands in the docs run, and print what the docs show."""

import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from harness import ROOT, copy_example

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def shell(command):
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    return subprocess.run(
        command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    )


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console")], ids=lambda page: page.name)
def test_console_blocks(model, page):
    for folder in ("cassettes", "examples"):
        shutil.copytree(ROOT / folder, folder)
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console")), re.MULTILINE):
        done = shell(command)
        assert done.returncode == command.startswith("replay diff"), done.stdout
        pattern = re.escape(shown).replace(re.escape("...\n"), "(?s:.*)")
        assert re.fullmatch(pattern, done.stdout), f"{command}\n{done.stdout}"


def test_the_readmes_three_commands(model):
    copy_example("invoices")
    commands = blocks(PAGES[0], "sh")[1].splitlines()
    assert [shell(command).returncode for command in commands] == [0, 0, 0]


def test_the_demo():
    told = subprocess.check_output([sys.executable, ROOT / "examples" / "demo.py"], text=True)
    assert told.count("\n$ replay ") == 9
    assert "Traceback" not in told


def test_the_command_reference_is_current():
    assert runpy.run_path(ROOT / "docs" / "generate.py")["page"]() == (ROOT / "docs" / "commands.md").read_text()


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
